"""The system calls that Python's standard library lacks."""

from __future__ import annotations

import ctypes
import os
import sys

LINUX = sys.platform.startswith("linux")
# Both sizes of Arm are one processor here: a kernel's name for itself does not tell which of them a program is.
PROCESSOR = "arm" if os.uname().machine.startswith(("arm", "aarch64")) else os.uname().machine
MS_BIND, MS_REC = 0x1000, 0x4000
PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 22, 24, 36, 38

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object) -> int:
    """Call a function of libc, with integers as wide as pointers. Raises OSError where it fails."""
    if not LINUX:
        raise OSError(f"{name} needs Linux")
    widened = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, name)(*widened)
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode() or None)


def prctl(option: int, first: int, second: object = 0) -> None:
    call("prctl", option, first, second, 0, 0)


def die_with_parent(signal: int) -> None:
    if LINUX:
        prctl(PR_SET_PDEATHSIG, signal)
