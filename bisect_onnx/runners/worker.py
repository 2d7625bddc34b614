"""Call our own functions in a child process, where they may crash, hang or eat memory without harm.

A child stays for the next call, since starting it costs as much as a hundred small calls. For the same reason, another
is started only for a call that has had to wait.
"""

import atexit
import math
import os
import pickle
import resource
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, TypeVar, cast

import psutil

from . import resources
from .job import OutOfTime
from .supervisor.libc import die_with_parent

T = TypeVar("T")
POLL_SECONDS, START_SECONDS = 0.02, 600.0
LIBRARY_BYTES = 64 << 20  # that a call may load beside what it computes
MOST_WAITING = 10  # seconds on the clock for each second of a bound, for a call that hangs without computing
WAIT_SECONDS = 0.2  # for a child that is busy, before another is started
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Died(Exception):
    """The call did not return. Unless it is `Exhausted`, it crashed."""


class Exhausted(Died):
    """The call went over its time or memory, so there is no telling what it would have given."""


class _OutOfMemory(Exhausted):
    """Other calls may have been the cause."""


@dataclass(frozen=True)
class Bound:
    seconds: float  # of processor time, so that a busy machine does not shorten it
    deadline: float = math.inf  # on the monotonic clock


@dataclass(frozen=True)
class Ceiling:
    """The most that any call gets, whatever its bound."""

    seconds: float = math.inf
    memory: float = math.inf  # by which it may make the child grow


NO_CEILING = Ceiling()
_ceiling = ContextVar("ceiling", default=NO_CEILING)


@contextmanager
def under(ceiling: Ceiling) -> Iterator[None]:
    """For the calls of this thread, and of those that run in a copy of its context."""
    token = _ceiling.set(ceiling)
    try:
        yield
    finally:
        _ceiling.reset(token)


@dataclass(frozen=True)
class _Child:
    process: psutil.Process
    calls: BinaryIO
    replies: BinaryIO

    def stop(self, grace: float = 0.0) -> int | None:
        """Returns the exit status, if it ended by itself within `grace` seconds."""
        ending = None
        with suppress(psutil.Error):
            ending = psutil.Process.wait(self.process, grace)
        with suppress(psutil.Error):
            self.process.kill()
            self.process.wait()
        for stream in (self.calls, self.replies):
            with suppress(OSError):
                stream.close()
        return ending


class _Pool:
    """At most one child for each core."""

    def __init__(self) -> None:
        self.children: list[_Child] = []
        self._busy: dict[_Child, bool] = {}  # with whether another has been busy at the same time
        self._changed, self._wanted_alone = threading.Condition(), 0

    @contextmanager
    def lent(self, alone: bool) -> Iterator[_Child]:
        with self._changed:
            self._wanted_alone += alone
        try:
            with self._changed:
                child = self._free_child(alone)
                self._busy = dict.fromkeys([*self._busy, child], bool(self._busy))
            try:
                yield child
            finally:
                with self._changed:
                    del self._busy[child]
        finally:
            with self._changed:
                self._wanted_alone -= alone
                self._changed.notify_all()

    def had_company(self, child: _Child) -> bool:
        with self._changed:
            return self._busy[child]

    def _free_child(self, alone: bool) -> _Child:
        began = time.monotonic()
        while True:
            for child in [child for child in self.children if child not in self._busy]:
                if child.replies.closed or select.select([child.replies], [], [], 0)[0]:  # it has ended
                    child.stop()
                    self.children.remove(child)
            if not (self._busy if alone else self._wanted_alone):
                if idle := [child for child in self.children if child not in self._busy]:
                    return idle[0]
                has_waited = time.monotonic() - began >= WAIT_SECONDS
                if not self.children or (has_waited and len(self.children) < resources.usable_cores()):
                    on_main_thread = threading.current_thread() is threading.main_thread()
                    self.children.append(_spawn() if on_main_thread else _starter.submit(_spawn).result())
                    return self.children[-1]
            self._changed.wait(WAIT_SECONDS)


_pools: dict[int, _Pool] = {}  # by our own process id, since a fork of this process needs its own
_starter = ThreadPoolExecutor(1)  # a child's "die with the parent" means the thread that started it


