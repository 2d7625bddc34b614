"""`--remote` to emulated Arm machines, with a stand-in for the converter that is compiled for them."""

import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from guests import COMPILERS, CRASHER, cross_compiled, guest
from models import chain, save
from running import cli_json, operators, program, wait_until

from bisect_onnx.failures.reader import Reader
from bisect_onnx.runners.device.runner import DeviceRunner
from bisect_onnx.runners.isolation import Isolation
from bisect_onnx.runners.job import Cancel, File, Job, Limits, Observation

pytestmark = pytest.mark.arm
REMOTE, LIMITS = ("--remote", "board", "--timeout=300"), Limits(300, 1 << 30)
# The kernel, the userland, and the megabytes of memory. The last is how Raspberry Pi OS runs on newer boards.
BOARDS = {"aarch64": ("arm64", "arm64", 256), "armhf": ("armhf", "armhf", 256), "mixed": ("arm64", "armhf", 256)}
BUILDS = {
    "arm64": {"signed": "-O2 -mbranch-protection=standard"},
    "armhf": {"thumb": "-O2 -mthumb", "arm": "-O2 -marm", "tables": "-O2 -mthumb -funwind-tables"},
}
MORE_BUILDS = {
    "arm64": {"signed-leaves": "-O0 -mbranch-protection=pac-ret+leaf+b-key"},
    "armhf": {
        "thumb-pairs": "-O2 -mthumb -mtune=cortex-a72",  # it saves registers two at a time
        "arm-pairs": "-O2 -marm -mtune=cortex-a72",
        "thumb-debug": "-O0 -mthumb",
        "arm-debug": "-O0 -marm",
    },
}
SITES = {
    "large_frame": ("SIGSEGV", ["store", "large_frame", "behave"]),
    "sized_frame": ("SIGSEGV", ["store", "sized_frame", "behave"]),
    "with_doubles": ("SIGABRT", ["give_up", "with_doubles", "behave"]),
    "with_dots": ("SIGABRT", ["give_up", "with_dots", "behave"]),
    "in_library": ("SIGSEGV", ["in_library", "behave", "main"]),
    "bad_pointer": ("SIGSEGV", ["bad_pointer", "behave", "main"]),
    "handled": ("SIGSEGV", ["store", "large_frame", "behave"]),
    "recurse": ("SIGSEGV", ["recurse"]),
}


@pytest.fixture(scope="module", params=["aarch64", "armhf", pytest.param("mixed", marks=pytest.mark.slow_arm)])
def board(request, tmp_path_factory):
    with guest(folder := tmp_path_factory.mktemp("guest"), *BOARDS[request.param]) as board:
        for name, flags in (BUILDS[board.userland] | MORE_BUILDS[board.userland]).items():
            board.put(cross_compiled(board.userland, CRASHER, folder / name, *flags.split()), name)
        board.shell(f"ln -s {next(iter(BUILDS[board.userland]))} crasher")
        home = board.shell("ls -Al")
        yield board
        wait_until(lambda: not board.shell("ls -A /tmp; ps | grep '[c]rasher' || true"))
        assert board.shell("ls -Al") == home


@pytest.fixture(scope="module")
def runner(board, tmp_path_factory):
    with closing(DeviceRunner("board", tmp_path_factory.mktemp("local"), "auto", print)) as runner:
        yield runner


def shell_job(script):
    return Job(("sh", "-c", script), {"model.onnx": File(b"Abs")}, LIMITS, mirror=Path.cwd())


def functions(board, build, crash):
    """The names of the program's own frames. A return address belongs to the call before it."""
    own = [hex(f.offset - (f != crash.frames[0])) for f in crash.frames if f.module == build]
    tool = program(COMPILERS[board.userland].replace("gcc", "addr2line"))
    command = [tool, "-f", "-e", board.folder / f"{build}.symbols", *own]
    return subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout.splitlines()[::2]


