"""The `openvino` preset."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...errors import BadInput
from ...oracles.preset import Preset, Values
from ...oracles.protocol import Traits
from ..options import RUN, STATIC, flags, needs_samples, switches, with_choices

COMPRESSES = re.compile(r"--compress_to_fp16[= ]+true", re.IGNORECASE)
OPTIONS = {
    "device": "as for compile_model (default CPU)",
    "precision": "f32, f16, bf16, or auto for the device's own choice (default f32 on the CPU, else auto)",
    "ir": "false compiles the ONNX file itself, without convert_model and save_model (default true)",
    "compress_to_fp16": "as for save_model (default false)",
    "flags": "flags for ovc, which then converts in place of convert_model, such as '--input x[1,3,8,8]'",
    **STATIC,
    **RUN,
}


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    with_choices(options, precision=("f32", "f16", "bf16", "auto"))
    # The NPU refuses the hint f32, and a name such as AUTO may stand for it.
    usual = {} if options.get("device", "CPU") == "CPU" else {"precision": "auto"}
    settings = {**usual, **options, **switches(options, "ir", "compress_to_fp16", "static", "run"), **flags(options)}
    if settings.get("flags") and not settings.get("ir", True):
        raise BadInput("flags are for ovc, which ir=false leaves out.", "Leave one of them out.")
    return settings


def _traits(settings: Values) -> Traits:
    is_half = settings.get("precision", "f32") != "f32" or settings.get("compress_to_fp16", False)
    is_half = is_half or bool(COMPRESSES.search(" ".join(settings.get("flags", ()))))
    on_cpu = settings.get("device", "CPU") == "CPU"
    return Traits(
        writes_outputs=True,
        half_precision=is_half,
        fixes_shapes=bool(settings.get("static")),
        parallel="always" if on_cpu else "never",
    )


PRESET = Preset(
    name="openvino",
    summary="OpenVINO: convert_model, save_model and compile_model",
    options=OPTIONS,
    settings=_settings,
    needs_inputs=needs_samples,
    # An unknown device is taken for a plugin's path.
    harmless=tuple(key for key in OPTIONS if key not in ("device", "flags")),
    package="openvino",
    driver=Path(__file__).with_name("run_openvino.py"),
    preload=("run_openvino",),
    requirements=lambda version: ["onnx"],
    for_compare={"run": "true"},
    for_input_shape={"static": "true"},
    traits=_traits,
)
