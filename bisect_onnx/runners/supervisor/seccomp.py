"""Filters on system calls: one forbids the network, one shows calls to the tracer."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from . import TYPE_CHECKING
from .libc import PR_SET_NO_NEW_PRIVS, PR_SET_SECCOMP, PROCESSOR, prctl

LOAD, JUMP_IF_EQUAL, JUMP_IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
NUMBER, ARCHITECTURE, FIRST_ARGUMENT = 0, 4, 16  # offsets in `struct seccomp_data`
ALLOW, TRACE, FAIL = 0x7FFF0000, 0x7FF00000, 0x00050000
AF_UNIX, AF_NETLINK, IO_URING_SETUP, MODE_FILTER = 1, 16, 425, 2

OPEN_FLAGS = {"open": 1, "openat": 2}  # which argument has them
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# fmt: off
_X86_64 = {
    "socket": 41, "connect": 42, "chdir": 80, "open": 2, "openat": 257, "creat": 85, "truncate": 76, "mkdir": 83,
    "mkdirat": 258, "rmdir": 84, "unlink": 87, "unlinkat": 263, "rename": 82, "renameat": 264, "renameat2": 316,
    "link": 86, "linkat": 265, "symlink": 88, "symlinkat": 266, "chmod": 90, "fchmodat": 268, "utimensat": 280,
}
_AARCH64 = {
    "socket": 198, "connect": 203, "chdir": 49, "openat": 56, "truncate": 45, "mkdirat": 34, "unlinkat": 35,
    "renameat": 38, "renameat2": 276, "linkat": 37, "symlinkat": 36, "fchmodat": 53, "utimensat": 88,
}
_ARM = {  # its truncate is truncate64
    "socket": 281, "connect": 283, "chdir": 12, "open": 5, "openat": 322, "creat": 8, "truncate": 193, "mkdir": 39,
    "mkdirat": 323, "rmdir": 40, "unlink": 10, "unlinkat": 328, "rename": 38, "renameat": 329, "renameat2": 382,
    "link": 9, "linkat": 330, "symlink": 83, "symlinkat": 331, "chmod": 15, "fchmodat": 333, "utimensat": 348,
}
# fmt: on
# The kinds of program that the processor runs, by their pointers' size: the kernel's name for each, and its calls.
ABIS = {"x86_64": {8: (0xC000003E, _X86_64)}, "arm": {8: (0xC00000B7, _AARCH64), 4: (0x40000028, _ARM)}}.get(
    PROCESSOR, {}
)
AUDIT_ARCH, CALLS = ABIS.get(struct.calcsize("P"), (0, {}))  # this interpreter's

if TYPE_CHECKING:
    Instruction = tuple[int, int, int, int]  # operation, skip if true, skip if false, operand


def forbid_network() -> None:
    refuse = (RETURN, 0, 0, FAIL | errno.ENETUNREACH)
    for architecture, calls in ABIS.values() or [(AUDIT_ARCH, CALLS)]:
        rules = [
            (JUMP_IF_EQUAL, 0, 1, IO_URING_SETUP),  # a ring can open sockets
            (RETURN, 0, 0, FAIL | errno.ENOSYS),
            (JUMP_IF_EQUAL, 0, 4, calls.get("socket", 0)),
            (LOAD, 0, 0, FIRST_ARGUMENT),
            (JUMP_IF_EQUAL, 2, 0, AF_UNIX),
            (JUMP_IF_EQUAL, 1, 0, AF_NETLINK),
            refuse,
        ]
        install(rules, architecture)


def show_to_tracer(reads: bool) -> None:
    """Calls that change files or connect are few. With `reads`, every file that is opened stops the run too."""
    trace, rules = (RETURN, 0, 0, TRACE), []
    for name, number in CALLS.items():
        if name in OPEN_FLAGS and not reads:
            rules += [(JUMP_IF_EQUAL, 0, 4, number), (LOAD, 0, 0, FIRST_ARGUMENT + 8 * OPEN_FLAGS[name])]
            rules += [(JUMP_IF_ANY_BIT, 0, 1, WRITING), trace, (RETURN, 0, 0, ALLOW)]
        elif name != "socket":
            rules += [(JUMP_IF_EQUAL, 0, 1, number), trace]
    install(rules)


def install(rules: list[Instruction], architecture: int = AUDIT_ARCH) -> None:
    """Filter by `rules`, which start with the call's number loaded. What they don't decide is allowed."""
    if not CALLS:
        raise OSError("no table of system calls for this processor")
    native = [(LOAD, 0, 0, ARCHITECTURE), (JUMP_IF_EQUAL, 0, len(rules) + 1, architecture), (LOAD, 0, 0, NUMBER)]
    program = [*native, *rules, (RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    prctl(PR_SET_SECCOMP, MODE_FILTER, struct.pack("HP", len(program), ctypes.addressof(code)))
