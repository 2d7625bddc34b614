"""Record which files a run reads, and which writes and connections the sandbox refuses."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import struct

from .libc import call
from .seccomp import CALLS

PTRACE_GET_SYSCALL_INFO, AT_FDCWD = 0x420E, -100
INTERNET_FAMILIES = (2, 10)
NOT_FILES = ("/proc/", "/sys/", "/dev/")
NAMES = {number: name for name, number in CALLS.items()}
MOST_REFUSALS = 100


def call_info(thread: int) -> bytes:
    info = ctypes.create_string_buffer(88)
    call("ptrace", PTRACE_GET_SYSCALL_INFO, thread, len(info), info)
    return info.raw


class Audit:
    def __init__(self) -> None:
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._refused: set[str] = set()
        self._pending: dict[int, tuple[str, str]] = {}

    def report(self) -> dict[str, list[str]]:
        read = sorted(path for path in self._read - self._written if os.path.isfile(path))
        return {"read": read, "refused": sorted(self._refused)[:MOST_REFUSALS]}

    def executed(self, thread: int) -> None:
        with contextlib.suppress(OSError):
            self._read.add(os.readlink(f"/proc/{thread}/exe"))

    def entered(self, thread: int) -> bool:
        """Note the start of a call. True if its result is of interest too."""
        with contextlib.suppress(OSError, struct.error):
            number, *arguments = struct.unpack_from("7Q", call_info(thread), 24)
            name = NAMES[number]
            if name == "connect":
                if struct.unpack_from("H", _peek(thread, arguments[1]))[0] not in INTERNET_FAMILIES:
                    return False
                self._pending[thread] = ("connect", "")
                return True
            folder = ctypes.c_int(arguments.pop(0)).value if name.endswith("at") and name != "creat" else AT_FDCWD
            path = os.fsdecode(_peek(thread, arguments[0]).partition(b"\0")[0])
            if not path.startswith("/"):
                base = os.readlink(f"/proc/{thread}/cwd" if folder == AT_FDCWD else f"/proc/{thread}/fd/{folder}")
                path = os.path.join(base, path)
            if path.startswith(NOT_FILES):
                return False
            writes = not name.startswith("open") or arguments[1] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
            self._pending[thread] = ("write" if writes else "read", path)
            return True
        return False

    def returned(self, thread: int) -> None:
        with contextlib.suppress(OSError, KeyError):
            kind, path = self._pending.pop(thread)
            error = -struct.unpack_from("q", call_info(thread), 24)[0]
            if kind == "connect":
                if error > 0 and error != errno.EINPROGRESS:
                    self._refused.add("a network connection")
            elif error <= 0:
                (self._read if kind == "read" else self._written).add(os.path.realpath(path))
            elif kind == "write" and error in (errno.EROFS, errno.EACCES):
                self._refused.add(f"a write in {os.path.dirname(os.path.realpath(path))}")


def _peek(thread: int, address: int) -> bytes:
    descriptor = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, 4096, address & ((1 << 63) - 1))
    finally:
        os.close(descriptor)