@pytest.mark.parametrize(
    "builds", [BUILDS, pytest.param(MORE_BUILDS, marks=pytest.mark.slow_arm)], ids=["usual", "more"]
)
def test_crash_sites_name_the_callers(board, runner, builds):
    if board.userland == "arm64":
        assert "paca" in board.shell("cat /proc/cpuinfo")  # pointer authentication is on
    for build in builds[board.userland]:
        habits = f'for habit in {" ".join(SITES)}; do ./{build} "$ONNX_BISECT_FILES/model.onnx" Abs=$habit; done'
        crashes = runner.run(shell_job(f"ulimit -s 256; {habits}; true"), Cancel()).crashes
        assert len(crashes) == len(SITES), build
        for (habit, (ending, names)), crash in zip(SITES.items(), crashes, strict=True):
            seen = Observation("signal", crash.signal, frames=crash.frames, overflow=crash.overflow)
            signature, found = Reader((), ()).failure(seen).signature, functions(board, build, crash)
            if habit == "recurse":  # the stack may run out in what it calls
                found = list(set(found[1:]))
            assert (signature.ending, found[:3], len(signature.site)) == (ending, names, len(names)), (build, habit)


def test_a_reduction_keeps_its_own_abort(board):
    oracle = "./crasher {model} Sigmoid=with_dots Relu=with_doubles"
    model = save(chain("Sigmoid", "Relu"))
    result = cli_json(model, "--oracle", oracle, *REMOTE, "--strategy=quick", "--sandbox=strict")
    assert (operators(result), result["status"], len(result["signature"]["site"])) == (["Sigmoid"], "minimal", 3)
    assert ["SIGABRT" in str(other) for other in result["others"]] == [True]
    assert result["architecture"] == board.shell("uname -m").strip()


def test_limits_hold_and_nothing_survives(board, runner):
    def run(habit, limits):
        job = shell_job(f'./crasher "$ONNX_BISECT_FILES/model.onnx" Abs=linger Abs={habit}')
        seen = runner.run(replace(job, limits=limits), Cancel())
        assert "crasher" not in board.shell("ps")
        return seen.ending, seen.code

    assert run("nothing", LIMITS) == ("exit", 0)
    assert run("hang", Limits(8, 1 << 30)) == ("timeout", 0)
    assert run("grow", Limits(300, 40 << 20)) == ("memory", 0)


def test_writes_succeed_and_vanish(board, runner):
    """On Linux 5.10 this takes neither mount_setattr nor Landlock nor an overlay, since the user has none of them."""
    board.shell("mkdir -p /var/tmp/cache && echo mine | tee /var/tmp/notes /var/tmp/cache/kernel")
    before = board.shell(listing := "find /var/tmp /dev/shm -type f | xargs md5sum")
    script = """set -e
        for file in new $HOME/new /tmp/new /dev/shm/new /var/tmp/cache/new /var/tmp/cache/kernel; do
            echo changed >$file
        done
        mv /tmp/new /var/tmp/notes; cat /var/tmp/notes /var/tmp/cache/kernel"""
    seen = runner.run(shell_job(script), Cancel())
    assert (seen.code, seen.log, seen.refused, runner.isolation.missing) == (0, "changed\nchanged\n", (), [])
    assert board.shell(listing) == before


def test_the_filter_on_sockets_knows_the_processor(runner, monkeypatch):
    job = shell_job('./crasher "$ONNX_BISECT_FILES/model.onnx" Abs=socket')
    assert "audit" in runner.isolation.features
    assert runner.run(job, Cancel()).code == 0
    monkeypatch.setattr(runner, "isolation", Isolation(frozenset({"net-filter"})))
    assert runner.run(job, Cancel()).code == 1


@pytest.mark.slow_arm
def test_the_kernels_kill_is_a_memory_failure(board, runner):
    seen = runner.run(shell_job('./crasher "$ONNX_BISECT_FILES/model.onnx" Abs=grow'), Cancel())
    assert "(crasher) total-vm" in (board.folder / "console").read_text(errors="replace")  # the kernel's notice
    assert Reader((), ()).failure(seen).signature.kind == "memory"
