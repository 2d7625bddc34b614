"""The `rknn-build` preset."""

import ast
import json
from collections.abc import Mapping
from typing import Any

from ..errors import BadInput
from .oracle import Preset

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    settings = {"target_platform": "rk3588"} | {key: _literal(value) for key, value in options.items()}
    if settings.get("quantize", False) not in (True, False):
        raise BadInput(f"quantize={options['quantize']} is neither true nor false.", "Use -O quantize=true.")
    return settings


def _literal(text: str) -> Any:
    try:
        value = BOOLEANS[text.lower()] if text.lower() in BOOLEANS else ast.literal_eval(text)
        return json.loads(json.dumps(value))
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return text


PRESET = Preset(
    name="rknn-build",
    summary="rknn-toolkit2: config, load_onnx, build and export_rknn",
    package="rknn-toolkit2",
    driver="run_rknn.py",
    options={
        "target_platform": "the chip (default rk3588)",
        "quantize": "true quantizes, with each candidate's sample inputs for calibration (default false)",
        "*": "any other argument of RKNN.config, such as optimization_level=2",
    },
    settings=_settings,
    needs_inputs=lambda settings, model: bool(settings.get("quantize") or model.dynamic_dims),
    # It calls functions that newer onnx and setuptools dropped, and the usual OpenCV needs a desktop's libraries.
    requirements=lambda version: [
        "opencv-python-headless",
        "setuptools<80",
        *(["onnx>=1.16.1,<=1.18.0"] if version.startswith("2.3.") else []),
    ],
    dropped=("opencv-python",),
    harmless=("target_platform", "quantize", "optimization_level", "quantized_dtype", "mean_values", "std_values"),
    advice="It brings a CUDA build of torch of several GB. --with chooses another, such as a CPU build.",
)
