"""Quantize a model with onnxruntime, load the result, and run that if the option `run` is set.

Usage: python run_onnxruntime_quantize.py MODEL [OPTIONS_AS_JSON]

If there is a keep.txt, the nodes that it names stay in float, and the result is run on the samples in held_out/.
"""

from __future__ import annotations

import glob
import os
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
    from onnxruntime import quantization

OUR_OPTIONS = ("mode", "preprocess", "run", "mean_values", "std_values")
ENUMS = {
    "weight_type": "QuantType",
    "activation_type": "QuantType",
    "quant_format": "QuantFormat",
    "calibrate_method": "CalibrationMethod",
}


class CalibrationFeed:
    def __init__(self, graph: Any) -> None:
        count, names = len(glob.glob("inputs/sample_*_input_0.npy")), driving.input_names(graph)
        paths = ([f"inputs/sample_{n}_input_{i}.npy" for i in range(len(names))] for n in range(1, count + 1))
        self._first, self._more = [driving.samples(graph)], (dict(zip(names, map(np.load, row))) for row in paths)

    def get_next(self) -> dict[str, Any] | None:
        return self._first.pop() if self._first else next(self._more, None)


def own_names(kept: list[str], graph: Any, model: str, only_integers: bool) -> list[str]:
    """Pre-processing fuses nodes under new names. For integer operators, a Gemm is first made a MatMul and an Add."""
    nodes = [node for node in graph.node if node.name in kept]
    results, now = {name for node in nodes for name in node.output}, onnx.load(model, load_external_data=False).graph
    found = [node for node in now.node if node.name and (node.name in kept or results.intersection(node.output))]
    products = [f"{node.name}_MatMul" for node in found if node.op_type == "Gemm" and only_integers]
    in_bodies = set(kept).difference(node.name for node in nodes)
    return [*(node.name for node in found), *products, *sorted(in_bodies)]


def to_float16(model: str, result: str, kept: list[str], is_large: bool) -> None:
    with driving.importing():
        from onnxruntime.transformers.onnx_model import OnnxModel
    whole = OnnxModel(onnx.load(model))
    converter(whole.convert_float_to_float16, use_symbolic_shape_infer=False, keep_io_types=True, node_block_list=kept)
    converter(whole.topological_sort)
    converter(onnx.save, whole.model, result, save_as_external_data=is_large)


def main(model: str, options: dict[str, Any]) -> None:
    graph, kept = onnx.load(model, load_external_data=False).graph, driving.kept_nodes()
    mode, preprocess, run, *_ = (options.pop(key, None) for key in OUR_OPTIONS)
    options.update({key: getattr(quantization, ENUMS[key])[options[key]] for key in options.keys() & ENUMS})
    large = {"use_external_data_format": True} if driving.has_external_data(graph) else {}
    if preprocess:
        from onnxruntime.quantization.shape_inference import quant_pre_process

        converter(quant_pre_process, model, "preprocessed.onnx", save_as_external_data=bool(large))
        model = "preprocessed.onnx"
    result = model if mode == "none" else "quantized.onnx" if kept is None else "outputs/converted.onnx"
    if kept:
        options["nodes_to_exclude"] = own_names(kept, graph, model, mode == "dynamic")
        driving.save_kept(options["nodes_to_exclude"])
    if mode == "static":
        converter(quantization.quantize_static, model, result, CalibrationFeed(graph), **options, **large)
    elif mode == "float16":
        to_float16(model, result, options.get("nodes_to_exclude", []), bool(large))
    elif mode != "none":
        converter(quantization.quantize_dynamic, model, result, **options, **large)
    # This optimizer quantizes the weights of a node that was left in float, if its neighbours were not.
    optimizers = {"disabled_optimizers": ["WeightBiasQuantization"]} if kept else {}
    session = converter(ort.InferenceSession, result, providers=["CPUExecutionProvider"], **optimizers)
    driving.run_held_out(
        lambda feeds: converter(session.run, None, {v.name: feeds[v.name] for v in session.get_inputs()})
    )
    if run:
        if any("bfloat16" in value.type or "float8" in value.type for value in session.get_outputs()):
            driving.no_verdict("NumPy cannot hold an output")
        feeds = driving.samples(graph)
        driving.save_outputs(converter(session.run, None, {v.name: feeds[v.name] for v in session.get_inputs()}))


if __name__ == "__main__":
    driving.start(main)
