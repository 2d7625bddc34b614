"""Convert a model with OpenVINO, compile the result, and run that if the option `run` is set.

Usage: python run_openvino.py MODEL [OPTIONS_AS_JSON]
"""

from __future__ import annotations

import os
import sys
from typing import Any

if not os.path.exists(os.path.join(os.path.dirname(__file__), "driving.py")):  # a bundle has it beside this script
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "shared"))
import driving
from driving import converter

# Importing openvino reports usage through this package. Only its newer releases heed the variable.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
with driving.importing():
    import onnx
    import openvino as ov


def through_ovc(model: str, flags: list[str]) -> str:
    """Returns the file that the command wrote. It runs in this process, where it cannot report usage."""
    with driving.importing():
        from openvino.tools.ovc.main import main as ovc
    sys.argv = ["ovc", model, "--compress_to_fp16=False", *flags, "--output_model", "ovc.xml"]
    if converter(ovc):
        sys.exit("ovc wrote no model")
    return "ovc.xml"


def main(model: str, options: dict[str, Any]) -> None:
    graph, core = onnx.load(model, load_external_data=False).graph, ov.Core()
    device, precision = options.get("device", "CPU"), options.get("precision", "f32")
    if device.isalpha() and device != "AUTO" and not any(name.startswith(device) for name in core.available_devices):
        driving.no_verdict(f"OpenVINO finds no {device}, but only {', '.join(core.available_devices)}")
    if options.get("flags"):
        net = converter(core.read_model, through_ovc(model, options["flags"]))
    else:
        net = converter(ov.convert_model if options.get("ir", True) else core.read_model, model)
    feeds = driving.samples(graph) if options.get("run") or options.get("static") else {}

    def fed(ports: Any) -> dict[int, Any]:
        """It may drop an input, or give it further names."""
        return {index: feeds[min(port.names & feeds.keys())] for index, port in enumerate(ports)}

    if options.get("static"):
        converter(net.reshape, {index: ov.PartialShape(list(data.shape)) for index, data in fed(net.inputs).items()})
    if options.get("ir", True):
        converter(ov.save_model, net, "model.xml", compress_to_fp16=options.get("compress_to_fp16", False))
        net = converter(core.read_model, "model.xml")
    config = {} if precision == "auto" else {"INFERENCE_PRECISION_HINT": precision}
    compiled = converter(core.compile_model, net, device, config)
    if options.get("run"):
        results = converter(compiled, fed(compiled.inputs))
        if any(port.element_type == ov.Type.bf16 for port in compiled.outputs):  # they come as the bits of a float16
            ports = compiled.outputs
            results = {p: from_bfloat16(results[p]) if p.element_type == ov.Type.bf16 else results[p] for p in ports}
        driving.save_outputs(results[port] for port in compiled.outputs)


def from_bfloat16(bits: Any) -> Any:
    return (bits.view("uint16").astype("uint32") << 16).view("float32")


if __name__ == "__main__":
    driving.start(main)
