"""Load and run a model with OpenCV's dnn module. It only warns about an unknown operator until the model runs.

Usage: python run_opencv.py MODEL [OPTIONS_AS_JSON]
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
    import cv2
    import onnx


def main(model: str, options: dict[str, Any]) -> None:
    graph, engine = onnx.load(model, load_external_data=False).graph, options.get("engine")
    if engine and not hasattr(cv2.dnn, f"ENGINE_{engine.upper()}"):
        driving.no_verdict(f"OpenCV {cv2.__version__} has no engine {engine}")
    chosen = {"engine": getattr(cv2.dnn, f"ENGINE_{engine.upper()}")} if engine else {}
    net = converter(cv2.dnn.readNetFromONNX, model, **chosen)
    for name, data in driving.samples(graph).items():
        # Else the last of three dimensions is taken for an image's channels.
        converter(net.setInput, cv2.Mat(data, wrap_channels=False), name)
    results = converter(net.forward, [value.name for value in graph.output])
    # Before release 5, every array has two dimensions or more.
    driving.save_outputs(driving.as_declared(results, graph, 2 if int(cv2.__version__.split(".")[0]) < 5 else 0))


if __name__ == "__main__":
    driving.start(main)
