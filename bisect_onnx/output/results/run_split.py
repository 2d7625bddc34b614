"""Run a model that onnx-bisect has split into stages. It needs numpy and onnxruntime.

    python run.py                            run sample.npz, and compare with the original's results
    python run.py INPUTS.npz [OUTPUTS.npz]   run your own arrays, which have the names of the model's inputs

From Python, call run({"name": array, ...}). To use your device, change run_on_device.
"""

from __future__ import annotations

import functools
import json
import os
import sys
import zipfile
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

HERE = Path(__file__).resolve().parent
FLOAT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def run_on_device(stage: dict[str, Any], inputs: dict[str, Any]) -> list[Any]:
    """Return an array for each of stage["outputs"], in that order, with the shape that the stage's model declares.

    stage["model"] is the ONNX file that you have converted. `inputs` is in the order of stage["inputs"].
    """
    # ======== CALL YOUR DEVICE HERE, in place of the next line. ========
    return run_on_host(stage, inputs)


def run_on_host(stage: dict[str, Any], inputs: dict[str, Any]) -> list[Any]:
    session = open_session(stage["model"])
    # A device may give another precision than the next stage takes.
    types = {value.name: FLOAT_TYPES.get(value.type) for value in session.get_inputs()}
    feeds = {name: np.asarray(value, types[name]) if types[name] else value for name, value in inputs.items()}
    return list(session.run(stage["outputs"], feeds))


@functools.lru_cache(maxsize=None)
def open_session(model: str) -> Any:
    options = onnxruntime.SessionOptions()
    # The stages were checked without onnxruntime's optimizations. Remove this line for more speed.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(str(HERE / model), options, providers=["CPUExecutionProvider"])


@functools.lru_cache(maxsize=None)
def chain() -> Any:
    """The names of the whole model's inputs and outputs, and its stages."""
    return json.loads((HERE / "stages.json").read_bytes())


def run(inputs: dict[str, Any]) -> dict[str, Any]:
    """The whole model's outputs, by name."""
    tensors = dict(inputs)
    for stage in chain()["stages"]:
        call = run_on_device if stage["on"] == "device" else run_on_host
        results = call(stage, {name: tensors[name] for name in stage["inputs"]})
        tensors.update({name: results[position] for position, name in enumerate(stage["outputs"])})
    return {name: tensors[name] for name in chain()["outputs"]}


def run_sample() -> None:
    """sample.npz has the inputs, and then the original's outputs."""
    with np.load(HERE / "sample.npz") as file:
        arrays = iter([file[key] for key in file.files])
    for name, value in run({name: next(arrays) for name in chain()["inputs"]}).items():
        expected = next(arrays)
        if value.shape != expected.shape:
            print(f"{name!r} has the shape {value.shape}, and the original's has {expected.shape}")
        else:
            error = np.abs(value.astype(float) - expected).max(initial=0)
            print(f"{name!r} {value.shape} differs from the original's by at most {error:.2g}")


def run_file(source: str, target: str = "") -> None:
    with np.load(source) as file:
        inputs = dict(file)
    missing = [name for name in chain()["inputs"] if name not in inputs]
    if missing:
        sys.exit(f"{source} lacks the inputs {missing}. Save them with: numpy.savez(file, **{{name: array}})")
    outputs = run(inputs)
    for name, value in outputs.items():
        print(f"{name!r}: {value.dtype} {value.shape}")
    if target:
        with zipfile.ZipFile(target, "w") as archive:  # numpy.savez refuses some names, such as "file"
            for name, value in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, value)


if __name__ == "__main__":
    arguments = sys.argv[1:]
    if len(arguments) > 2 or not all(argument.endswith(".npz") for argument in arguments):
        sys.exit(__doc__)
    try:
        run_file(*arguments) if arguments else run_sample()
    except OSError as problem:
        sys.exit(f"{problem}\n\n{__doc__}")
