"""Observations, kept as a list for each (candidate, inputs, oracle). Verdicts are never stored."""

import hashlib
import json
import os
import re
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .. import atomic
from ..oracles.protocol import Oracle
from ..runners.job import Observation
from ..runners.runner import Runner
from .settings import Settings

FORMAT = 1
WAY_OF_OBSERVING = 3  # raised when the same run would now be observed differently, so that it is made again
# Variables that tell one terminal or login from the next, and nothing about a converter.
SESSION_VARIABLES = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|DISPLAY|WINDOWID|STY|INVOCATION_ID|JOURNAL_STREAM|GPG_TTY|COLORTERM"
    r"|(TERM|SSH_|TMUX|XDG_SESSION|DBUS_|VSCODE_|GNOME_|KITTY_|KONSOLE_|WT_|PYTEST_).*"
)


class Store:
    """Several threads may use it."""

    def __init__(self, folder: Path, oracle: Oracle, runner: Runner, settings: Settings, resume: bool = True) -> None:
        conditions = WAY_OF_OBSERVING, sorted(runner.isolation.features), settings.compare, settings.rtol, settings.atol
        self._log, self._oracles = folder / "observations.jsonl", folder / "oracles.json"
        environment = sorted(item for item in os.environ.items() if not SESSION_VARIABLES.fullmatch(item[0]))
        identity = repr(
            (oracle.template.argv, oracle.template.env, sorted(oracle.spec.options.items()), environment, conditions)
        )
        self._identity = hashlib.sha256(identity.encode(errors="backslashreplace")).hexdigest()
        self._offsets: dict[str, list[int]] = defaultdict(list)
        self._epoch, self._stamps = uuid.uuid4().hex, dict[str, list[int]]()
        self._lock = threading.Lock()
        self.distrusts_shortcuts = False
        # There is no telling whether a Python function, or a converter on another machine, is the one that it was.
        self._knows_files = not (runner.in_process or settings.remote or settings.cluster)
        if resume and self._knows_files:
            self._resume()
        self._own_files = list(map(str, oracle.files)) if oracle.spec.preset else None
        self._depend_on(map(str, oracle.files))

    def _resume(self) -> None:
        """Take over the stored observations, if every file that the oracle was seen to read is as it was."""
        with suppress(OSError, ValueError, KeyError):
            known = json.loads(self._oracles.read_bytes())["oracles"][self._identity]
            if all(_stamp(path) == stamp for path, stamp in known["files"].items()):
                self._epoch, self._stamps = known["epoch"], known["files"]
                self.distrusts_shortcuts = known.get("distrusts_shortcuts", False)
        self._index()

    def _index(self) -> None:
        self._offsets.clear()
        with suppress(FileNotFoundError), self._log.open("rb") as file:
            offset = 0
            for line in file:
                with suppress(ValueError, KeyError):  # a kill can cut the last line short
                    if (entry := json.loads(line))["epoch"] == self._epoch:
                        self._offsets[entry["key"]].append(offset)
                offset += len(line)

    def forget(self) -> None:
        """Start afresh, because the oracle has changed in a way that its files do not show."""
        self._epoch = uuid.uuid4().hex
        self._offsets.clear()
        self._save()

    def discard(self, is_wrong: Callable[[Observation], bool]) -> None:
        """Drop for good the observations that turned out to say nothing about their candidates."""
        kept = [_line(self._epoch, key, run) for key in self._offsets for run in self.get(key) if not is_wrong(run)]
        atomic.write_bytes(self._log, b"".join(kept))
        self._index()

    def distrust_shortcuts(self) -> None:
        with self._lock:
            self.distrusts_shortcuts = True
            self._save()

    def get(self, key: str) -> list[Observation]:
        found = []
        for offset in self._offsets.get(key, ()):
            with self._log.open("rb") as file:
                file.seek(offset)
                found.append(Observation.from_json(json.loads(file.readline())["observation"]))
        return found

    def add(self, key: str, observation: Observation) -> None:
        with self._lock:
            self._depend_on(observation.read)
            with self._log.open("ab") as file:
                offset = file.tell() + 1
                file.write(_line(self._epoch, key, observation))
            self._offsets[key].append(offset)

    @property
    def files(self) -> list[Path]:
        """Every file that the oracle is known to read."""
        return list(map(Path, self._stamps))

    @property
    def build(self) -> str:
        """A text that changes with the converter's files. Empty if those are not known."""
        files = self._stamps if self._own_files is None else self._own_files
        return repr([(path, _stamp(path)) for path in sorted(files)]) if files and self._knows_files else ""

    def _depend_on(self, paths: Iterable[str]) -> None:
        if (new := {path: _stamp(path) for path in paths if path not in self._stamps}) or not self._offsets:
            self._stamps |= new
            self._save()

    def _save(self) -> None:
        oracles = {}
        with suppress(OSError, ValueError, KeyError):
            oracles = json.loads(self._oracles.read_bytes())["oracles"]
        oracles[self._identity] = {
            "epoch": self._epoch,
            "files": self._stamps,
            "distrusts_shortcuts": self.distrusts_shortcuts,
        }
        atomic.write_bytes(self._oracles, json.dumps({"format": FORMAT, "oracles": oracles}).encode())


def _line(epoch: str, key: str, observation: Observation) -> bytes:
    entry = {"format": FORMAT, "epoch": epoch, "key": key, "observation": replace(observation, read=()).to_json()}
    return f"\n{json.dumps(entry)}".encode()


def _stamp(path: str) -> list[int]:
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
