"""A folder with one result. A new result is made whole beside the old one before it takes its place."""

import filecmp
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self

from ... import atomic
from ...model.files.pack import PAIRED_SUFFIX
from ...model.files.render import Candidate
from ...runners import scratch
from ...runners.job import MODEL_FILE
from .ownership import STATE, owned, set_aside

REPORT = "report.html"
COSTS = ("oracle_calls", "seconds")


class ResultFolder:
    details: ClassVar[str]  # the file that describes the result
    further: ClassVar[tuple[str, ...]]  # what a result may have beside that, a report and a model

    def __init__(self, path: Path) -> None:
        self.path, self.state = path, path / STATE
        self.next = self.state / "next"  # where the new result is put together

    @classmethod
    @contextmanager
    def claim(cls, path: Path, source: Path, digest: str) -> Iterator[Self]:
        with owned(path, source, digest, cls.details):
            folder = cls(path)
            scratch.remove(folder.next)
            try:
                yield folder
            finally:
                scratch.remove(folder.next)

    def publish(self, details: dict[str, Any]) -> Path | None:
        """Move what `next` holds into place. Returns where the earlier result is kept, if it was worth keeping."""
        atomic.write_json(self.next / self.details, details)
        old, kept = self._result_in(self.path), None
        with atomic.uninterrupted():
            if old and not self._is_superseded(details):
                kept = set_aside(self.path, old, [self.details])
            for entry in filter(Path.exists, old):
                (scratch.remove if entry.is_dir() else Path.unlink)(entry)
            for entry in reversed(self._result_in(self.next)):
                entry.rename(self.path / entry.name)
        return kept

    def _holds_own_work(self, old: dict[str, Any]) -> bool:
        """Whether the user may have changed the folder's result, or added to it."""
        raise NotImplementedError

    def _is_superseded(self, new: dict[str, Any]) -> bool:
        """Whether the folder's result is an unfinished one, or the new one over again."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            old = json.loads((self.path / self.details).read_bytes())
            if self._holds_own_work(old):
                return False
            if old["status"] == "stopped":
                return True
            models = self.path / MODEL_FILE, self.next / MODEL_FILE
            is_same_model = not any(map(Path.exists, models)) or filecmp.cmp(*models, shallow=False)
            return is_same_model and all(new.get(key) == old[key] for key in old if key not in COSTS)
        return False

    def _result_in(self, folder: Path) -> list[Path]:
        """Each entry comes before those that it describes or needs, so it is the first to go and the last to arrive."""
        named = [
            folder / name for name in (self.details, REPORT, MODEL_FILE, MODEL_FILE + PAIRED_SUFFIX, *self.further)
        ]
        return [*filter(Path.exists, named), *folder.glob("weights-*.bin")]


def save_model(candidate: Candidate, folder: Path) -> Path:
    """`folder` must hold no other model."""
    folder.mkdir(parents=True, exist_ok=True)
    for pack in candidate.packs:
        atomic.replace_with(folder / pack.name, pack.write)
    atomic.write_sized(folder / MODEL_FILE, candidate.content.size, candidate.content.write)
    return folder / MODEL_FILE
