"""The folder that `workaround` writes. A new result is made whole beside the old one before it takes its place."""

import filecmp
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ... import atomic
from ...model.files.pack import PAIRED_SUFFIX
from ...model.files.render import Candidate
from ...runners import scratch
from ...runners.job import MODEL_FILE
from .ownership import FAILURES, STATE, owned, set_aside

DETAILS, REPORT, OFFERS, SPLIT = "workaround.json", "report.html", "offers", "split"
COSTS = ("oracle_calls", "seconds")


class WorkaroundFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.state = path, path / STATE
        self.next = self.state / "next"  # where the new result is put together

    def publish(self, details: dict[str, Any]) -> Path | None:
        """Move what `next` holds into place. Returns where the earlier result is kept, if it was worth keeping."""
        atomic.write_json(self.next / DETAILS, details)
        old, kept = _result_in(self.path), None
        with atomic.uninterrupted():
            if old and not self._is_superseded(details):
                kept = set_aside(self.path, old, [DETAILS])
            for entry in filter(Path.exists, old):
                (scratch.remove if entry.is_dir() else Path.unlink)(entry)
            for entry in reversed(_result_in(self.next)):
                entry.rename(self.path / entry.name)
        return kept

    def _is_superseded(self, new: dict[str, Any]) -> bool:
        """Whether the folder's result is an unfinished one, or the new one over again.

        Users put their own code and converted models into `split`, and those must not be lost.
        """
        with suppress(OSError, ValueError, KeyError, TypeError):
            old = json.loads((self.path / DETAILS).read_bytes())
            if (self.path / SPLIT).exists() and not _has_same_files(self.path / SPLIT, self.next / SPLIT):
                return False
            if old["status"] == "stopped":
                return True
            is_same_model = filecmp.cmp(self.path / MODEL_FILE, self.next / MODEL_FILE, shallow=False)
            return is_same_model and all(new.get(key) == old[key] for key in old if key not in COSTS)
        return False


@contextmanager
def claim(path: Path, source: Path, digest: str) -> Iterator[WorkaroundFolder]:
    with owned(path, source, digest, DETAILS):
        folder = WorkaroundFolder(path)
        scratch.remove(folder.next)
        try:
            yield folder
        finally:
            scratch.remove(folder.next)


def save_model(candidate: Candidate, folder: Path) -> Path:
    """`folder` must hold no other model."""
    folder.mkdir(parents=True, exist_ok=True)
    for pack in candidate.packs:
        atomic.replace_with(folder / pack.name, pack.write)
    atomic.write_sized(folder / MODEL_FILE, candidate.content.size, candidate.content.write)
    return folder / MODEL_FILE


def _has_same_files(old: Path, new: Path) -> bool:
    """Whether each file in the `old` folder is in the `new` one too."""
    files = (path for path in old.rglob("*") if not path.is_dir() and path.parent.name != "__pycache__")
    return all(
        (twin := new / path.relative_to(old)).is_file() and filecmp.cmp(path, twin, shallow=False) for path in files
    )


def _result_in(folder: Path) -> list[Path]:
    """Each entry comes before those that it describes or needs, so it is the first to go and the last to arrive."""
    names = DETAILS, REPORT, MODEL_FILE, MODEL_FILE + PAIRED_SUFFIX, SPLIT, OFFERS, FAILURES
    named = [folder / name for name in names]
    return [*filter(Path.exists, named), *folder.glob("weights-*.bin")]
