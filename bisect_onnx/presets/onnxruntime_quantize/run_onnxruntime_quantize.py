"""Quantize a model with onnxruntime, load the result, and run that if the option `run` is set.

Usage: python run_onnxruntime_quantize.py MODEL [OPTIONS_AS_JSON]
"""

from __future__ import annotations

import os
import sys
from typing import Any

if not os.path.exists(os.path.join(os.path.dirname(__file__), "driving.py")):  # a bundle has it beside this script
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "shared"))
import driving
from driving import converter

with driving.importing():
    import onnx
    import onnxruntime as ort
    from onnxruntime import quantization

RESULT = "quantized.onnx"
ENUMS = {
    "weight_type": "QuantType",
    "activation_type": "QuantType",
    "quant_format": "QuantFormat",
    "calibrate_method": "CalibrationMethod",
}


class CalibrationFeed:
    def __init__(self, feeds: dict[str, Any]) -> None:
        self._left = iter([feeds])

    def get_next(self) -> dict[str, Any] | None:
        return next(self._left, None)


def main(model: str, options: dict[str, Any]) -> None:
    graph = onnx.load(model, load_external_data=False).graph
    mode, preprocess, run = (options.pop(key, None) for key in ("mode", "preprocess", "run"))
    options.update({key: getattr(quantization, ENUMS[key])[options[key]] for key in options.keys() & ENUMS})
    large = {"use_external_data_format": True} if driving.has_external_data(graph) else {}
    if preprocess:
        from onnxruntime.quantization.shape_inference import quant_pre_process

        converter(quant_pre_process, model, "preprocessed.onnx", save_as_external_data=bool(large))
        model = "preprocessed.onnx"
    if mode == "static":
        converter(
            quantization.quantize_static, model, RESULT, CalibrationFeed(driving.samples(graph)), **options, **large
        )
    else:
        converter(quantization.quantize_dynamic, model, RESULT, **options, **large)
    session = converter(ort.InferenceSession, RESULT, providers=["CPUExecutionProvider"])
    if run:
        if any("bfloat16" in value.type or "float8" in value.type for value in session.get_outputs()):
            driving.no_verdict("NumPy cannot hold an output")
        feeds = driving.samples(graph)
        driving.save_outputs(converter(session.run, None, {v.name: feeds[v.name] for v in session.get_inputs()}))


if __name__ == "__main__":
    driving.start(main)
