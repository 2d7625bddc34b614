"""Record which files a run reads, and which writes and connections the sandbox refuses."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import signal
import struct

from . import TYPE_CHECKING
from .libc import call
from .seccomp import CALLS, OPEN_FLAGS, WRITING

if TYPE_CHECKING:
    from collections.abc import Iterable

    from .view import View

PTRACE_GET_SYSCALL_INFO, AT_FDCWD = 0x420E, -100
INTERNET_FAMILIES = (2, 10)
NOT_FILES = ("/proc/", "/sys/", "/dev/")
NAMES = {number: name for name, number in CALLS.items()}
MOST_REFUSALS = 1000
# Which of a call's arguments are the paths that it changes. In a call with `at`, a folder comes before each.
CHANGED = {"rename": (0, 1), "renameat": (1, 3), "renameat2": (1, 3), "link": (1,), "linkat": (3,)}
CHANGED.update({"symlink": (1,), "symlinkat": (2,), "creat": (0,), "truncate": (0,)})
AT_FOLDER = ("openat", "mkdirat", "unlinkat", "renameat", "renameat2", "linkat", "symlinkat", "fchmodat", "utimensat")
FOLLOWS_LINKS = ("open", "openat", "creat", "truncate", "chmod", "fchmodat", "utimensat", "chdir")
# An overlay gives EOVERFLOW for what belongs to another user or group, and `stopgap` EBUSY for what it has mounted.
REFUSING = (errno.EROFS, errno.EACCES, errno.EOVERFLOW, errno.EBUSY)


def call_info(thread: int) -> bytes:
    info = ctypes.create_string_buffer(88)
    call("ptrace", PTRACE_GET_SYSCALL_INFO, thread, len(info), info)
    return info.raw


class Audit:
    view: View | None = None  # of the one run that this process watches, if it has links to the user's files

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._unwritten: set[str] = set()
        self._unmoved: set[str] = set()
        self._reached: set[str] = set()
        self._unconnected = False
        self._pending: dict[int, tuple[str, list[str]]] = {}

    def report(self) -> dict[str, object]:
        """A folder that was only to be written into ends in a slash."""
        read = _real_paths(filter(os.path.isfile, self._read))
        return {
            "read": sorted(read - self._written),
            "unwritten": sorted(self._unwritten)[:MOST_REFUSALS],
            "unmoved": sorted(self._unmoved)[:MOST_REFUSALS],
            "reached": sorted(self._reached),
            "unconnected": self._unconnected,
        }

    def executed(self, thread: int) -> None:
        with contextlib.suppress(OSError):
            self._read.add(os.readlink(f"/proc/{thread}/exe"))

    def entered(self, thread: int) -> bool:
        """Note the start of a call. True if its result is of interest too."""
        with contextlib.suppress(OSError, struct.error):
            number, *arguments = struct.unpack_from("7Q", call_info(thread), 24)
            name = NAMES[number]
            if name == "connect":
                self._pending[thread] = (name, [])
                return struct.unpack_from("H", _peek(thread, arguments[1]))[0] in INTERNET_FAMILIES
            at = name in AT_FOLDER
            places = [index for index in CHANGED.get(name, (int(at),)) if arguments[index]]
            paths = [_path(thread, arguments[index - 1] if at else AT_FDCWD, arguments[index]) for index in places]
            flags = arguments[OPEN_FLAGS[name]] if name in OPEN_FLAGS else os.O_WRONLY
            paths = [path for path in paths if not path.startswith(NOT_FILES) or path.startswith("/dev/shm/")]
            if not flags & WRITING:  # there are thousands, and whether each file exists can be seen at the end
                self._read.update(paths)
                return False
            by_descriptor = at and ctypes.c_int(arguments[0]).value != AT_FDCWD
            self._protect(thread, name, paths, name == "creat" or bool(flags & os.O_TRUNC), by_descriptor)
            self._pending[thread] = (name, paths)
            return bool(paths) and name != "chdir"
        return False

    def _protect(self, thread: int, name: str, paths: list[str], truncates: bool, by_descriptor: bool) -> None:
        """Keep a call from changing the user's files through a link of the view."""
        if not self.view:
            return
        for path in paths:
            # `rm -r` opens a folder first, and by then it has left the view. A killed process makes no call.
            if by_descriptor and (folder := self.view.linked_folder(path)):
                self._reached.add(folder)
                os.kill(thread, signal.SIGKILL)
            self.view.detach(path, name in FOLLOWS_LINKS, truncates)

    def returned(self, thread: int) -> None:
        with contextlib.suppress(OSError, KeyError):
            name, paths = self._pending.pop(thread)
            error = -struct.unpack_from("q", call_info(thread), 24)[0]
            if name == "connect":
                self._unconnected |= error > 0 and error != errno.EINPROGRESS
            elif error <= 0:
                self._written.update(_resolved(path, name in FOLLOWS_LINKS) for path in paths)
            elif error in REFUSING:
                self._unwritten.update(_resolved(path, name in FOLLOWS_LINKS) for path in paths)
            elif error == errno.EXDEV and name.startswith("rename") and os.path.isdir(paths[0]):
                self._unmoved.add(_resolved(paths[0], follows=False))


def _real_paths(paths: Iterable[str]) -> set[str]:
    """Each folder is resolved only once."""
    folders: dict[str, str] = {}
    found = set()
    for path in paths:
        folder, name = os.path.split(path)
        if folder not in folders:
            folders[folder] = os.path.realpath(folder)
        found.add(os.path.realpath(path) if os.path.islink(path) else os.path.join(folders[folder], name))
    return found


def _resolved(path: str, follows: bool) -> str:
    if follows:
        return os.path.realpath(path).rstrip("/") + ("/" if os.path.isdir(path) else "")
    folder, name = os.path.split(path.rstrip("/"))
    return os.path.join(os.path.realpath(folder), name)


def _path(thread: int, folder: int, address: int) -> str:
    path, folder = os.fsdecode(_peek(thread, address).partition(b"\0")[0]), ctypes.c_int(folder).value
    if path.startswith("/"):
        return path
    return os.path.join(os.readlink(f"/proc/{thread}/{'cwd' if folder == AT_FDCWD else f'fd/{folder}'}"), path)


def _peek(thread: int, address: int) -> bytes:
    descriptor = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, 4096, address & ((1 << 63) - 1))
    finally:
        os.close(descriptor)
