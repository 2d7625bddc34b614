"""The `rknn-build` preset."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import BadInput
from ...oracles.preset import Preset, Values
from ...oracles.protocol import Preprocessing, Traits
from ..options import literal, names, normalization, rows, switches, with_choices
from .fitting import fit
from .keeping import keeping
from .user_script import preset_arguments

if TYPE_CHECKING:
    from ...model.model import Model
    from ...model.tensors.fills import Shape


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    with_choices(options, cpu_fallback=("allow", "fail"))
    settings = {"target_platform": "rk3588"} | {key: literal(value) for key, value in options.items()}
    settings |= switches(options, "do_quantization", "quantize", "simulate")
    if "do_quantization" in settings:
        settings["quantize"] = settings.pop("do_quantization")
    settings |= {"dataset": options["dataset"], "quantize": True} if "dataset" in options else {}
    for key in ("inputs", "outputs"):
        if key in settings:
            settings[key] = names(options[key])
    if not isinstance(settings.get("op_target") or {}, dict):
        raise BadInput(
            f"op_target={options['op_target']} is no table.", "Write it as in: -O \"op_target={'326':'cpu'}\""
        )
    if not isinstance(settings.get("rknn_batch_size") or 1, int):
        raise BadInput(f"rknn_batch_size={options['rknn_batch_size']} is not a number.", "Use -O rknn_batch_size=4.")
    if sets := settings.get("dynamic_input"):
        settings["dynamic_input"] = [rows("dynamic_input", one) for one in (sets if isinstance(sets, list) else [sets])]
    if "input_size_list" in settings:
        settings["input_size_list"] = rows("input_size_list", settings["input_size_list"])
    normalization(settings)
    return settings


def _preprocessing(settings: Values) -> Preprocessing:
    blue_first = settings.get("quant_img_RGB2BGR") in (True, [True])
    return Preprocessing(*normalization(settings), blue_first, True, settings.get("inputs", ()))


def _unquantized(options: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in options.items() if key not in ("quantize", "do_quantization", "auto_hybrid")}


def _input_shapes(settings: Values, model: Model) -> dict[str, Shape]:
    inputs = model.declared_shapes
    given = dict(zip(settings.get("inputs", inputs), settings.get("input_size_list", ()), strict=False))
    # dynamic_input also overrides static shapes, which no sample can follow.
    first = zip(settings.get("inputs", inputs), (settings.get("dynamic_input") or [()])[0], strict=False)
    given = {name: shape for name, shape in first if None in inputs.get(name, ())} | given
    return {name: tuple(map(int, shape)) for name, shape in given.items() if name in inputs}


PRESET = Preset(
    name="rknn-build",
    summary="rknn-toolkit2: config, load_onnx, build and export_rknn",
    options={
        "target_platform": "the chip (default rk3588)",
        "quantize": "true quantizes, with each candidate's sample inputs for calibration (default false)",
        "dataset": "a list of calibration images or .npy files. It implies quantize=true",
        "inputs": "as for load_onnx, such as ['images']",
        "input_size_list": "as for load_onnx, such as [[1,3,640,640]]",
        "outputs": "as for load_onnx, such as ['326','378']",
        "simulate": "true also runs the model in the simulator (default false; true with --compare)",
        "cpu_fallback": "fail takes a layer that is put on the CPU for a failure (default allow)",
        "*": "any other argument of RKNN.config or RKNN.build, such as optimization_level=2 or rknn_batch_size=4",
    },
    settings=_settings,
    needs_inputs=lambda settings, model: bool(
        settings.get("quantize") or settings.get("simulate") or settings.get("inputs") or model.dynamic_dims
    ),
    harmless=(
        *("target_platform", "quantize", "optimization_level", "quantized_dtype", "mean_values", "std_values"),
        *("inputs", "input_size_list", "outputs", "simulate", "op_target", "dynamic_input"),
        *("do_quantization", "rknn_batch_size", "auto_hybrid", "cpu_fallback"),
    ),
    advice="It brings a CUDA build of torch of several GB. --with chooses another, such as a CPU build.",
    passes_on={
        "input_size_list": "the sample's sizes for dynamic dimensions; set them with --input-shape",
        "mean_values": "-O mean_values, fitted to each candidate",
        "std_values": "-O std_values, fitted to each candidate",
        "do_quantization": "-O quantize",
    },
    script_advice=preset_arguments,
    package="rknn-toolkit2",
    driver=Path(__file__).with_name("run_rknn.py"),
    preload=("numpy", "onnx", "rknn.api"),
    # It calls functions that newer onnx and setuptools dropped, and the usual OpenCV needs a desktop's libraries.
    requirements=lambda version: [
        "opencv-python-headless",
        "setuptools<80",
        *(["onnx>=1.16.1,<=1.18.0"] if version.startswith("2.3.") else []),
    ],
    dropped=("opencv-python",),
    fit=fit,
    fitted=("inputs", "input_size_list", "outputs", "op_target", "dynamic_input"),
    compared=lambda settings: settings.get("outputs", ()),
    input_shapes=_input_shapes,
    preprocessing=_preprocessing,
    for_dataset=lambda settings: {"quantize": "true"},
    for_compare={"simulate": "true"},
    keeping=keeping,
    for_keeping={"quantize": "true"},
    unquantized=_unquantized,
    traits=lambda settings: Traits(
        writes_outputs=True, half_precision=True, fixes_shapes=True, quantizes=bool(settings.get("quantize"))
    ),
)
