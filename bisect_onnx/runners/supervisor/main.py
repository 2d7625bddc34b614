"""Read a request from standard input, run it, and write a report to standard output. Standard error is the log.

There are three processes. The keeper answers to onnx-bisect and sweeps up. Its child, the watcher, is the first in the
new namespaces and traces the rest. The watcher's child becomes the converter.
"""

import contextlib
import json
import os
import resource
import signal
import sys

from . import landlock, namespaces, seccomp, tracer
from .libc import LINUX, PR_SET_CHILD_SUBREAPER, die_with_parent, prctl

CANNOT_START, NEARLY_FULL = 127, 1 << 20


class Request:
    def __init__(self, line: bytes) -> None:
        data = json.loads(line)
        self.probe: bool = data.get("probe", False)
        if not self.probe:
            self.argv: list[str] = data["argv"]
            self.env: dict[str, str] = data["env"]
            self.cwd: str = data["cwd"]
            self.scratch: str = data["scratch"]
            self.mirror: str | None = data["mirror"]
            self.features: set[str] = set(data["features"])
            self.parent: int = data["parent"]


def main() -> None:
    request = Request(sys.stdin.buffer.readline())
    if request.probe:
        from .probe import features

        print(json.dumps(features()))
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGTERM, signal.SIGCHLD})
    if "subreaper" in request.features:
        prctl(PR_SET_CHILD_SUBREAPER, 1)
    namespaces.enter(request.features)
    die_with_parent(signal.SIGTERM)
    if os.getppid() == request.parent:
        if (watcher := os.fork()) == 0:
            _watch(request)
        signal.sigwait({signal.SIGTERM, signal.SIGCHLD})
        os.kill(watcher, signal.SIGKILL)
        os.waitpid(watcher, 0)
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


def _watch(request: Request) -> None:
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        die_with_parent(signal.SIGKILL)
        throwaway = ["/tmp", "/var/tmp", "/dev/shm", request.env.get("HOME", "/"), request.mirror or "/"]
        layers = namespaces.arrange_files(request.features, request.scratch, throwaway)
        gate, opener = os.pipe()
        if (converter := os.fork()) == 0:
            os.close(opener)
            _become_converter(request, gate)
        if "ptrace" in request.features:
            tracer.seize(converter)
        os.write(opener, b"!")
        report = tracer.follow(converter)
        if layers is not None:
            disk = os.statvfs(layers)
            report["full"] = disk.f_bavail * disk.f_frsize < NEARLY_FULL
        print(json.dumps(report), flush=True)
    except Exception as error:
        print(f"the sandbox could not start: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(0)


def _become_converter(request: Request, gate: int) -> None:
    try:
        if not os.read(gate, 1):
            return
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        os.chdir(request.cwd)
        if LINUX:
            os.setpgid(0, 0)  # a script's `kill 0` must not reach the keeper
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        if "mount-namespace" in request.features:
            namespaces.drop_capabilities()
        if "landlock" in request.features:
            landlock.restrict(request.scratch)
        if "net-filter" in request.features:
            seccomp.forbid_network()
        if "audit" in request.features:
            seccomp.show_to_tracer()
        os.execvpe(request.argv[0], request.argv, {**request.env, "PWD": request.cwd})
    except Exception as error:
        print(f"{request.argv[0]}: cannot start: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(CANNOT_START)
