"""Follow a tree of processes with ptrace, to see a crash even where a wrapper hides it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import struct

from . import TYPE_CHECKING
from .audit import Audit
from .libc import call

if TYPE_CHECKING:
    Report = dict[str, object]

PTRACE_CONT, PTRACE_SYSCALL, PTRACE_GETSIGINFO, PTRACE_SEIZE = 7, 24, 0x4202, 0x4206
# TRACESYSGOOD, TRACEFORK, TRACEVFORK, TRACECLONE, TRACEEXEC, TRACESECCOMP, EXITKILL
OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
EVENT_EXEC, EVENT_SECCOMP, SYSCALL_STOP, WAIT_ALL = 4, 7, signal.SIGTRAP | 0x80, 0x40000000
CRASHES = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP, signal.SIGSYS}
MOST_FAULTS = 50  # runtimes such as the JVM fault on purpose, all the time


def seize(process: int) -> None:
    call("ptrace", PTRACE_SEIZE, process, 0, OPTIONS)


def follow(root: int) -> Report:
    """Wait for `root` to end. Reports the first crash below it, or else how it ended. Also works untraced."""
    audit = Audit()
    faults: dict[int, list[Report]] = {}
    crash: Report | None = None
    peak = 0
    while True:
        thread, status, usage = os.wait4(-1, WAIT_ALL if os.uname().sysname == "Linux" else 0)
        if os.WIFSTOPPED(status):
            with contextlib.suppress(OSError):  # it may be killed at any moment
                _resume(thread, status, audit, faults)
            continue
        peak = max(peak, usage.ru_maxrss * (1 if os.uname().sysname == "Darwin" else 1024))
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        seen = faults.pop(thread, None)
        # A handler may turn the fault into an error exit or another signal. It is still this crash.
        if crash is None and seen and (code > 0 or -code in CRASHES):
            crash = seen[-1]
        if thread == root:
            ending = {"ending": "signal" if code < 0 else "exit", "code": abs(code)}
            return {**(crash or ending), "peak_memory": peak, **audit.report()}


def _resume(thread: int, status: int, audit: Audit, faults: dict[int, list[Report]]) -> None:
    event, stop = status >> 16, os.WSTOPSIG(status)
    request, deliver = PTRACE_CONT, 0
    if event == EVENT_SECCOMP:
        request = PTRACE_SYSCALL if audit.entered(thread) else PTRACE_CONT
    elif event == EVENT_EXEC:
        audit.executed(thread)
    elif stop == SYSCALL_STOP:
        audit.returned(thread)
    elif not event:
        deliver = stop
        if stop in CRASHES:
            _note_fault(thread, stop, faults.setdefault(_process_of(thread), []))
    call("ptrace", request, thread, 0, deliver)


def _note_fault(thread: int, number: int, seen: list[Report]) -> None:
    from .unwind import backtrace  # most runs never need it

    info = ctypes.create_string_buffer(128)
    call("ptrace", PTRACE_GETSIGINFO, thread, 0, info)
    origin, address = struct.unpack_from("i4xQ", info, 8)
    # A signal that the process sends itself after a fault comes from its crash handler.
    if (seen and origin <= 0) or len(seen) >= MOST_FAULTS:
        return
    frames, overflow = backtrace(thread, address if origin > 0 and number == signal.SIGSEGV else None)
    seen.append({"ending": "signal", "code": number, "frames": frames, "overflow": overflow})


def _process_of(thread: int) -> int:
    with contextlib.suppress(OSError), open(f"/proc/{thread}/status", "rb") as file:
        return next(int(line.split()[1]) for line in file if line.startswith(b"Tgid:"))
    return thread
