"""The `openvino` preset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...oracles.preset import Preset, Values
from ...oracles.protocol import Traits
from ..options import RUN, STATIC, needs_samples, switches, with_choices

OPTIONS = {
    "device": "as for compile_model (default CPU)",
    "precision": "f32, f16, bf16, or auto for the device's own choice (default f32 on the CPU, else auto)",
    "ir": "false compiles the ONNX file itself, without convert_model and save_model (default true)",
    "compress_to_fp16": "as for save_model (default false)",
    **STATIC,
    **RUN,
}


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    with_choices(options, precision=("f32", "f16", "bf16", "auto"))
    # The NPU refuses the hint f32, and a name such as AUTO may stand for it.
    usual = {} if options.get("device", "CPU") == "CPU" else {"precision": "auto"}
    return {**usual, **options, **switches(options, "ir", "compress_to_fp16", "static", "run")}


def _traits(settings: Values) -> Traits:
    is_half = settings.get("precision", "f32") != "f32" or settings.get("compress_to_fp16", False)
    on_cpu = settings.get("device", "CPU") == "CPU"
    return Traits(writes_outputs=True, half_precision=is_half, parallel="always" if on_cpu else "never")


PRESET = Preset(
    name="openvino",
    summary="OpenVINO: convert_model, save_model and compile_model",
    options=OPTIONS,
    settings=_settings,
    needs_inputs=needs_samples,
    harmless=tuple(key for key in OPTIONS if key != "device"),  # an unknown device is taken for a plugin's path
    package="openvino",
    driver=Path(__file__).with_name("run_openvino.py"),
    preload=("run_openvino",),
    requirements=lambda version: ["onnx"],
    for_compare={"run": "true"},
    for_input_shape={"static": "true"},
    traits=_traits,
)
