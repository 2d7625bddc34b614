"""Reduce large models, and measure the memory of the whole process tree and the disk space that a run takes.

Usage: python -m benchmarks.large [MODEL ...] [-- FLAG ...]
"""

import argparse
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from .footprint import watch

# It needs two nodes that are far apart, so that many candidates are large. It takes next to no memory itself.
CONVERTER = "! (grep -aq early_node {model} && grep -aq late_node {model})"


def save(folder, nodes, shape, weights=()):
    nodes[len(nodes) // 5].name, nodes[-6].name = "early_node", "late_node"
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in ("x0", nodes[-1].output[0])]
    model = helper.make_model(helper.make_graph(nodes, "large", *ends), opset_imports=[helper.make_opsetid("", 17)])
    model.ir_version = 8
    model.graph.initializer.extend(weights)
    (folder / "large.onnx").write_bytes(model.SerializeToString())


def dense(folder, gigabytes, layers, external):
    side = int((gigabytes * 1e9 / 4 / layers) ** 0.5) + 1
    nodes, weights, rng = [], [], np.random.default_rng(0)
    for layer in range(layers):
        data = ((rng.random((side, side), np.float32) - 0.5) / side**0.5).tobytes()
        weight = TensorProto(name=f"w{layer}", dims=[side, side], data_type=TensorProto.FLOAT, raw_data=data)
        if external:
            with (folder / "weights.data").open("ab") as file:
                onnx.external_data_helper.set_external_data(weight, "weights.data", file.tell(), len(data))
                file.write(data)
            weight.ClearField("raw_data")
        weights.append(TensorProto.FromString(weight.SerializeToString()))
        nodes.append(helper.make_node("MatMul", [f"x{layer}", weight.name], [f"y{layer}"]))
        nodes.append(helper.make_node("Relu", [f"y{layer}"], [f"x{layer + 1}"]))
    save(folder, nodes, [1, side], weights)


def activations(folder):
    """256 results of 16 MB each, as in a model for super-resolution."""
    save(folder, [helper.make_node("Relu", [f"x{n}"], [f"x{n + 1}"]) for n in range(256)], [1, 64, 256, 256])


MODELS = {
    "external": partial(dense, gigabytes=3, layers=48, external=True),
    "inline": partial(dense, gigabytes=1, layers=48, external=False),
    "activations": activations,
}


def measure(name, flags):
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        MODELS[name](folder)
        scratch, output = folder / "scratch", folder / "output"
        scratch.mkdir()
        command = [sys.executable, "-m", "bisect_onnx", folder / "large.onnx", "--oracle", CONVERTER, "-o", output]
        _, peaks = watch([*command, *flags], [scratch, output], env=os.environ | {"TMPDIR": str(scratch)})
        result = json.loads((output / "result.json").read_text())
    found = f"{result['minimal']['nodes']} nodes, {result['minimal']['bytes']:,} bytes, {result['status']}"
    return [name, found, result["oracle_calls"], *(f"{peak:,}" for peak in peaks)]


def main():
    own = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}")
    names = parser.parse_args(own).models or list(MODELS)
    if unknown := set(names) - set(MODELS):
        parser.error(f"there is no model {min(unknown)}")
    print("| Model | Result | Oracle calls | Memory, MB | Scratch space, MB | Output folder, MB |")
    for name in names:
        print("| " + " | ".join(map(str, measure(name, sys.argv[2 + len(own) :]))) + " |", flush=True)


if __name__ == "__main__":
    main()
