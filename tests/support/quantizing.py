"""Run `precision` on small networks, with onnxruntime's own quantizer or with a script."""

import shlex
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx

import bisect_onnx
from benchmarks import lossy_models

OUTLIER = ["outlier_Conv2", "outlier_LeakyRelu3", "outlier_Conv5"]
STATIC = ("--oracle", "onnxruntime-quantize", "-O", "mode=static")
# A stand-in that shows nothing of the model: it adds to its one input the error that `error(keep)` gives.
BLACK_BOX = """
import pathlib, sys, numpy as np
keep, held_out, outputs = map(pathlib.Path, sys.argv[1:4])
keep = set(keep.read_text().splitlines())
{body}
for path in held_out.glob("*.npz"):
    x = np.load(path)["x"]
    np.savez(outputs / path.name, x + error * np.ptp(x))
"""


def samples(count=8):
    return [{"input0": values[0]} for values in lossy_models.noise(count)]


def save(model, count=8):
    """As model.onnx, with its samples in `given`."""
    onnx.save(model, "model.onnx")
    for number, sample in enumerate(samples(count)):
        Path(f"given/test_data_set_{number}").mkdir(parents=True)
        np.save(f"given/test_data_set_{number}/input_0.npy", sample["input0"])
    return "precision", "model.onnx", "--inputs", "given"


def quantized(model, mode="static", options=None, **keywords):
    settings = {"mode": mode, **(options or {})}
    return bisect_onnx.precision(
        model, "onnxruntime-quantize", oracle_options=settings, **{"inputs": samples(), **keywords}
    )


def kept(result):
    return [node["name"] for node in (result["keep"] if isinstance(result, dict) else result.keep)]


def script(text, arguments):
    Path("quantize.py").write_text(textwrap.dedent(text))
    return f"{shlex.quote(sys.executable)} quantize.py {arguments}"


def black_box(body):
    """`body` sets `error` from `keep`."""
    return script(BLACK_BOX.format(body=textwrap.dedent(body)), "{keep} {held_out} {outputs} {model}")


def chain(count):
    """Identity nodes n0, n1 and so on, for a black box. Returns the arguments that give the model and a sample."""
    tensors = ["x", *(f"t{number}" for number in range(count))]
    nodes = [onnx.helper.make_node("Identity", [tensors[n]], [tensors[n + 1]], f"n{n}") for n in range(count)]
    ends = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 64])] for name in ("x", tensors[-1])]
    graph = onnx.helper.make_graph(nodes, "chain", *ends)
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8), "model.onnx"
    )
    np.save("x.npy", np.tile(np.float32([0, 1]), 32)[None])
    return "precision", "model.onnx", "--inputs", "x.npy"
