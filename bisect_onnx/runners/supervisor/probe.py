"""Try each of the kernel's means in a child, since some fail halfway and cannot be undone."""

from __future__ import annotations

import os
import signal
import tempfile
from collections.abc import Callable
from functools import partial

from . import audit, landlock, namespaces, seccomp, tracer
from .libc import PR_SET_CHILD_SUBREAPER, PROCESSOR, prctl
from .throwaway import Throwaway


def features() -> list[str]:
    found = set()
    for choice in ({"mount-namespace", "pid-namespace"}, {"mount-namespace"}):
        with tempfile.TemporaryDirectory() as scratch:
            if _works(partial(_try_namespaces, choice, os.path.realpath(scratch))):
                found |= choice
                break
    if _works(lambda: namespaces.enter(found | {"net-namespace"})):
        found.add("net-namespace")
    elif _works(seccomp.forbid_network):
        found.add("net-filter")
    if "mount-namespace" not in found and _works(lambda: landlock.restrict(tempfile.gettempdir())):
        found.add("landlock")
    if _works(lambda: prctl(PR_SET_CHILD_SUBREAPER, 1)):
        found.add("subreaper")
    if _works(lambda: _try_tracing(with_audit=False)):
        found.add("ptrace")
        if PROCESSOR not in ("x86_64", "arm"):  # those of `unwind`, which is slow to import
            found.add("unknown-processor")
        if _works(lambda: _try_tracing(with_audit=True)):
            found.add("audit")
    return sorted(found)


def _works(attempt: Callable[[], object]) -> bool:
    if (child := os.fork()) == 0:
        try:
            attempt()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _try_namespaces(choice: set[str], scratch: str) -> None:
    namespaces.enter(choice)
    if not _works(lambda: namespaces.arrange_files(choice, scratch, Throwaway(scratch, [], [], []))):
        raise OSError


def _try_tracing(with_audit: bool) -> None:
    if (child := os.fork()) == 0:
        signal.pause()
    try:
        tracer.seize(child)
        if with_audit:
            os.kill(child, signal.SIGUSR1)
            os.waitpid(child, 0)
            audit.call_info(child)
            seccomp.show_to_tracer(reads=True)
    finally:
        os.kill(child, signal.SIGKILL)
