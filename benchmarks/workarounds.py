"""How many real failures `workaround` cures, beside onnxslim and onnxsim. Every cure is judged by hand.

Usage: python -m benchmarks.workarounds [CASE ...] [--published ORACLE ...] [--with REQUIREMENT] [--keep DIR]

Without --published it takes the cases in cases.toml, and with it each published model on each of these oracles.
The simplifiers are taken from PATH. `--keep DIR` keeps the output folders, and judges those that are there already.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

from bisect_onnx.oracles import environments, installed
from bisect_onnx.presets import PRESETS

from . import public_models
from .cases import CASES, HERE, model_path, oracle_arguments

BY_HAND = HERE.parent / "tests/by_hand.py"
SIMPLIFIERS = ("onnxslim", "onnxsim")
HALF_SHARE, HALF_FLOOR, FLOOR, SIDE = 3e-2, 1e-3, 1e-5, 32
# For each preset: the function in by_hand.py, and the error that it may have as a share of the largest output.
JUDGES = {
    "pnnx": ("ncnn", 2e-3),
    "ncnn": ("ncnn", 2e-3),
    "rknn-build": ("rknn", HALF_SHARE),
    "onnxruntime": ("onnxruntime", 1e-4),
}


def samples_for(path):
    """With another seed and distribution than `workaround` has seen."""
    graph, rng, feeds = onnx.load(path, load_external_data=False).graph, np.random.default_rng(7), {}
    constants = {tensor.name for tensor in graph.initializer}
    for value in (value for value in graph.input if value.name not in constants):
        kind = value.type.tensor_type
        shape = [dim.dim_value if dim.dim_value > 0 else SIDE if axis else 1 for axis, dim in enumerate(kind.shape.dim)]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        feeds[value.name] = np.asarray(
            rng.normal(size=shape) if dtype.kind == "f" else rng.integers(0, 2, shape), dtype
        )
    return feeds


def reference(path, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    session = onnxruntime.InferenceSession(path, options)
    halves = [value.name for value in session.get_inputs() if value.type == "tensor(float16)"]
    return session.run(None, feeds | {name: feeds[name].astype(np.float16) for name in halves})


def agree(expected, actual, share):
    def is_close(want, got):
        is_half = share == HALF_SHARE or want.dtype == np.float16
        allowed = HALF_FLOOR + HALF_SHARE * np.abs(want).max() if is_half else FLOOR + share * np.abs(want).max()
        return want.size == got.size and np.abs(want.ravel().astype(float) - got.ravel()).max() <= allowed

    return len(actual) >= len(expected) and all(map(is_close, expected, actual))


def interpreter(oracle):
    name, _, version = oracle.partition("@")
    if name != "pnnx":
        found = environments.existing(PRESETS[name])
        return next(c.python for c in found if version in (c.version, "latest", ""))
    pythons = (found.python for found in environments.existing(PRESETS["ncnn"]))
    return next(python for python in pythons if version in (installed.probe(python, "pnnx")[0].version, "latest"))


def works(original, changed, oracle, command):
    """Whether it equals the original, and the converter, run as its manual says, takes it and gives the same."""
    feeds = samples_for(changed)
    expected = reference(original, feeds)
    if not agree(expected, reference(changed, feeds), 1e-4):
        return False
    if oracle.partition("@")[0] not in JUDGES:
        return not subprocess.run(command.replace("{model}", shlex.quote(str(changed))), shell=True).returncode
    tool, share = JUDGES[oracle.partition("@")[0]]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in (changed, *changed.parent.glob("*.data"), *changed.parent.glob("weights-*.bin")):
            shutil.copy(file, folder)
        for index, data in enumerate(feeds.values()):
            np.save(folder / f"x{index}.npy", data)
        subprocess.run([interpreter(oracle), BY_HAND, tool, folder / changed.name], check=True)
        actual = [np.load(path) for path in sorted(folder.glob("y?.npy"))]
        return (folder / "status").read_text() == "0" and agree(expected, actual, share)


def simplified_works(tool, original, folder, *judge):
    if not shutil.which(tool):
        return "not installed"
    (target := folder / tool / "model.onnx").parent.mkdir(exist_ok=True)
    has_run = not subprocess.run([tool, original, target], capture_output=True).returncode
    return "cured" if has_run and works(original, target, *judge) else "no"


def measure(name, case, options, folder):
    model, output = model_path(case, options.models).absolute(), folder / name
    arguments = oracle_arguments(case, options.models, options.extras)
    if not (output / "workaround.json").exists():
        command = [sys.executable, "-m", "bisect_onnx", "workaround", model, *arguments, "-o", output]
        code = subprocess.run([*command, f"--max-time={options.max_time}"], capture_output=True).returncode
        if code not in (0, 1):
            print(f"| {name} | {'passes' if code == 3 else f'exit {code}'} | | | | | | | |", flush=True)
            return []
    result, judge = json.loads((output / "workaround.json").read_text()), (case["oracle"], arguments[1])
    verdict = result["status"]
    if verdict == "cured" and not works(model, output / "model.onnx", *judge):
        verdict = "FALSE CURE"
    peers = {tool: simplified_works(tool, model, output, *judge) for tool in SIMPLIFIERS}
    rewrites = ", ".join(dict.fromkeys(change["rewrite"] for change in result["changes"]))
    numbers = result["blockers"], rewrites, len(result["caveats"]), result["oracle_calls"], round(result["seconds"])
    print("| " + " | ".join(map(str, (name, verdict, *numbers, *peers.values()))) + " |", flush=True)
    return ["failing", verdict, *(tool for tool, answer in peers.items() if answer == "cured")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE")
    parser.add_argument(
        "--published", nargs="+", default=[], metavar="ORACLE", help=f"a release of: {', '.join(JUDGES)}"
    )
    parser.add_argument("--with", dest="extras", action="append", default=[], help="for rknn's environment")
    parser.add_argument("--models", type=Path, default=HERE / "models")
    parser.add_argument("--max-time", type=float, default=900)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    cases = {
        f"{model} on {oracle}": {"model": model, "oracle": oracle, "ends": ""}
        for model in public_models.BUILDERS
        for oracle in options.published
    } or CASES
    print(f"| Case | Result | Blockers | Rewrites | Caveats | Calls | Seconds | {' | '.join(SIMPLIFIERS)} |")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        totals = Counter(tag for name in options.names or cases for tag in measure(name, cases[name], options, folder))
    peers = ", ".join(f"{tool} {totals[tool]}" for tool in SIMPLIFIERS if shutil.which(tool))
    print(f"Cured {totals['cured']} of {totals['failing']}, with {totals['FALSE CURE']} false cures. {peers}")
    sys.exit(bool(totals["FALSE CURE"]))


if __name__ == "__main__":
    main()
