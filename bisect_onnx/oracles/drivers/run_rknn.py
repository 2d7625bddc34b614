"""Convert a model with rknn-toolkit2: config, load_onnx, build, export_rknn.

Usage: python run_rknn.py MODEL [OPTIONS_AS_JSON]

Sample inputs, for dynamic shapes and for calibration, are read from inputs/input_<position>.npy.
"""

from __future__ import annotations

import json
import sys
import traceback
from typing import Any

try:
    import numpy as np
    import onnx
    from rknn.api import RKNN
except ImportError:
    traceback.print_exc()
    sys.exit(127)


def fit_to_inputs(config: dict[str, Any], shapes: list[list[int]]) -> None:
    """These settings have one entry for each input and channel, and a part of a model has other inputs."""
    for key in ("mean_values", "std_values"):
        if isinstance(config.get(key), list) and config[key]:
            given = config[key] if isinstance(config[key][0], list) else [config[key]]
            channels = [shape[1] if len(shape) > 1 else 1 for shape in shapes]
            config[key] = [np.resize(given[i % len(given)], count).tolist() for i, count in enumerate(channels)]


def succeed(step: str, status: int) -> None:
    if status != 0:
        sys.exit(f"error: {step} returned {status}")


def main(model: str, options: str = "{}") -> None:
    config = json.loads(options)
    quantize = config.pop("quantize", False)
    graph = onnx.load(model, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    samples = [f"inputs/input_{index}.npy" for index in range(len(inputs))]
    shapes = [[dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in inputs]
    sizes: dict[str, Any] = {}
    if any(size <= 0 for shape in shapes for size in shape):
        shapes = [list(np.load(path, mmap_mode="r").shape) for path in samples]
        sizes = {"inputs": [value.name for value in inputs], "input_size_list": shapes}
    fit_to_inputs(config, shapes)
    if quantize:
        with open("dataset.txt", "w") as dataset:
            dataset.write(" ".join(samples) + "\n")

    rknn = RKNN()
    succeed("config", rknn.config(**config) or 0)
    succeed("load_onnx", rknn.load_onnx(model=model, **sizes))
    succeed("build", rknn.build(do_quantization=quantize, dataset="dataset.txt" if quantize else None))
    succeed("export_rknn", rknn.export_rknn("model.rknn"))


if __name__ == "__main__":
    main(*sys.argv[1:])
