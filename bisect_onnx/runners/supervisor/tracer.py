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

PTRACE_CONT, PTRACE_SYSCALL, PTRACE_SEIZE = 7, 24, 0x4206
PTRACE_SETOPTIONS, PTRACE_GETEVENTMSG, PTRACE_GETSIGINFO = 0x4200, 0x4201, 0x4202
# TRACESYSGOOD, TRACEFORK, TRACEVFORK, TRACECLONE, TRACEEXEC, TRACESECCOMP, EXITKILL
OPTIONS, TRACE_EXIT = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000, 0x40
EVENT_EXEC, EVENT_EXIT, EVENT_SECCOMP, SYSCALL_STOP, WAIT_ALL = 4, 6, 7, signal.SIGTRAP | 0x80, 0x40000000
CRASHES = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP, signal.SIGSYS}
MOST_UNWOUND = 500  # faults with a handler. Runtimes such as the JVM fault on purpose, all the time
MOST_CRASHES = 20


def seize(process: int) -> None:
    call("ptrace", PTRACE_SEIZE, process, 0, OPTIONS)


def follow(root: int) -> Report:
    """Wait for `root` to end. Reports how it did, and the crashes below it. Also works untraced."""
    audit, faults, peak = Audit(), Faults(), 0
    crashes: list[Report] = []
    while True:
        thread, status, usage = os.wait4(-1, WAIT_ALL if os.uname().sysname == "Linux" else 0)
        if os.WIFSTOPPED(status):
            with contextlib.suppress(OSError):  # it may be killed at any moment
                _resume(thread, status, audit, faults)
            continue
        peak = max(peak, usage.ru_maxrss * (1 if os.uname().sysname == "Darwin" else 1024))
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        crash = faults.crash_of(thread, code)
        if thread == root:
            own = {**crash, "ending": "signal", "code": crash["signal"]} if crash else {}
            ending = {"ending": "signal" if code < 0 else "exit", "code": abs(code)}
            return {**ending, **own, "crashes": crashes, "peak_memory": peak, **audit.report()}
        if crash and crash not in crashes and len(crashes) < MOST_CRASHES:
            crashes.append(crash)


class Faults:
    """A handler may get over a fault, or turn it into an error exit or another signal. Then it is still that crash."""

    def __init__(self) -> None:
        self._latest: dict[int, Report] = {}  # by thread
        self._fatal: dict[int, Report] = {}  # by process: the fault in whose handler a thread ended
        self._last: dict[int, Report] = {}  # by process
        self._programs: dict[int, bool] = {}  # the processes that ran a new program, and whether it got a model
        self._count = 0

    def executed(self, process: int) -> None:
        with open(f"/proc/{process}/cmdline", "rb") as file:
            self._programs[process] = b".onnx" in file.read()

    def signalled(self, thread: int, number: int) -> None:
        from .unwind import Stack, backtrace  # most runs never need it

        info = ctypes.create_string_buffer(128)
        call("ptrace", PTRACE_GETSIGINFO, thread, 0, info)
        origin, address = struct.unpack_from("8xiP", info)
        status, self._count = _status(thread), self._count + 1
        is_routine = self._count > MOST_UNWOUND and origin > 0 and _has(status, b"SigCgt", number)
        stack = (
            Stack() if is_routine else backtrace(thread, address if origin > 0 and number == signal.SIGSEGV else None)
        )
        earlier = self._latest.get(thread)
        is_raised_again = earlier and origin <= 0 and earlier["signal"] == number
        if not (earlier and (is_raised_again or stack.in_handler or _has(status, b"SigBlk", earlier["signal"]))):
            self._latest[thread] = {"signal": number, "frames": stack.frames, "overflow": stack.overflow}
        self._last[int(status[b"Tgid"])] = self._latest[thread]
        call("ptrace", PTRACE_SETOPTIONS, thread, 0, OPTIONS | TRACE_EXIT)

    def exiting(self, thread: int) -> None:
        from .unwind import backtrace

        if fault := self._latest.pop(thread, None):
            status, exit_status = _status(thread), ctypes.c_ulong()
            call("ptrace", PTRACE_GETEVENTMSG, thread, 0, ctypes.byref(exit_status))
            # A handler runs with its signal blocked. So does a thread that just ends, but its status is 0.
            if exit_status.value and (_has(status, b"SigBlk", fault["signal"]) or backtrace(thread, None).in_handler):
                self._fatal.setdefault(int(status[b"Tgid"]), fault)

    def crash_of(self, process: int, code: int) -> Report | None:
        fatal, last = self._fatal.pop(process, None), self._last.pop(process, None)
        origin = {"is_program": process in self._programs, "given_model": self._programs.pop(process, False)}
        fault = fatal if code > 0 else last if -code in CRASHES else None
        return {**fault, **origin} if fault else None


def _resume(thread: int, status: int, audit: Audit, faults: Faults) -> None:
    event, stop = status >> 16, os.WSTOPSIG(status)
    request, deliver = PTRACE_CONT, 0
    if event == EVENT_SECCOMP:
        request = PTRACE_SYSCALL if audit.entered(thread) else PTRACE_CONT
    elif stop == SYSCALL_STOP:
        audit.returned(thread)
    elif not event:
        deliver = stop
    with contextlib.suppress(OSError):
        if event == EVENT_EXEC:
            audit.executed(thread)
            faults.executed(thread)
        elif event == EVENT_EXIT:
            faults.exiting(thread)
        elif deliver in CRASHES:
            faults.signalled(thread, stop)
    call("ptrace", request, thread, 0, deliver)


def _status(thread: int) -> dict[bytes, bytes]:
    with contextlib.suppress(OSError), open(f"/proc/{thread}/status", "rb") as file:
        return {key: value.strip() for key, _, value in (line.partition(b":") for line in file)}
    return {b"Tgid": b"%d" % thread}


def _has(status: dict[bytes, bytes], signals: bytes, number: object) -> bool:
    return isinstance(number, int) and bool(int(status.get(signals, b"0"), 16) >> (number - 1) & 1)
