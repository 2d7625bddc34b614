"""Import a converter once, and fork for each run. This runs in the converter's own interpreter.

The server is confined before it imports. Each fork becomes a keeper like any other, so a warm run has its own
namespaces, limits and tracer. Only its last step differs: it runs a script where a cold run starts a program.
"""

from __future__ import annotations

import array
import atexit
import contextlib
import importlib
import itertools
import json
import os
import runpy
import signal
import socket
import sys
import traceback
import types
from functools import partial

from . import lessons, namespaces
from .main import Request, confine, keep, supervise

DESCRIPTORS = 4  # of a run: its request, its report, its log, and a socket on which the keeper makes itself known
RUN, TEACH = b"!", b"?"  # the messages that bring them. The server imports what a run that teaches does
IF_INSTALLED = "?"  # in `preload`: the modules after it are imported only up to the first of the user's own


def main() -> None:
    request = Request(sys.stdin.buffer.readline(), int(sys.argv[2]))
    keep(request, request.features - {"pid-namespace"}, _serve)


def _serve(request: Request) -> None:
    """Standard output is a socket that brings the runs. `request.argv` is that of any run, after the interpreter."""
    channel = socket.socket(fileno=os.dup(1))
    os.dup2(2, 1)
    namespaces.arrange_files(request.features - {"pid-namespace"}, request.scratch)
    confine(request.features, request.scratch)
    os.chdir(request.mirror or request.scratch)
    sys.argv[:], sys.path[0] = request.argv, _first_path(request.argv)
    # Else LLVM's OpenMP, which conda's torch has, registers each fork by its id. Every watcher's is 1, and it aborts.
    os.environ.setdefault("KMP_INIT_AT_FORK", "FALSE")
    names = iter(request.preload)
    for name in itertools.takewhile(IF_INSTALLED.__ne__, names):
        importlib.import_module(name)
    for name in itertools.takewhile(lessons.is_installed, names):
        lessons.learn(name, {}, sys.path[:])
    _announce(request, channel)
    while True:
        descriptors = array.array("i")
        message, extras, _, _ = channel.recvmsg(1, socket.CMSG_LEN(DESCRIPTORS * descriptors.itemsize))
        if not extras:
            return
        descriptors.frombytes(extras[0][2])
        server, pipe = os.getpid(), os.pipe() if message == TEACH else None
        if os.fork() == 0:
            channel.close()
            if pipe:
                os.close(pipe[0])
            _keep(list(descriptors), server, pipe[1] if pipe else None)
        for descriptor in descriptors:
            os.close(descriptor)
        if pipe:
            os.close(pipe[1])
            _follow(pipe[0])
            _announce(request, channel)


def _follow(descriptor: int) -> None:
    """Import beside the run that teaches, until it ends."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # a module may wait for a program that it starts
    with open(descriptor, "rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError):  # the run may be killed in the middle of a line
                lessons.learn(*json.loads(line))


def _announce(request: Request, channel: socket.socket) -> None:
    """Say that runs may come."""
    threading = sys.modules.get("threading")
    if IF_INSTALLED in request.preload and threading and threading.active_count() > 1:
        os._exit(0)  # a fork would lack these threads, and nobody has asked for warm runs
    with open(f"{request.scratch}/imported.new", "w") as file:
        json.dump(_files_in_use(), file)
    os.replace(file.name, f"{request.scratch}/imported.json")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    channel.send(b"!")


def _keep(descriptors: list[int], server: int, pupil: int | None) -> None:
    os.setsid()
    for target, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, target)
        os.close(descriptor)
    os.write(descriptors[3], b"!")
    with open(0, "rb", closefd=False) as file:
        request = Request(file.readline(), descriptors[3])
    request.parent = server
    supervise(request, partial(_run, request, pupil))


def _first_path(argv: list[str]) -> str:
    return {"-c": "", "-m": os.getcwd()}.get(argv[0], os.path.dirname(os.path.realpath(argv[0])))


def _files_in_use() -> list[str]:
    paths = {vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")}
    with open("/proc/self/maps", "rb") as file:
        paths.update(os.fsdecode(line).rstrip("\n").split(maxsplit=5)[-1] for line in file)
    ours = os.path.dirname(__file__)
    return sorted(p for p in paths if isinstance(p, str) and os.path.isfile(p) and not p.startswith(ours))


def _run(request: Request, pupil: int | None) -> None:
    """Do what the interpreter does with these arguments, short of taking its modules apart at the end."""
    os.environ.update(request.env)
    if "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["tempdir"] = None
    if "numpy.random" in sys.modules:  # Python's own generator does this by itself
        sys.modules["numpy.random"].seed()
    if pupil is not None:
        sys.meta_path.insert(0, lessons.Teacher(pupil, request.scratch))
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_IGN)
    code = 0
    try:
        _execute(request.argv)
    except SystemExit as ending:
        code = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
        if not isinstance(ending.code, (int, type(None))):
            print(ending.code, file=sys.stderr)
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        code = 1
    if "threading" in sys.modules:
        vars(sys.modules["threading"])["_shutdown"]()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(code & 0xFF)


def _execute(argv: list[str]) -> None:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path[0] = _first_path(argv)
    sys.argv[:] = [argv[0], *argv[2:]] if argv[0] in ("-c", "-m") else argv
    if argv[0] == "-m":
        vars(runpy)["_run_module_as_main"](argv[1])
    elif argv[0] == "-c":
        exec(compile(argv[1], "<string>", "exec", dont_inherit=True), vars(module))
    else:
        module.__file__ = os.path.abspath(argv[0]) if sys.version_info[:2] > (3, 8) else argv[0]
        with open(argv[0], "rb") as file:
            source = file.read()
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
