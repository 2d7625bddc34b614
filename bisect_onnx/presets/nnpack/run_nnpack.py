"""Run a model with its convolutions in NNPACK, as PyTorch has it, and everything between them in onnxruntime.

Usage: python run_nnpack.py MODEL

Reads inputs/input_<position>.npy, and writes outputs/output_<position>.npy. NNPACK takes float32 images and kernels of
up to 16 by 16, so other convolutions stay with onnxruntime, as do those inside an If or a Loop.
"""

from __future__ import annotations

import itertools
import os
import platform
import sys
from typing import Any

if not os.path.exists(os.path.join(os.path.dirname(__file__), "driving.py")):  # a bundle has it beside this script
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "shared"))
import driving
from driving import converter

with driving.importing():
    import numpy as np
    import onnx
    import onnxruntime as ort
    import torch

LARGEST_KERNEL = 16


def reads(node: Any) -> set[str]:
    inner = (name for attribute in node.attribute for other in attribute.g.node for name in reads(other))
    return {*node.input, *inner}


def run_others(model: Any, nodes: list[Any], values: dict[str, Any]) -> None:
    fed = {name: values[name] for node in nodes for name in sorted(reads(node)) if name in values}
    declared = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in fed.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for node in nodes for name in node.output if name]
    graph = onnx.helper.make_graph(nodes, "part", declared, results)
    part = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=max(4, model.ir_version))
    part.functions.extend(model.functions)
    options = ort.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 1
    session = ort.InferenceSession(part.SerializeToString(), options, providers=["CPUExecutionProvider"])
    values.update(zip([result.name for result in results], session.run(None, fed)))


def convolve(node: Any, values: dict[str, Any]) -> bool:
    """False if NNPACK cannot take it."""
    data, weight, bias = (values.get(name) for name in [*node.input, ""][:3])
    given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    if data is None or weight is None or data.ndim != 4 or data.dtype != np.float32:
        return False
    strides, gaps, groups = given.get("strides", [1, 1]), given.get("dilations", [1, 1]), given.get("group", 1)
    size = [(length - 1) * gap + 1 for length, gap in zip(weight.shape[2:], gaps)]
    if max(size) > LARGEST_KERNEL:
        return False
    kernel = np.zeros((*weight.shape[:2], *size), np.float32)
    kernel[:, :, :: gaps[0], :: gaps[1]] = weight
    pads, mode = given.get("pads", [0] * 4), given.get("auto_pad", b"")
    if mode.startswith(b"SAME"):
        total = [max(0, (-(-n // step) - 1) * step + k - n) for n, step, k in zip(data.shape[2:], strides, size)]
        before = [(pad + (mode == b"SAME_LOWER")) // 2 for pad in total]
        pads = before + [pad - first for pad, first in zip(total, before)]
    padding = pads[:2]
    if padding != pads[2:] or any(pad >= k for pad, k in zip(padding, size)):  # it pads evenly, and less than a kernel
        data, padding = np.pad(data, [(0, 0), (0, 0), pads[::2], pads[1::2]]), [0, 0]
    bias = np.zeros(len(kernel), np.float32) if bias is None else bias
    parts = []
    for operands in zip(np.split(data, groups, 1), np.split(kernel, groups), np.split(bias, groups)):
        tensors = [torch.from_numpy(np.array(operand, order="C")) for operand in operands]
        parts.append(converter(torch._nnpack_spatial_convolution, *tensors, padding, strides).numpy())
    values[node.output[0]] = np.concatenate(parts, 1)
    return True


def main(path: str, options: dict[str, Any]) -> None:
    if not torch._nnpack_available():
        print(f"This build of PyTorch has no NNPACK for this processor ({platform.machine()}).", file=sys.stderr)
        sys.exit(127)
    model = onnx.load(path)
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values.update(driving.samples(model.graph))
    for is_convolution, nodes in itertools.groupby(model.graph.node, lambda node: node.op_type == "Conv"):
        for part in [[node] for node in nodes] if is_convolution else [list(nodes)]:
            if not (is_convolution and convolve(part[0], values)):
                run_others(model, part, values)
    driving.save_outputs(values[output.name] for output in model.graph.output)


if __name__ == "__main__":
    driving.start(main)
