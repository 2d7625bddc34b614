"""Copy the user's files, so that a run can change the copies."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat

from .libc import LINUX

FICLONE = 0x40049409
SYSTEM = ("/proc", "/sys", "/dev", "/run")  # a container starts in the root folder
NOT_WRITTEN_TO = ("pyvenv.cfg", "conda-meta", ".state/run.json")  # they mark environments, and our own output


class Budget:
    def __init__(self, entries: int, size: int) -> None:
        self.entries, self.size = entries, size


GENEROUS, QUICK = Budget(50_000, 256 << 20), Budget(1_000, 16 << 20)


def copy_file(source: str, target: str) -> None:
    """With its mode and times. Where the file system has reflinks, the two share their blocks."""
    status = os.stat(source)
    with open(source, "rb") as reader, open(target, "wb") as writer:
        if not _clone(reader.fileno(), writer.fileno()):
            while chunk := reader.read(1 << 20):
                writer.write(chunk)
    os.chmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _clone(source: int, target: int) -> bool:
    with contextlib.suppress(OSError):
        return LINUX and fcntl.ioctl(target, FICLONE, source) == 0
    return False


def entries(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as found:
        return list(found)
    return []


def link_entries(folder: str, target: str) -> None:
    for entry in entries(folder)[: GENEROUS.entries]:
        with contextlib.suppress(FileExistsError):
            os.symlink(entry.path, f"{target}/{entry.name}")


def copy_or_link(folder: str, view: str, budget: Budget, ours: str, follows: bool) -> bool:
    """Copy the smallest of the nearest files, and link to the rest. Returns whether the budget was enough.

    Only if it `follows` links does it copy the files that they lead to.
    """
    pending = [(entries(folder)[: GENEROUS.entries], view)]
    files, room, is_whole = [], budget.entries - len(pending[0][0]), True
    for found, target in pending:
        for entry in found:
            place = f"{target}/{entry.name}"
            with contextlib.suppress(OSError):
                if entry.is_dir(follow_symlinks=False) and entry.path not in (ours, *SYSTEM) and _is_own(entry):
                    if room > 0 and len(inner := entries(entry.path)) <= room:
                        room -= len(inner)
                        os.makedirs(place, exist_ok=True)
                        pending.append((inner, place))
                        continue
                    is_whole = False
                if entry.is_file(follow_symlinks=follows) and not os.path.lexists(place):
                    files.append((entry.stat().st_size, entry.path, place))
                else:
                    os.symlink(entry.path, place)
    total = 0
    for count, (size, source, place) in enumerate(sorted(files)):
        total += size
        with contextlib.suppress(OSError):
            (copy_file if total <= budget.size and count < budget.entries else os.symlink)(source, place)
    return is_whole and room >= 0 and total <= budget.size


def _is_own(folder: os.DirEntry[str]) -> bool:
    return not folder.name.startswith(".") and not any(os.path.exists(f"{folder.path}/{n}") for n in NOT_WRITTEN_TO)
