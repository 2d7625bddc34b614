"""`--remote`, through a real sshd. The device is this machine, with a home and a scratch folder of its own."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from hosts import lingering_child
from models import FIXTURES, chain, op_types, save
from running import cli, cli_json, operators, program, running, stand_in, start, unzip, wait_until
from servers import ssh_server

from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS
from bisect_onnx.runners.device.runner import DeviceRunner
from bisect_onnx.runners.job import Cancel, File, Job, Limits

pytestmark = pytest.mark.slow
REMOTE = ("--remote", "board")
QUICK = (*REMOTE, "--strategy", "quick")
ODD = "a b'c\"$(touch pwned)`x`;*"
PLANT = """
import os, sys
if sys.argv[0].endswith(".py") and b"Sigmoid" in open(sys.argv[1], "rb").read():
    os.abort()
"""


@pytest.fixture(params=["with Python", "with BusyBox alone"])
def device(request, tmp_path, monkeypatch):
    folder = tmp_path / "device"
    home, scratch, programs = (folder / name for name in ("home", "tmp $x 'y'", "bin"))
    for path in (home, scratch, programs):
        path.mkdir(parents=True)
    path = f"{programs}:/usr/bin:/bin"
    if not (has_python := request.param == "with Python"):
        subprocess.run([program("busybox"), "--install", "-s", programs], check=True)
        path = programs
    with ssh_server(folder, monkeypatch, {"HOME": home, "TMPDIR": scratch, "PATH": path}) as server:
        sessions = psutil.Process(server.pid).children
        log = folder / "log"
        yield SimpleNamespace(home=home, bin=programs, server=server, sessions=sessions, log=log, has_python=has_python)
        wait_until(lambda: not os.listdir(scratch))
        wait_until(
            lambda: (
                not [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("HOME") == str(home)]
            )
        )
    assert not list(tmp_path.rglob("pwned"))


def on_device(device, body="if has('Sigmoid'): segfault()", name="convert.py"):
    oracle = stand_in(body, name)
    shutil.move(name, device.home / name)
    return oracle


def drop_connection(device):
    for session in device.sessions():
        for process in [*(p for p in session.children() if p.name().startswith("sshd")), session]:
            process.kill()


def test_odd_names_stay_text_and_one_connection_serves_all(device):
    marker = uuid.uuid4().hex
    body = f"{lingering_child(marker)}\nopen('output', 'x')\nif has('Sigmoid', 'Abs'): segfault()"
    oracle = on_device(device, body, f"{ODD}.py")
    result = cli_json(save(name=f"{ODD}.onnx"), "--oracle", oracle, *QUICK, "-o", "out")
    assert (operators(result), result["signature"]["ending"]) == (["Sigmoid", "Abs"], "SIGSEGV")
    assert bool(result["signature"]["site"]) == result["sandbox"]["no network"] == device.has_python
    assert "Sandbox on the device" in Path("out/report.md").read_text()
    assert device.log.read_text().count("Accepted publickey") == 1
    assert os.listdir(device.home) == [f"{ODD}.py"]
    assert not running(marker)


@pytest.mark.parametrize(
    ("behaviour", "limit", "kind"),
    [
        ("time.sleep(600)", "--timeout=2", "timeout"),
        ("block = b'x' * (300 << 20); time.sleep(600)", "--memory-limit=100M", "memory"),
        ("sys.exit(255)", "--seed=0", "error"),  # as ssh itself exits
    ],
)
def test_endings(device, behaviour, limit, kind):
    seen = cli_json("check", save(), "--oracle", on_device(device, behaviour), *REMOTE, limit, exits=1)
    assert seen["signature"]["kind"] == kind


def test_the_report_has_a_backtrace_where_the_device_has_gdb(device):
    (device.bin / "gdb").symlink_to(program("gdb"))
    cli(save(chain("Sigmoid")), "--oracle", on_device(device), *REMOTE)
    assert "in ffi_call" in Path("model.repro/report.md").read_text()


def test_a_refused_connection_is_not_taken_for_the_bug(device):
    with socket.create_server(("127.0.0.1", 0)) as server:
        body = f"import socket\nif has('Sigmoid') and socket.socket().connect_ex({server.getsockname()}): segfault()"
        done = cli(save(), "--oracle", on_device(device, body), *QUICK, exits=4 if device.has_python else 3)
    assert ("It refused a network connection" in done.stderr) == device.has_python


@pytest.mark.parametrize("device", ["with BusyBox alone"], indirect=True)
def test_a_device_without_python_is_told_what_it_lacks(device):
    check = ("check", save(), *REMOTE, "--oracle")
    assert "Put Python 3.8" in cli(*check, "true {model}", "--sandbox=strict", exits=125).stderr
    assert "python3 is not a program on board" in cli(*check, "onnxruntime", exits=125).stderr


@pytest.mark.parametrize("device", ["with Python"], indirect=True)
def test_a_preset_runs_its_driver_in_the_devices_python(device):
    (device.home / "my env").symlink_to(sys.prefix)
    (device.home / "lib").mkdir()
    (device.bin / "python3").write_text('#!/bin/sh\nexec /usr/bin/python3 -S "$@"\n')  # it has no packages
    (device.bin / "python3").chmod(0o755)
    preset, python = ("--oracle", "onnxruntime", *REMOTE), ("--oracle-python", "~/my env")
    assert "does not have onnxruntime" in cli("check", save(), *preset, exits=125).stderr
    assert "Nothing is installed" in cli("check", save(), *REMOTE, "--oracle=onnxruntime@latest", exits=2).stderr
    cli("check", save(), *preset, *python, "--compare")
    # A failure that only the device has.
    (device.home / "lib/sitecustomize.py").write_text(PLANT)
    (device.bin / "own").write_text(f'#!/bin/sh\nPYTHONPATH=~/lib exec {shlex.quote(sys.executable)} "$@"\n')
    (device.bin / "own").chmod(0o755)
    result = cli_json(save(chain("Relu", "Sigmoid")), *preset, "--oracle-python=own", "--strategy=quick")
    assert (operators(result), result["signature"]["ending"]) == (["Sigmoid"], "SIGABRT")
    assert "run_onnxruntime.py" in os.listdir(unzip())


def test_outputs_come_back(device):
    oracle = "cp {inputs}/input_0.npy {outputs}/output_0.npy # {model}"
    cli("check", save(chain("Identity")), "--oracle", oracle, "--compare", *REMOTE)
    cli("check", save(chain("Neg")), "--oracle", oracle, "--compare", *REMOTE, exits=1)


def test_a_jobs_files_keep_their_names(device, tmp_path):
    Path("mine").write_text("weights")
    files = {f"{ODD}/{'é' * 90}.onnx": File(b"model "), "data/a b": File(Path("mine").absolute(), borrowed=True)}
    job = Job(("cat", *files), files, Limits(60, 1 << 30))
    with closing(DeviceRunner("board", tmp_path, "network", print)) as runner:
        assert runner.run(job, Cancel()).log == "model weights"
        assert not runner.isolation.blocks_network
    assert Path("mine").read_text() == "weights"


def test_a_device_that_stays_away_stops_the_run_with_the_best_result(device):
    marker = uuid.uuid4().hex
    body = f"if has('Sigmoid') and not has('Neg'): {lingering_child(marker)}.wait()\nif has('Sigmoid'): segfault()"
    with start(save(), "--oracle", on_device(device, body), *QUICK, "--jobs=1", "--timeout=600") as process:
        wait_until(lambda: running(marker))
        drop_connection(device)
        device.server.kill()
        said = process.communicate()[0].decode()
    assert (process.returncode, "was lost 5 times" in said) == (4, True)
    assert {"Neg", "Sigmoid"} <= set(op_types("model.repro/minimal.onnx"))
    result = json.loads(Path("model.repro/result.json").read_text())
    assert (result["status"], result["others"]) == ("stopped", [])
    assert "ssh board true" in cli("model.onnx", "--oracle", "true {model}", *REMOTE, exits=4).stderr


def test_nothing_is_left_when_onnx_bisect_is_killed(device):
    marker = uuid.uuid4().hex
    with start(save(), "--oracle", on_device(device, f"{lingering_child(marker)}.wait()"), *REMOTE) as process:
        wait_until(lambda: running(marker))
        process.kill()
    wait_until(lambda: not running(marker))


@pytest.mark.converter
def test_a_pnnx_segfault_reduces_as_it_does_here_although_the_connection_drops(device):
    model = FIXTURES / "pnnx_segfault.onnx"
    here = cli_json(model, "--oracle", "pnnx@20261020", "-o", "here")
    environment = environments.find(PRESETS["pnnx"], "20261020", ()).python.parent.parent
    binary = shlex.quote(str(next(environment.glob("lib/*/site-packages/pnnx/pnnx"))))
    (device.bin / "pnnx").write_text(f'#!/bin/sh\nexec {binary} "$@"\n')
    (device.bin / "pnnx").chmod(0o755)
    with start(model, "--oracle", "pnnx", *REMOTE, "-o", "there") as process:
        result = Path("there/result.json")
        wait_until(lambda: result.exists() and json.loads(result.read_text())["oracle_calls"] > 2)
        drop_connection(device)
        said = process.communicate()[0].decode()
    there = json.loads(result.read_text())
    assert "was lost. Trying again" in said
    assert (there["status"], there["nodes"]) == ("minimal", here["nodes"])
    assert there["signature"]["site"] == (here["signature"]["site"] if device.has_python else [])
