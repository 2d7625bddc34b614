"""The `onnxruntime-quantize` preset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...errors import BadInput
from ...oracles.preset import Preset
from ...oracles.protocol import Preprocessing, Traits
from .. import onnxruntime
from ..options import RUN, literal, names, normalization, switches, with_choices
from .keeping import keeping

TYPES = ("QInt8", "QUInt8", "QInt16", "QUInt16", "QInt4", "QUInt4")
CHOICES = {
    "mode": ("dynamic", "static", "float16", "none"),
    "weight_type": TYPES,
    "activation_type": TYPES,
    "quant_format": ("QDQ", "QOperator"),
    "calibrate_method": ("MinMax", "Entropy", "Percentile"),
}
ONLY_STATIC = ("activation_type", "quant_format", "calibrate_method")
OPTIONS = {
    "mode": "dynamic (the default); static, which calibrates with the samples; float16; or none, which only loads it",
    "preprocess": "true calls quant_pre_process first (default false)",
    "weight_type": f"{', '.join(TYPES)} (default QInt8)",
    "per_channel": "default false",
    "reduce_range": "default false",
    "op_types_to_quantize": "such as MatMul,Gemm",
    "activation_type": "as weight_type. It implies mode=static",
    "quant_format": "QDQ or QOperator (default QDQ). It implies mode=static",
    "calibrate_method": "MinMax, Entropy or Percentile (default MinMax). It implies mode=static",
    "mean_values": "for images that precision is given: what is taken from each channel, such as [[124,116,104]]",
    "std_values": "what each channel is then divided by",
    **RUN,
}


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    static = [key for key in ONLY_STATIC if key in options]
    settings = {"mode": "static" if static else "dynamic", **with_choices(options, **CHOICES)}
    if static and settings["mode"] != "static":
        raise BadInput(f"{static[0]} is for static quantization.", "Leave it out, or use -O mode=static.")
    listed = {key: names(options[key]) for key in ("op_types_to_quantize",) if key in options}
    listed |= {key: literal(options[key]) for key in ("mean_values", "std_values") if key in options}
    normalization(listed)
    return settings | listed | switches(options, "preprocess", "per_channel", "reduce_range", "run")


PRESET = Preset(
    name="onnxruntime-quantize",
    summary="onnxruntime.quantization: quantize, and load the result",
    options=OPTIONS,
    settings=_settings,
    needs_inputs=lambda settings, model: bool(settings.get("run")) or settings["mode"] == "static",
    harmless=tuple(OPTIONS),
    package="onnxruntime",
    driver=Path(__file__).with_name("run_onnxruntime_quantize.py"),
    preload=("run_onnxruntime_quantize",),
    requirements=lambda version: [*onnxruntime.PRESET.requirements(version), "sympy"],
    for_compare={"run": "true"},
    preprocessing=lambda settings: Preprocessing(*normalization(settings)),
    keeping=keeping,
    unquantized=lambda options: (
        {key: options[key] for key in ("preprocess", "run") if key in options} | {"mode": "none"}
    ),
    traits=lambda settings: Traits(
        writes_outputs=True, half_precision=True, quantizes=settings["mode"] in ("dynamic", "static")
    ),
)
