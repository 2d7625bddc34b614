"""Run the command line as a user does, with stand-ins for converters."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import textwrap
import time
import zipfile
from pathlib import Path

import psutil
import pytest

PROGRAM = (sys.executable, "-m", "bisect_onnx")
PATIENCE = 120  # seconds after which a test gives up waiting. No test asserts a speed
# It looks at the model's bytes, since importing onnx would take ten times as long as all the rest.
PRELUDE = """
import ctypes, os, subprocess, sys, time
data = open(sys.argv[1], "rb").read()
def has(*operators): return all(b'"' + bytes([len(name)]) + name.encode() in data for name in operators)
def segfault(): ctypes.string_at(0)
def segfault_elsewhere(): ctypes.memset(0, 0, 1)
"""


def stand_in(body="if has('Sigmoid'): segfault()", name="convert.py"):
    """Write a converter, and return the oracle that runs it."""
    Path(name).write_text(PRELUDE + textwrap.dedent(body))
    return f"{shlex.join([sys.executable, '-S', name])} {{model}}"


def cli(*arguments, exits=0, launcher=(), **options):
    command = [*launcher, *PROGRAM, *map(str, arguments)]
    options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False, **options)
    assert done.returncode == exits, done.stdout + done.stderr
    assert "bisect_onnx/" not in done.stderr  # no traceback of ours
    assert "Please report this bug" not in done.stderr
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def start(*arguments, launcher=()):
    command = [*launcher, *PROGRAM, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def running(marker):
    """The live processes that have this argument."""
    found = psutil.process_iter(["cmdline", "status"])
    return [p for p in found if marker in (p.info["cmdline"] or ()) and p.info["status"] != psutil.STATUS_ZOMBIE]


def operators(result):
    return [node["op_type"] for node in result["nodes"]]


def unzip(folder="model.repro", target="unpacked"):
    with zipfile.ZipFile(Path(folder, "repro.zip")) as archive:
        archive.extractall(target)
    return Path(target).absolute()


def run_repro(folder, *arguments, python=None):
    environment = {**os.environ, "PYTHON": str(python or sys.executable)}
    command = ["bash", str(folder / "repro.sh"), *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)


def need(found, what):
    """What a test needs from the machine. CI must have it all."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return found


def program(*names):
    return need(next(filter(None, map(shutil.which, names)), None), names[0])


def contents(folder="."):
    """Every entry below a folder, with the bytes and the time of each file."""
    paths = sorted(Path(folder).rglob("*"))
    return {str(path): path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def on_path(monkeypatch, name, body):
    """Install a stand-in for a program. It sees `sys.argv`, and nothing of the prelude."""
    path = Path("../bin", name).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!{sys.executable} -S\nimport ctypes, os, sys\n{textwrap.dedent(body)}")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{path.parent}{os.pathsep}{os.environ['PATH']}")
    return path
