"""Lay out a run's folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import scratch
from ..job import Job
from ..supervisor.copies import copy_file


@contextmanager
def furnished(folder: Path, job: Job) -> Iterator[None]:
    """Put the job's files there, and afterwards take back those that were moved."""
    scratch.need_room(folder, sum(file.size for file in job.files.values() if not file.is_moved))
    moved = []
    try:
        for name, file in job.files.items():
            (target := folder / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(file.content, bytes):
                target.write_bytes(file.content)
            elif file.borrowed:
                copy_file(str(file.content), str(target))
            else:
                file.content.rename(target)
                moved.append((target, file.content, _stamp(target)))
        for name in ("files/outputs", "files/inputs", "work", "tmp"):
            with suppress(FileExistsError):
                (folder / name).mkdir(parents=True)
        yield
    finally:
        for target, home, stamp in moved:
            with suppress(OSError):
                if _stamp(target) == stamp:
                    target.rename(home)


def can_run_again(job: Job) -> bool:
    """Not if a run has changed a file that was moved in."""
    return all(isinstance(file.content, bytes) or file.content.exists() for file in job.files.values())


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns
