"""The real failures in cases.toml: their models, and their oracles."""

import fcntl
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

from . import public_models, rebuilt_reports

HERE = Path(__file__).parent
CASES = tomllib.loads((HERE / "cases.toml").read_text())
CHECK = "import onnx, sys; onnx.checker.check_model(onnx.load(sys.argv[1]), full_check=True)"


def model_path(case, folder):
    path = folder / case["model"]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:  # tests run side by side, and must not see half a model
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists() and path.name == "host.onnx":
            rebuilt_reports.main(folder, path.parent.name)
        elif not path.exists():
            public_models.main(folder, path.name)
    return path


def oracle_arguments(case, folder, extras):
    tool, _, version = case["oracle"].partition("@")
    if tool == "onnx-check":
        environment = folder.absolute() / f"onnx-{version}"
        if not environment.exists():
            subprocess.run([sys.executable, "-m", "venv", environment], check=True)
            subprocess.run([environment / "bin/pip", "install", "-qq", f"onnx=={version}"], check=True)
        return ["--oracle", shlex.join([str(environment / "bin/python"), "-c", CHECK]) + " {model}"]
    arguments = ["--oracle", case["oracle"]]
    arguments += [f"--with={extra}" for extra in extras if tool == "rknn-build"]
    return arguments + (["--compare"] if case["ends"] == "mismatch" else [])
