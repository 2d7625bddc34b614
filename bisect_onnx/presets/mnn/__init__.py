"""The `mnn` preset."""

from pathlib import Path

from ...oracles.preset import Preset
from ...oracles.protocol import Traits
from ..options import numbers, switches

OPTIONS = {
    "fp16": "true stores weights in half precision (default false)",
    "optimizeLevel": "0, 1 or 2 (default 1)",
    "weightQuantBits": "2 to 8 quantizes the weights",
    "run": "false stops once the result is loaded (default true)",
}


PRESET = Preset(
    name="mnn",
    summary="MNN: convert, then load and run the result on the CPU",
    options=OPTIONS,
    settings=lambda options: (
        switches(options, "fp16", "run") | numbers(options, optimizeLevel=range(3), weightQuantBits=range(2, 9))
    ),
    needs_inputs=lambda settings, model: settings.get("run", True),
    harmless=tuple(OPTIONS),
    package="mnn",
    driver=Path(__file__).with_name("run_mnn.py"),
    preload=("run_mnn",),
    requirements=lambda version: ["onnx"],
    traits=lambda settings: Traits(
        writes_outputs=settings.get("run", True),
        half_precision=settings.get("fp16", False),
        quantizes="weightQuantBits" in settings,
    ),
)
