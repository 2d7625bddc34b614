"""The `mnn` preset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...oracles.preset import Preset, Values
from ...oracles.protocol import Traits
from ..options import flags, numbers, switches

OPTIONS = {
    "fp16": "true stores weights in half precision (default false)",
    "optimizeLevel": "0, 1 or 2 (default 1)",
    "weightQuantBits": "2 to 8 quantizes the weights",
    "flags": "further flags for mnnconvert, such as '--optimizePrefer 2 --useOriginRNNImpl'",
    "run": "false stops once the result is loaded (default true)",
}


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    levels = numbers(options, optimizeLevel=range(3), weightQuantBits=range(2, 9))
    return {**switches(options, "fp16", "run"), **levels, **flags(options)}


def _traits(settings: Values) -> Traits:
    given = {word.partition("=")[0] for word in settings.get("flags", ())}
    return Traits(
        writes_outputs=settings.get("run", True),
        half_precision=settings.get("fp16", False) or "--fp16" in given,
        quantizes="weightQuantBits" in settings or bool(given & {"--weightQuantBits", "--compressionParamsFile"}),
    )


PRESET = Preset(
    name="mnn",
    summary="MNN: convert, then load and run the result on the CPU",
    options=OPTIONS,
    settings=_settings,
    needs_inputs=lambda settings, model: settings.get("run", True),
    harmless=tuple(key for key in OPTIONS if key != "flags"),
    package="mnn",
    driver=Path(__file__).with_name("run_mnn.py"),
    preload=("run_mnn",),
    requirements=lambda version: ["onnx"],
    traits=_traits,
)
