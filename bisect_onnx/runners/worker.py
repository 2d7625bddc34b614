"""Call our own functions in a child process, where they may crash, hang or eat memory without harm.

The child stays for the next call, since starting it costs as much as a hundred small calls.
"""

import atexit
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
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import psutil

from . import memory
from .supervisor.libc import die_with_parent

T = TypeVar("T")
POLL_SECONDS = 0.1
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_local = threading.local()


class Died(Exception):
    """The call crashed the child, or went over its time or memory."""


def call(seconds: float, function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, or raise what it raises. All of these must be picklable."""
    child = _child()
    assert child.stdin and child.stdout
    try:
        pickle.dump((function, arguments), child.stdin)
        child.stdin.flush()
        _wait(child, seconds)
        ok, result = pickle.load(child.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        _stop(child)
        raise Died("it crashed") from None
    except BaseException:
        _stop(child)
        raise
    if not ok:
        raise result
    return cast(T, result)


def _child() -> subprocess.Popen[bytes]:
    child: subprocess.Popen[bytes] | None = getattr(_local, "child", None)
    if child is None or child.poll() is not None:
        child = _local.child = subprocess.Popen(
            [sys.executable, "-c", _START, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
            start_new_session=True,
        )
        atexit.register(_stop, child)
    return child


def _wait(child: subprocess.Popen[bytes], seconds: float) -> None:
    assert child.stdout
    deadline, limit = time.monotonic() + seconds, 0
    while not select.select([child.stdout], [], [], POLL_SECONDS)[0]:
        limit = limit or memory.default_limit()
        if time.monotonic() > deadline:
            raise Died(f"it took over {seconds:.0f} s")
        if memory.resident([psutil.Process(child.pid)], limit) > limit:
            raise Died("it ran out of memory")


def _stop(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    child.wait()
    for stream in filter(None, (child.stdin, child.stdout)):
        with suppress(OSError):
            stream.close()


def serve() -> None:
    die_with_parent(signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not reach the channel
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = pickle.dumps((True, function(*arguments)))
        except Exception as error:
            error.add_note(traceback.format_exc())
            reply = pickle.dumps((False, error))
        replies.write(reply)
        replies.flush()
