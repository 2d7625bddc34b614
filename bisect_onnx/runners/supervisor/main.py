"""Read a request from standard input, run it, and write a report to standard output. Standard error is the log.

There are three processes. The keeper answers to onnx-bisect and sweeps up. Its child, the watcher, is the first in the
new namespaces and traces the rest. The watcher's child becomes the converter.
"""

from __future__ import annotations

import contextlib
import json
import os
import resource
import signal
import sys

from . import TYPE_CHECKING, landlock, namespaces, seccomp, tracer
from .audit import Audit
from .libc import LINUX, PR_SET_CHILD_SUBREAPER, die_with_parent, prctl
from .throwaway import SHARED_MEMORY, Throwaway
from .view import View, stand_ins

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

CANNOT_START = 127


class Request:
    def __init__(self, line: bytes, lifeline: int | None) -> None:
        data = json.loads(line)
        self.argv: list[str] = data.get("argv", [])  # none asks what this kernel offers
        self.env: dict[str, str] = {**(os.environ if data.get("inherit") else {}), **data.get("env", {})}
        self.scratch: str = data.get("scratch", "")
        self.mirror: str | None = data.get("mirror")
        self.in_place_of: str | None = data.get("in_place_of")
        self.model: str = data.get("model", "")  # the name of the job's file that takes that place
        self.writable: list[str] = data.get("writable", [])  # what earlier runs were refused
        self.audit: bool = data.get("audit", False)  # also record what is read
        self.features: set[str] = set(data.get("features", ()))
        self.parent: int | None = data.get("parent")
        self.preload: list[str] = data.get("preload", [])
        self.lifeline = lifeline  # the keeper alone holds this descriptor, so its end tells of the keeper's


def main() -> None:
    request = Request(sys.stdin.buffer.readline(), int(sys.argv[2]) if sys.argv[2:] else None)
    if request.argv:
        supervise(request, lambda: os.execvpe(request.argv[0], request.argv, request.env))
    else:
        from .probe import features

        print(json.dumps(features()))


def supervise(request: Request, start: Callable[[], object]) -> None:
    """`start` turns a confined process into the converter."""
    keep(request, request.features, lambda _: _watch(request, start))


def keep(request: Request, features: set[str], work: Callable[[Request], None]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGTERM, signal.SIGCHLD})
    if "subreaper" in features:
        prctl(PR_SET_CHILD_SUBREAPER, 1)
    namespaces.enter(features)
    die_with_parent(signal.SIGTERM)
    if request.parent in (None, os.getppid()):
        if (child := os.fork()) == 0:
            try:
                if request.lifeline is not None:
                    os.close(request.lifeline)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_SETMASK, ())
                die_with_parent(signal.SIGKILL)
                work(request)
            except Exception as error:
                print(f"the sandbox could not start: {error}", file=sys.stderr, flush=True)
            finally:
                os._exit(0)
        signal.sigwait({signal.SIGTERM, signal.SIGCHLD})
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    _sweep_up()


def _sweep_up() -> None:
    """End all that is below us. Orphans become our children, so killing children until none is left is enough."""
    with contextlib.suppress(ChildProcessError):
        while LINUX:
            os.waitpid(-1, os.WNOHANG)
            for child in _children():
                with contextlib.suppress(OSError):
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)
    os.killpg(0, signal.SIGKILL)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _watch(request: Request, start: Callable[[], object]) -> None:
    cwd, mirror = f"{request.scratch}/files", request.mirror
    files = stand_ins(cwd, request.model, request.in_place_of) if request.in_place_of else {}
    # Converters write to /tmp and to caches without asking.
    usual = ["/tmp", "/var/tmp", SHARED_MEMORY, request.env.get("HOME", "/")]
    wanted = [*([os.path.join(mirror, "")] if mirror else []), *request.writable]
    throwaway = Throwaway(request.scratch, usual, wanted, list(files))
    namespaces.arrange_files(request.features, request.scratch, throwaway)
    if view := View(request.scratch, mirror, request.in_place_of) if mirror else None:
        view.build(files, request.writable, throwaway, request.features)
        cwd, Audit.view = view.cwd, view if view.has_links else None
        request.env.update({"TMPDIR": view.temporary} if view.temporary else {})
    request.env["PWD"] = cwd
    gate, opener = os.pipe()
    if (converter := os.fork()) == 0:
        os.close(opener)
        _become_converter(request, cwd, gate, start)
    if "ptrace" in request.features:
        tracer.seize(converter)
    os.write(opener, b"!")
    report: dict[str, Any] = tracer.follow(converter)
    if view:  # the copies are gone when the report is read
        report["read"] = [path for path in map(view.real_path, report["read"]) if path not in files]
        for crash in (report, *report["crashes"]):
            crash["frames"] = [[view.real_path(frame[0]), *frame[1:]] for frame in crash.get("frames", ())]
    reached = [f"the command was stopped before it changed your folder {path}" for path in report["reached"]]
    if complaint := next(iter(reached), None) or throwaway.complaint():
        print(f"\n{complaint}", file=sys.stderr, flush=True)
        report = {"ending": "broken", "reached": report["reached"]}
    os.write(1, json.dumps(report).encode() + b"\n")


def confine(features: set[str], scratch: str) -> None:
    if "landlock" in features:
        landlock.restrict(scratch)
    if "net-filter" in features:
        seccomp.forbid_network()


def _become_converter(request: Request, cwd: str, gate: int, start: Callable[[], object]) -> None:
    try:
        if not os.read(gate, 1):
            return
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        os.chdir(cwd)
        if LINUX:
            os.setpgid(0, 0)  # a script's `kill 0` must not reach the keeper
            with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
                file.write("1000")  # when memory runs out, the kernel is to end the converter and nothing else
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        if "mount-namespace" in request.features:
            namespaces.drop_capabilities()
        confine(request.features, request.scratch)
        if "audit" in request.features:
            seccomp.show_to_tracer(reads=request.audit)
        start()
    except Exception as error:
        print(f"{request.argv[0]}: cannot start: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(CANNOT_START)
