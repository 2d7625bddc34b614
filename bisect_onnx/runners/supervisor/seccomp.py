"""Filters on system calls: one forbids the network, one shows calls to the tracer."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from . import TYPE_CHECKING
from .libc import PR_SET_NO_NEW_PRIVS, PR_SET_SECCOMP, prctl

LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
NUMBER, ARCHITECTURE, FIRST_ARGUMENT = 0, 4, 16  # offsets in `struct seccomp_data`
ALLOW, TRACE, FAIL = 0x7FFF0000, 0x7FF00000, 0x00050000
AF_UNIX, AF_NETLINK, IO_URING_SETUP, MODE_FILTER = 1, 16, 425, 2

_X86_64 = {"socket": 41, "connect": 42, "open": 2, "openat": 257, "creat": 85, "mkdir": 83, "mkdirat": 258}
_AARCH64 = {"socket": 198, "connect": 203, "openat": 56, "mkdirat": 34}
AUDIT_ARCH, CALLS = {"x86_64": (0xC000003E, _X86_64), "aarch64": (0xC00000B7, _AARCH64)}.get(
    os.uname().machine, (0, {})
)

if TYPE_CHECKING:
    Instruction = tuple[int, int, int, int]  # operation, skip if true, skip if false, operand


def forbid_network() -> None:
    refuse = (RETURN, 0, 0, FAIL | errno.ENETUNREACH)
    install(
        [
            (JUMP_IF_EQUAL, 0, 1, IO_URING_SETUP),  # a ring can open sockets
            (RETURN, 0, 0, FAIL | errno.ENOSYS),
            (JUMP_IF_EQUAL, 0, 4, CALLS.get("socket", 0)),
            (LOAD, 0, 0, FIRST_ARGUMENT),
            (JUMP_IF_EQUAL, 2, 0, AF_UNIX),
            (JUMP_IF_EQUAL, 1, 0, AF_NETLINK),
            refuse,
        ]
    )


def show_to_tracer() -> None:
    numbers = [number for name, number in CALLS.items() if name != "socket"]
    install([step for number in numbers for step in ((JUMP_IF_EQUAL, 0, 1, number), (RETURN, 0, 0, TRACE))])


def install(rules: list[Instruction]) -> None:
    """Filter by `rules`, which start with the call's number loaded. What they don't decide is allowed."""
    if not CALLS:
        raise OSError("no table of system calls for this processor")
    native = [(LOAD, 0, 0, ARCHITECTURE), (JUMP_IF_EQUAL, 0, len(rules) + 1, AUDIT_ARCH), (LOAD, 0, 0, NUMBER)]
    program = [*native, *rules, (RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    prctl(PR_SET_SECCOMP, MODE_FILTER, struct.pack("HP", len(program), ctypes.addressof(code)))
