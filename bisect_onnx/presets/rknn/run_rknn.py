"""Convert a model with rknn-toolkit2: config, load_onnx, build, export_rknn.

Usage: python run_rknn.py MODEL [OPTIONS_AS_JSON]

Sample inputs, for dynamic shapes, calibration and the simulator, are read from inputs/input_<position>.npy, and further
ones for calibration from inputs/sample_<number>_input_<position>.npy. They are what the model itself takes.
"""

from __future__ import annotations

import glob
import json
import os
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


def fit_outputs(wanted: list[str], graph: Any) -> list[str] | None:
    """In a part of the model: those that are left, and the outputs that do not follow from them."""
    left = [name for name in wanted if any(name in node.output for node in graph.node)]
    after = set(left)
    for node in graph.node:
        after.update(node.output if after.intersection(node.input) else ())
    return left if left == wanted else left + [v.name for v in graph.output if v.name not in after] if left else None


def raw(path: str, position: int, config: dict[str, Any]) -> Any:
    """rknn applies the mean and the deviation itself."""
    data = np.load(path)
    if data.ndim > 1 and data.dtype.kind == "f":
        shape = (-1,) + (1,) * (data.ndim - 2)
        for key, undo in (("std_values", np.multiply), ("mean_values", np.add)):
            if isinstance(config.get(key), list) and config[key]:
                data = undo(data, np.array(config[key][position], data.dtype).reshape(shape))
    return data


def write_dataset(count: int, config: dict[str, Any]) -> None:
    if os.path.exists("inputs/dataset.txt"):  # the user's own files. A link's name has no space in it
        with open("inputs/dataset.txt", errors="surrogateescape") as listed:
            samples = [line.split("\t") for line in listed.read().split("\n")]
    else:
        more = range(1, len(glob.glob("inputs/sample_*_input_0.npy")) + 1)
        samples = [[f"inputs/{p}input_{i}.npy" for i in range(count)] for p in ["", *(f"sample_{n}_" for n in more)]]
    with open("dataset.txt", "w") as dataset:
        for number, sample in enumerate(samples):
            names = [f"calibration_{number}_{i}{os.path.splitext(path)[1]}" for i, path in enumerate(sample)]
            for position, path in enumerate(sample):
                if os.path.isabs(path):
                    os.symlink(path, names[position])
                else:
                    np.save(names[position], raw(path, position, config))
            dataset.write(" ".join(names) + "\n")


def succeed(step: str, status: int) -> None:
    if status != 0:
        sys.exit(f"error: {step} returned {status}")


def main(model: str, options: str = "{}") -> None:
    config = json.loads(options)
    quantize, simulate = config.pop("quantize", False), config.pop("simulate", False)
    starts, sizes, ends = (config.pop(key, []) for key in ("inputs", "input_size_list", "outputs"))
    graph = onnx.load(model, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    samples = [f"inputs/input_{index}.npy" for index in range(len(inputs))]
    shapes = [[dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in inputs]
    crop: dict[str, Any] = {}
    inner = {name for node in graph.node for name in node.output}
    if inner.intersection(starts) and inner.union(value.name for value in inputs).issuperset(starts):
        crop, shapes = {"inputs": starts, "input_size_list": sizes}, sizes
    elif any(size <= 0 for shape in shapes for size in shape):
        shapes = [list(np.load(path, mmap_mode="r").shape) for path in samples]
        crop = {"inputs": [value.name for value in inputs], "input_size_list": shapes}
    fit_to_inputs(config, shapes)
    if quantize:
        write_dataset(len(inputs), config)

    rknn = RKNN()
    succeed("config", rknn.config(**config) or 0)
    succeed("load_onnx", rknn.load_onnx(model=model, outputs=fit_outputs(ends, graph) or None, **crop))
    succeed("build", rknn.build(do_quantization=quantize, dataset="dataset.txt" if quantize else None))
    succeed("export_rknn", rknn.export_rknn("model.rknn"))
    if simulate:
        succeed("init_runtime", rknn.init_runtime())
        feeds = [raw(path, position, config) for position, path in enumerate(samples)]
        os.makedirs("outputs", exist_ok=True)
        for index, output in enumerate(rknn.inference(inputs=feeds, data_format=["nchw"] * len(feeds))):
            np.save(f"outputs/output_{index}.npy", output)


if __name__ == "__main__":
    main(*sys.argv[1:])
