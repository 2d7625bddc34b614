"""Scratch folders that say whether their owner is alive, so that stale ones can be swept."""

import errno
import fcntl
import os
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX = "onnx-bisect-scratch-"
RESERVE = 64 << 20  # bytes that we leave free on every disk
PLENTY, MOST_REMOVALS = 16 << 30, 4  # with less room, the next run may need what the last one took
YOUNG = 5.0  # seconds in which the owner of a new, empty folder takes its lock


def try_lock(folder: Path) -> int | None:
    """Lock a folder until the returned descriptor is closed or its process dies. None if another holds it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextmanager
def scratch_folder() -> Iterator[Path]:
    sweep()
    folder = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
    lock = try_lock(folder)
    try:
        yield folder
    finally:
        remove(folder)
        if lock is not None:
            os.close(lock)


def is_scratch(path: Path) -> bool:
    """Whether it is a file of ours, such as the copy of a model that was given in memory."""
    return any(part.startswith(PREFIX) for part in path.parent.parts[-2:])


def sweep() -> list[Path]:
    """Remove this user's scratch folders whose owner has died."""
    removed = []
    for folder in Path(tempfile.gettempdir()).glob(PREFIX + "*"):
        with suppress(OSError):
            status = folder.lstat()
            if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
                continue
            if time.time() - status.st_mtime < YOUNG and not any(folder.iterdir()):
                continue
            if (lock := try_lock(folder)) is not None:
                remove(folder)
                os.close(lock)
                removed.append(folder)
    return removed


def remove(folder: Path) -> None:
    """Remove a tree, also where a converter left folders in it that we may not enter."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        with suppress(OSError):
            folder.chmod(0o700)
            for parent, names, _ in os.walk(folder):
                for child in (Path(parent, name) for name in names):
                    if not child.is_symlink():
                        child.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


class Remover:
    """Removes folders while the next run goes on. A disk can take longer over that than a small model takes to run."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def remove(self, folder: Path) -> None:
        with self._lock:
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            if len(self._threads) < MOST_REMOVALS and folder.exists() and has_room(folder, PLENTY):
                self._threads.append(threading.Thread(target=remove, args=(folder,), daemon=True))
                self._threads[-1].start()
                return
        remove(folder)

    def wait(self) -> None:
        with self._lock:
            for thread in self._threads:
                thread.join()


def has_room(folder: Path, size: int = 0) -> bool:
    return shutil.disk_usage(folder).free - size >= RESERVE


def need_room(folder: Path, size: int = 0) -> None:
    """Raise the error of a full disk while there is still room on it."""
    if not has_room(folder, size):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
