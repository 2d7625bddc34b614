"""Run a job on a device, over ssh. See `device.sh` for the other side.

A device that has Python 3.8 or newer gets a temporary copy of the supervisor, and so the sandbox and the crash sites.
"""

import io
import itertools
import json
import math
import os
import re
import select
import shlex
import tarfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, cast

from .. import resources
from ..isolation import SOURCES, START, Isolation
from ..job import Cancel, Cancelled, Ending, File, Job, Observation, Unreachable
from ..local.keeper import GRACE_SECONDS, POLL_SECONDS
from ..local.refusals import Refusals
from ..local.runner import MOST_TRIES, WIDEN_AFTER, environment, observed, without_run_folder
from ..log import BoundedLog
from ..runner import Runner
from .ssh import SCRIPT, TOLD, Connection, Lost, end_session

MOST_SESSIONS = 8  # sshd allows ten on one connection
TRIES, MOST_LOSSES = 2, 5  # for one job, and in a row
PYTHON = ("python3", "-I", "-S", "-B")
PAUSE_SECONDS = 1.0  # doubled after each loss in a row


class DeviceRunner(Runner):
    ask_seconds = 600.0  # a busy board can take minutes to start Python, and no answer would read as a no

    def __init__(self, host: str, folder: Path, sandbox: str, say: Callable[[str], None]) -> None:
        self._host, self._folder, self._say = host, folder, say
        self._lock, self._sessions = threading.Lock(), threading.Semaphore(MOST_SESSIONS)
        self._broken: list[str] = []
        self._losses, self._numbers = 0, itertools.count()
        self._connection: Connection | None = None
        self._writable: frozenset[str] = frozenset()
        try:
            connection = self._connect()
            probe = connection.call(f"echo '{{}}' | {_supervisor(connection)}")
        except BaseException as error:
            self.close()
            if isinstance(error, Lost):
                raise Unreachable(
                    f"{host} cannot be used: {error}", f"Check that this works: ssh {host} true"
                ) from None
            raise
        found = re.findall(rb"^\[.*\]$", probe.stdout, re.MULTILINE)
        self._supervised, self._facts = bool(found), connection.facts
        isolation = Isolation(frozenset(json.loads(found[-1]) if found else ["sweep"]))
        self.isolation = isolation.under(sandbox)
        free = re.search(r"\d+", self._facts["free"])
        if not free:
            self.close()
            raise Unreachable(f"{host} has no /proc/meminfo, so it is not Linux.", "--remote needs a Linux device.")
        self.memory_limit = int(int(free[0]) * 1024 * resources.SHARE)

    def slots(self) -> int:
        return min(MOST_SESSIONS, int(self._facts["cores"] or 1))

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def machine(self) -> Mapping[str, str]:
        facts = self._facts
        return {
            "Device": facts["board"] or "reached over ssh",
            "OS": facts["system"].lstrip(", "),
            "CPU": f"{facts['processor'] or 'unknown'}, {facts['cores']} cores",
            "Architecture": facts["architecture"],
            "Free memory": f"{int(self.memory_limit / resources.SHARE) >> 20:,} MB",
            "Sandbox on the device": self.isolation.describe(),
            "home": facts["home"],
        }

    def _connect(self) -> Connection:
        connection = self._connection = Connection(self._host, self._folder, self._broken)
        sources = {path.name: File(path.read_bytes()) for path in SOURCES.glob("*.py")}
        if complaint := connection.send(f"{connection.folder}/supervisor", sources, Cancel()):
            raise Unreachable(f"{self._host} takes no files: {complaint}", "It needs tar, and room in /tmp or $TMPDIR.")
        # Else a slow board would spend most of a short run on compiling the supervisor.
        connection.call(shlex.join([*PYTHON, "-m", "compileall", "-q", f"{connection.folder}/supervisor"]))
        return connection

    def _usable(self, broken: Connection | None, cancel: Cancel) -> Connection:
        """The shared connection, which is made anew if it is `broken`."""
        with self._lock:
            while self._connection is None or self._connection is broken:
                if self._connection:
                    self._broken.append(self._connection.mark)
                    self._connection.close()
                    self._connection = None
                if self._losses >= MOST_LOSSES:
                    raise Unreachable(
                        f"The connection to {self._host} was lost {MOST_LOSSES} times in a row.",
                        "The best result so far is kept. Run the same command again when the device is back.",
                    )
                self._say(f"The connection to {self._host} was lost. Trying again.")
                if cancel.wait(PAUSE_SECONDS * 2**self._losses):
                    raise Cancelled
                self._losses += 1
                try:
                    self._connect()
                except Lost:
                    broken = self._connection
            return self._connection

    def run(self, job: Job, cancel: Cancel) -> Observation:
        connection = None
        with self._sessions:
            for _ in range(TRIES):
                connection = self._usable(connection, cancel)
                with suppress(Lost):
                    observation = self._run_unrefused(connection, job, cancel)
                    self._losses = 0
                    return observation
            self._usable(connection, cancel)
        return Observation("lost")

    def _run_unrefused(self, connection: Connection, job: Job, cancel: Cancel) -> Observation:
        """A run that was refused a write says nothing, so it is made again with a throwaway copy of that place."""
        for tries in range(1, MOST_TRIES + 1):
            writable = self._writable
            observation, refusals = self._run(connection, job, cancel)
            if not refusals or refusals.wanted(self.isolation) <= writable:
                break
            with self._lock:
                self._writable |= refusals.wanted(self.isolation, widely=tries >= WIDEN_AFTER)
        return observation

    def _refusals(self, connection: Connection, report: Mapping[str, Any]) -> Refusals:
        def allowed(key: str) -> frozenset[str]:
            paths = [path for path in report.get(key, ()) if not path.startswith(connection.folder)]
            if not (paths and self.isolation.separates_runs):
                return frozenset()
            found = connection.call("sh", os.fsencode(f"{SCRIPT}\n{shlex.join(['changeable', *paths])}\n")).stdout
            return frozenset(os.fsdecode(found).split("\0")[:-1])

        unconnected = self.isolation.blocks_network and bool(report.get("unconnected"))
        return Refusals(allowed("unwritten"), allowed("unmoved"), frozenset(report.get("reached", ())), unconnected)

    def _run(self, connection: Connection, job: Job, cancel: Cancel) -> tuple[Observation, Refusals | None]:
        number = next(self._numbers)
        folder, limits = f"{connection.folder}/run-{number}", job.limits
        bounds = math.ceil(limits.seconds + GRACE_SECONDS), limits.memory >> 10, 2 if self._supervised else 0
        call = ["run", folder, f"{connection.mark}-{number}_", *map(str, bounds), "keep" if job.results else "remove"]
        scripts = {"run.sh": f"{SCRIPT}\n{shlex.join(call)}\n", **self._starters(connection, job, folder)}
        files = {name: File(os.fsencode(text)) for name, text in scripts.items()}
        if complaint := connection.send(folder, files | {f"files/{n}": file for n, file in job.files.items()}, cancel):
            connection.call(f"rm -rf {shlex.quote(folder)}")
            return Observation("disk" if "No space" in complaint else "broken", log=complaint), None
        start = time.monotonic()
        log, told, timed_out = _attend(connection, f"exec sh {shlex.quote(folder)}/run.sh", limits.seconds, cancel)
        seconds = time.monotonic() - start
        if job.results:
            _unpack(connection.call(_collecting(folder)).stdout, job.results)
        if cancel.is_set():
            raise Cancelled
        ending = cast(Ending | None, "timeout" if timed_out else told["limit"] or None)
        report: dict[str, Any] = {"ending": "exit", "code": int(told["code"])}
        if self._supervised:
            report = json.loads(told["report"] or "{}")
        refusals = self._refusals(connection, report)
        report |= {"read": (), "refused": refusals.describe()}
        peak = int(told["peak"] or 0) << 10
        log = without_run_folder(log, folder, self._facts["home"])
        return observed(report, ending, log, seconds, peak, limits, warm=False), refusals

    def _starters(self, connection: Connection, job: Job, folder: str) -> dict[str, str]:
        """A command starts among links to what the home folder has, as it does after logging in."""
        # Into a pipe, C buffers whole blocks, and a crash loses the last lines.
        argv = [*([self._facts["stdbuf"], "-oL"] if self._facts["stdbuf"] else []), *job.argv]
        env, lines = environment(job, folder, {}), ["mkdir -p files/inputs files/outputs work tmp 2>/dev/null"]
        if self._supervised:
            mirror = self._facts["home"] if job.mirror else None
            request = {"argv": argv, "env": env, "inherit": True, "scratch": folder, "mirror": mirror}
            lines.append(f"exec {_supervisor(connection)} <request.json 2>&1 >report")
            request_line = json.dumps(
                request | {"features": sorted(self.isolation.features), "writable": sorted(self._writable)}
            )
            return {"start.sh": "\n".join(lines), "request.json": request_line + "\n"}
        lines.append('ln -s "$HOME"/* work/ 2>/dev/null; cd work' if job.mirror else "cd files")
        lines.append("{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null")  # the kernel is to kill it, and not sshd
        lines += [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
        return {"start.sh": "\n".join([*lines, f"exec {shlex.join(argv)} 2>&1"])}


def _supervisor(connection: Connection) -> str:
    start = f"import os; os.setsid(); {START.format(module='main')}"  # it ends by killing its own group
    return shlex.join([*PYTHON, "-c", start, f"{connection.folder}/supervisor"])


def _attend(connection: Connection, line: str, seconds: float, cancel: Cancel) -> tuple[str, dict[str, str], bool]:
    """The run's log, what the device told of it, and whether its time ran out."""
    process, deadline, timed_out = connection.session(line), time.monotonic() + seconds, False
    assert process.stdin and process.stdout and process.stderr
    log, told = BoundedLog(), BoundedLog()
    streams = {process.stdout.fileno(): log, process.stderr.fileno(): told}
    try:
        # A process that escaped may hold the log open, so the last word ends the wait too.
        while streams and not (re.search(r"@onnx-bisect code \d+\n", told.text()) and _is_quiet(streams)):
            for stream in select.select(list(streams), [], [], POLL_SECONDS)[0]:
                if not streams[stream].read_from(stream):
                    del streams[stream]
            if not process.stdin.closed and (cancel.is_set() or (timed_out := time.monotonic() > deadline)):
                process.stdin.close()
                deadline = time.monotonic()
            if time.monotonic() > deadline + 6 * GRACE_SECONDS:
                break
    finally:
        end_session(process)
    facts = dict(TOLD.findall(told.text()))
    if "code" not in facts:
        raise Lost
    return log.text(), facts, timed_out


def _is_quiet(streams: Mapping[int, BoundedLog]) -> bool:
    return not select.select(list(streams), [], [], 1.0)[0]


def _collecting(folder: str) -> str:
    """An overlay leaves a folder that even its owner cannot enter."""
    run = shlex.quote(folder)
    return f"cd {run}/files/outputs && tar -cf - .; cd / && chmod -R u+rwx {run}; rm -rf {run}"


def _unpack(data: bytes, folder: Path) -> None:
    """Only plain files are taken, and only into `folder` itself."""
    folder.mkdir(exist_ok=True)
    with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for entry in archive:
            parts = PurePosixPath(entry.name).parts
            if entry.isfile() and len(parts) == 1 and (reader := archive.extractfile(entry)):
                (folder / parts[0]).write_bytes(reader.read())
