"""What works by hand works in the sandbox, and the user's files stay as they are."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from hosts import BARE, without
from job_runner import observe
from models import ROOT
from running import contents, need

from bisect_onnx.runners.job import Cancel, File, Job
from bisect_onnx.runners.local.function import FunctionRunner

pytestmark = pytest.mark.slow
PYTHON = f"{shlex.quote(sys.executable)} -S -c"
RENAME = f"{PYTHON} 'import os, sys; os.rename(*sys.argv[1:])'"  # unlike mv, it does not copy where it cannot rename
HABITS = {
    "overwrite": "echo new > out.bin; echo new >> build/log.txt; grep -q mine build/log.txt",
    "start afresh": "rm -r build; mkdir build; echo new > build/log.txt; test ! -e build/deep",
    "rename a folder": f"{RENAME} build old; test -s old/deep/kernel.bin",
    "rename into a folder": f"echo new > part; {RENAME} part build/deep/kernel.bin",
    "rename out of TMPDIR": f'echo new > "$TMPDIR/part"; {RENAME} "$TMPDIR/part" out.bin',
    "work in a folder": "cd build/deep; echo new > kernel.bin; chmod +x ../log.txt; ln -s kernel.bin link",
    "a hidden cache": "echo new > .cache/kernel.bin; echo new > .cache/other.bin",
}
ALL_HABITS = "\n".join(f"( {HABITS[name]} )" for name in HABITS if name not in ("start afresh", "rename a folder"))
ALL_HABITS += f"\n{HABITS['rename a folder']}; rm -r old"


@pytest.fixture(autouse=True)
def folder():
    for name in ("out.bin", "net.onnx", "build/log.txt", "build/deep/kernel.bin", ".cache/kernel.bin"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("mine")


def on_host(denied, script, launcher=(), **options):
    """The observation, after checking that the run changed nothing."""
    before, request = contents(), json.dumps({"script": script, **options})
    command = [*launcher, *without(denied), sys.executable, ROOT / "tests/support/job_runner.py", request]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert contents() == before
    assert not os.listdir(os.environ["TMPDIR"])
    return json.loads(done.stdout)


def assert_passes(seen):
    assert (seen["ending"], seen["code"], seen["refused"]) == ("exit", 0, []), seen["log"]


@pytest.mark.parametrize(
    ("denied", "sandbox"), [("nothing", "auto"), ("root", "auto"), ("root,namespaces", "auto"), ("nothing", "off")]
)
def test_a_commands_habits(denied, sandbox):
    assert_passes(on_host(denied, ALL_HABITS, sandbox=sandbox))
    assert_passes(on_host(denied, HABITS["start afresh"], sandbox=sandbox))


@pytest.mark.parametrize("kernel", ["4.19", "5.10"])
def test_without_overlays_new_files_succeed_and_vanish(kernel, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (home / "link").symlink_to(Path("out.bin").absolute())
    monkeypatch.setenv("HOME", str(home))
    new = f"/tmp/{uuid.uuid4().hex}"
    script = f"{ALL_HABITS if kernel == '5.10' else ''}\nmkdir ~/cache; echo new | tee out.bin ~/cache/a {new}"
    assert_passes(on_host(f"root,{kernel}", f"{script}; grep -q mine ~/link"))
    assert (os.listdir(home), os.path.exists(new)) == (["link"], False)


@pytest.mark.parametrize("habit", ["echo new >", "echo new > ~/part; mv ~/part", "rm"])
def test_without_overlays_a_file_that_was_there_is_copied_for_the_next_try(habit, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (home / "notes").write_text("mine")
    monkeypatch.setenv("HOME", str(home))
    script = f'{habit} ~/notes; test "$(cat ~/notes)" != mine'
    assert_passes(on_host("root,5.10", script))
    assert on_host("root,4.19", script)["code"] == 1  # no tracer sees the refusal there
    assert [(path.name, path.read_text()) for path in home.iterdir()] == [("notes", "mine")]


@pytest.mark.parametrize("habit", HABITS)
def test_a_folder_of_a_group_that_the_namespace_cannot_name(habit):
    need(os.getuid() == 0, "root, to give files to another group")
    subprocess.run("chgrp -R 2000 . && chmod -R g+ws .", shell=True, check=True)
    assert_passes(on_host("root", HABITS[habit], in_place_of="net.onnx"))


def test_a_script_that_meets_one_refusal_after_another():
    need(os.getuid() == 0, "root, to give files to another group")
    for number in range(20):
        Path(f"build/deep/{number}.bin").write_text("mine")
    subprocess.run("chgrp -R 2000 .", shell=True, check=True)
    assert_passes(on_host("root", "for file in build/deep/*; do rm $file; done"))


@pytest.mark.parametrize(("denied", "sandbox"), [("root,namespaces", "auto"), ("nothing", "off")])
def test_an_output_that_is_too_large_to_copy_for_each_run(denied, sandbox):
    os.truncate("out.bin", 20 << 20)
    script = "test -L out.bin; echo new >> out.bin; test $(wc -c < out.bin) -gt 20000000"
    assert_passes(on_host(denied, script, sandbox=sandbox))


@pytest.mark.parametrize(("denied", "sandbox"), [("root,namespaces", "auto"), ("nothing", "off")])
def test_clearing_a_folder_that_is_only_linked_to(denied, sandbox):
    Path("build").rename(".cache/build")
    assert_passes(
        on_host(
            denied,
            "rm -r .cache/build/deep; test ! -e .cache/build/deep; test -s .cache/build/log.txt",
            sandbox=sandbox,
        )
    )


def test_a_host_that_allows_nothing_still_keeps_small_outputs():
    assert_passes(on_host(BARE, HABITS["overwrite"]))


def after_mounting(commands, afterwards="true"):
    """A launcher that has mounts of its own."""
    unshare = ["unshare", "--mount", *([] if os.getuid() == 0 else ["--map-root-user"])]
    return *unshare, "sh", "-ec", f'{commands}; "$@"; {afterwards}', "sh"


@pytest.mark.parametrize("denied", ["nothing", "root"])
def test_a_write_on_another_disk(denied):
    launcher = after_mounting("mkdir ../disk; mount -t tmpfs none ../disk", "test ! -e ../disk/cache")
    assert_passes(on_host(denied, "mkdir ../disk/cache; echo new > $(mktemp -p ../disk/cache)", launcher))


def test_a_folder_with_a_mount_in_it():
    launcher = after_mounting("mount -t tmpfs none .cache; echo mine > .cache/x", "grep -q mine .cache/x")
    script = f"grep new net.onnx; grep new {Path.cwd()}/net.onnx; mv out.bin net.onnx"
    script += "; grep mine .cache/x; echo new > .cache/x"
    assert_passes(on_host("nothing", script, launcher, in_place_of="net.onnx"))


def test_a_scratch_disk_that_cannot_hold_an_overlay():
    layers = (
        'mkdir ../a ../b; mount -t overlay -o lowerdir=../a:../b,upperdir=../up/per,workdir=../up/work none "$TMPDIR"'
    )
    launcher = after_mounting(f"mkdir ../up; mount -t tmpfs none ../up; mkdir ../up/per ../up/work; {layers}")
    assert_passes(on_host("nothing", f"test $PWD = {Path.cwd()}; {HABITS['overwrite']}", launcher))


@pytest.mark.parametrize("denied", ["nothing", "root,namespaces"])
def test_a_script_finds_what_is_beside_it_and_above_it(denied):
    Path("../tools").mkdir()
    Path("../tools/beside").touch()
    Path("../tools/linked.sh").write_text('test -e "$(dirname "$(readlink -f "$0")")/beside"')
    Path("linked.sh").symlink_to("../tools/linked.sh")
    Path("own.sh").write_text('test -e "$(dirname "$(readlink -f "$0")")/../tools/beside"')
    assert_passes(on_host(denied, "sh linked.sh; sh own.sh"))


def test_a_refusal_is_named_only_if_the_user_would_not_meet_it(tmp_path):
    (tmp_path / "locked").mkdir(0o500)
    seen = on_host("root,namespaces", f"! touch {tmp_path}/locked/x; touch {tmp_path}/x")
    assert seen["refused"] == [f"a write in {tmp_path}"]


def test_writes_have_the_room_of_the_disk():
    without("nothing")
    room = os.statvfs(os.environ["TMPDIR"])
    assert observe("stat -f -c %b build").log.strip() == str(room.f_blocks)
    assert observe("fallocate -l 1100M build/engine.bin").code == 0


@pytest.mark.parametrize("denied", ["nothing", "root", "root,namespaces", BARE])
def test_a_script_replaces_its_model_and_finds_its_data(denied):
    files = {"a b.onnx": "model", "a b.onnx.data": "data", "it's/w.bin": "more", "inputs/input_0.pb": "sample"}
    script = f"""cat net.onnx net.onnx.data 'a b.onnx.data' "it's/w.bin"; test ! -e inputs
        for name in net.onnx net.onnx.data; do echo -n ' new' > part; {RENAME} part $name; cat $name; done"""
    seen = on_host(denied, script, in_place_of="net.onnx", files=files, model="a b.onnx")
    assert (seen["code"], seen["log"]) == (0, "modeldatadatamore new new")


@pytest.mark.parametrize("denied", ["nothing", "root,namespaces"])
def test_only_the_users_own_files_count_as_read(denied):
    script = "cat net.onnx build/log.txt; echo new > part; mv part made; cat made"
    read = on_host(denied, script, in_place_of="net.onnx", audit=True)["read"]
    assert [path for path in read if path.startswith(str(Path.cwd().parent))] == [os.path.abspath("build/log.txt")]


def test_a_crash_in_a_copied_program_names_the_real_one():
    shutil.copy(shutil.which("bash"), "converter")
    seen = on_host("root,namespaces", "./converter -c 'kill -SEGV $$' || true")
    assert os.path.abspath("converter") in {frame["path"] for frame in seen["crashes"][0]["frames"]}


def test_a_borrowed_file_is_neither_moved_nor_changed():
    before, files = contents(), {'in "here"/net.onnx': File(Path("net.onnx").absolute(), borrowed=True)}
    script = 'test -e net.onnx; cd "$ONNX_BISECT_FILES"/in\\ *; stat -c %h%F *; cat *; echo new > net.onnx'
    assert observe(script, "off", files=files).log == "1regular file\nmine"
    assert contents() == before


def test_a_function_is_called_on_the_jobs_model(tmp_path):
    job, seen = Job((), {"in/a b.onnx": File(b"model")}, model="in/a b.onnx"), []
    FunctionRunner(tmp_path, lambda path: seen.append((path.name, path.read_text()))).run(job, Cancel())
    assert seen == [("a b.onnx", "model")]


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x"])
def test_a_jobs_files_stay_in_its_folder(name):
    with pytest.raises(ValueError, match="leads out"):
        Job((), {name: File(b"")})


@pytest.mark.parametrize("denied", ["nothing", "root", "root,namespaces"])
def test_a_licence_server_is_reached_while_the_rest_stays(denied, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}; echo new > {tmp_path}/work/out.bin || true"
        assert on_host(denied, script)["code"] == 1
        seen = on_host(denied, script, sandbox="network")
    assert (seen["code"], "a network connection" in seen["refused"]) == (0, False)


def test_a_licence_daemons_socket_is_reached_through_the_overlay(tmp_path):
    without("nothing")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := str(tmp_path / "s"))
        server.listen()
        script = f"{PYTHON} 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])' {path}"
        assert observe(script, "network").code == 0
