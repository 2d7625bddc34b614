"""The real failures in this folder's three lists of cases: their models, and their oracles."""

import fcntl
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

from . import more_reports, public_models, zoo

HERE = Path(__file__).parent
CASES = tomllib.loads((HERE / "cases.toml").read_text())
MORE_CASES = tomllib.loads((HERE / "more_cases.toml").read_text())
DEVICE_CASES = tomllib.loads((HERE / "device_cases.toml").read_text())
ALL_CASES = CASES | MORE_CASES | DEVICE_CASES
CHECK = "{bin}/python -c 'import onnx, sys; onnx.checker.check_model(onnx.load(sys.argv[1]), full_check=True)' {model}"


def model_path(case, folder):
    path = folder / case["model"]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:  # tests run side by side, and must not see half a model
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists() and path.name == "host.onnx":
            more_reports.main(folder, path.parent.name)
        elif not path.exists() and case["model"].startswith("zoo/"):
            export = [environment(zoo.EXPORTER, folder) / "python", "-m", "benchmarks.zoo.export"]
            subprocess.run([*export, folder.absolute() / "zoo", path.parent.name], cwd=HERE.parent, check=True)
        elif not path.exists():
            public_models.main(folder, path.name)
    return path


def environment(case, folder):
    """The `bin` folder of a tool that has no preset. It is installed on first use."""
    tool, _, version = case["oracle"].partition("@")
    place = folder.absolute() / f"{tool.removesuffix('-check')}-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with place.with_name(f"{place.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (place / "whole").exists():
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", place], check=True)
            pip = [sys.executable, "-m", "pip", "--python", place / "bin/python"]
            subprocess.run([*pip, "install", "-qq", *case.get("needs", [f"onnx=={version}"])], check=True)
            (place / "whole").touch()
    return place / "bin"


def oracle_arguments(case, folder, extras):
    """The oracle is the second. `extras` are for rknn's environment."""
    tool = case["oracle"].partition("@")[0]
    if command := CHECK if tool == "onnx-check" else case.get("command"):
        for key, path in {"{bin}": environment(case, folder), "{here}": HERE.absolute()}.items():
            command = command.replace(key, shlex.quote(str(path)))
        arguments = ["--oracle", command]
    else:
        arguments = ["--oracle", case["oracle"]]
        arguments += [f"--with={extra}" for extra in (extras if tool == "rknn-build" else case.get("needs", ()))]
    arguments += [word for option in case.get("options", ()) for word in ("-O", option)]
    arguments += [f"--expect={case['expect']}"] if "expect" in case else []
    arguments += [f"--inputs={folder.absolute() / case['inputs']}"] if "inputs" in case else []
    return arguments + (["--compare"] if case["ends"] == "mismatch" else [])