def call(bound: Bound, function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, or raise what it raises. All of these must be picklable.

    Calls from several threads run side by side. One that runs out of memory beside others is made again alone.
    """
    pool = _pools.setdefault(os.getpid(), _Pool())
    with pool.lent(alone=False) as child:
        try:
            return _call(child, bound, function, arguments)
        except _OutOfMemory:
            if not pool.had_company(child):
                raise
    with pool.lent(alone=True) as child:
        return _call(child, bound, function, arguments)


def _call(child: _Child, bound: Bound, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    try:
        pickle.dump((function, arguments), child.calls)
        child.calls.flush()
        _wait(child, replace(bound, seconds=START_SECONDS), NO_CEILING)  # the imports do not count against the bound
        os.read(child.replies.fileno(), 1)
        _wait(child, bound, _ceiling.get())
        ok, result = pickle.load(child.replies)
    except BaseException as error:
        has_ended = isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError)
        ending = child.stop(grace=5.0 if has_ended else 0.0)
        if has_ended:
            raise _OutOfMemory("it was killed") if ending == -signal.SIGKILL else Died("it crashed") from None
        raise
    if not ok:
        raise _OutOfMemory("it ran out of memory") if isinstance(result, MemoryError) else result
    return cast(T, result)


def fork_now(prepare: Callable[[], object]) -> None:
    """Start the child as a fork, which need not import again. Only for a process that is ours alone.

    It runs `prepare` while we go on.
    """
    pool = _pools.setdefault(os.getpid(), _Pool())
    if pool.children:
        return
    (their_input, calls), (replies, their_output) = os.pipe(), os.pipe()
    with warnings.catch_warnings(action="ignore"):  # our other threads only wait
        pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for source, target in ((their_input, 0), (their_output, 1), (os.open(os.devnull, os.O_WRONLY), 2)):
                os.dup2(source, target)
            os.closerange(3, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
            os.environ["ORT_DISABLE_TELEMETRY"] = "1"
            serve(prepare)
        finally:
            os._exit(0)
    os.close(their_input)
    os.close(their_output)
    pool.children.append(_Child(psutil.Process(pid), os.fdopen(calls, "wb"), os.fdopen(replies, "rb")))


def _spawn() -> _Child:
    process = psutil.Popen(
        [sys.executable, "-c", _START, *map(os.path.abspath, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
        start_new_session=True,
    )
    return _Child(process, process.stdin, process.stdout)


def _wait(child: _Child, bound: Bound, ceiling: Ceiling) -> None:
    began, spent_before, limit, seconds = time.monotonic(), None, 0, min(bound.seconds, ceiling.seconds)
    allowed = resources.resident([child.process], 0) + LIBRARY_BYTES + ceiling.memory
    while not select.select([child.replies], [], [], POLL_SECONDS)[0]:
        now, spent, limit = time.monotonic(), sum(child.process.cpu_times()[:2]), limit or resources.default_limit()
        spent_before = spent if spent_before is None else spent_before
        if now > bound.deadline:
            raise OutOfTime
        if spent - spent_before > seconds or now - began > MOST_WAITING * seconds:
            raise Exhausted(f"it took over {seconds:.0f} s")
        if (resident := resources.resident([child.process], limit)) > allowed:
            raise Exhausted("it went over --memory-limit")
        if resident > limit:
            raise _OutOfMemory("it ran out of memory")


@atexit.register
def _stop() -> None:
    for child in list(_pools.pop(os.getpid(), _Pool()).children):
        child.stop()


def serve(prepare: Callable[[], object] = tuple) -> None:
    die_with_parent(signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    calls, replies = open(0, "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)  # whatever a library prints must not reach the channel
    prepare()
    while calls.peek(1):
        _answer(calls, replies)


def _answer(calls: BinaryIO, replies: BinaryIO) -> None:
    with suppress(OSError):  # the caller may have moved on, and removed the folder in which this child was started
        os.chdir(f"/proc/{os.getppid()}/cwd")
    function, arguments = pickle.load(calls)
    os.write(replies.fileno(), b"!")
    try:
        reply = pickle.dumps((True, function(*arguments)))
    except Exception as error:
        error.add_note(traceback.format_exc())
        reply = pickle.dumps((False, error))
    replies.write(reply)
    replies.flush()
