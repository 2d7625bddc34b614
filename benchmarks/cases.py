"""Reduce the real failures in cases.toml with the real converters, and print a table.

Usage: python -m benchmarks.cases [CASE ...] [--strategy NAME] [--with torch==2.13.0] [--models DIR] [--keep DIR]
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from . import public_models, rebuilt_reports

HERE = Path(__file__).parent
CASES = tomllib.loads((HERE / "cases.toml").read_text())
CHECK = "import onnx, sys; onnx.checker.check_model(onnx.load(sys.argv[1]), full_check=True)"


def model_path(case, folder):
    path = folder / case["model"]
    if not path.exists():
        if path.name == "host.onnx":
            rebuilt_reports.main(folder, path.parent.name)
        else:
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
    arguments += ["--compare"] if case["ends"] == "mismatch" else []
    return arguments + (["--input-shape", case["input_shape"]] if "input_shape" in case else [])


def measure(name, options, output):
    case = CASES[name]
    shutil.rmtree(output, ignore_errors=True)
    command = [sys.executable, "-m", "bisect_onnx", model_path(case, options.models), "-o", output, "--json"]
    command += [*oracle_arguments(case, options.models, options.extras), "--strategy", options.strategy]
    start = time.monotonic()
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    seconds = time.monotonic() - start
    if done.returncode:
        return f"| {name} | exit {done.returncode} |"
    result = json.loads(done.stdout)
    signature, report = result["signature"], (output / "report.md").read_text()
    as_described = case["ends"] in (signature["ending"], signature["kind"]) and case["says"] in report
    problems = [check for check, passed in result["checks"].items() if not passed]
    problems += ["another failure"] * (not as_described)
    cells = [name, result["original"]["nodes"], case["smallest"], *result["minimal"].values(), result["oracle_calls"]]
    cells += [f"{seconds:.0f}", (output / "repro.zip").stat().st_size, ", ".join([result["status"], *problems])]
    return "| " + " | ".join(map(str, cells)) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--strategy", default="default")
    parser.add_argument("--with", dest="extras", action="append", default=[], help="for rknn's environment")
    parser.add_argument("--models", type=Path, default=HERE / "models")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the results")
    options = parser.parse_args()
    print("| Case | Nodes | Smallest known | Result: nodes | bytes | Oracle calls | Seconds | Zip bytes | Status |")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases or CASES:
            print(measure(name, options, (options.keep or Path(folder)) / name), flush=True)


if __name__ == "__main__":
    main()
