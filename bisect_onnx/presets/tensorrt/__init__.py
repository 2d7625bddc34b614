"""The `tensorrt` preset. Its shapes are written and fitted as trtexec's are."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import BadInput
from ...oracles.preset import Preset, Values
from ...oracles.protocol import Traits
from .. import trtexec
from ..options import names, numbers, switches
from ..trtexec import flags

if TYPE_CHECKING:
    from ...model.model import Model
    from ...model.tensors.fills import Shape
    from ...oracles.fitting import Correspondence

SHAPES = ("minShapes", "optShapes", "maxShapes")
GPUS = ("/dev/nvidia[0-9]*", "/dev/nvgpu", "/dev/nvhost-gpu", "/dev/dxg")  # the last three: Jetson, and WSL
OPTIONS = {
    "minShapes": "the profile's smallest shapes, as for trtexec: x:1x3x8x8,y:1x4 (default optShapes)",
    "optShapes": "the shapes that it is tuned for (default those of the samples)",
    "maxShapes": "its largest shapes (default optShapes)",
    "flags": "names from BuilderFlag, with commas, such as fp16. TensorRT-RTX has none for precision",
    "strongly_typed": "true takes each tensor's precision from the model, as TensorRT-RTX always does",
    "optimization_level": "0 to 5",
    "plugins": "libraries to load first, with commas",
    "run": "true also runs the engine, which needs a GPU (default false; true with --compare)",
}


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    settings: dict[str, Any] = {key: flags.table_of(f"--{key}={options[key]}") for key in SHAPES if key in options}
    if "flags" in options:
        settings["flags"] = [name.upper().lstrip("-") for name in names(options["flags"])]
        if not all(re.fullmatch(r"\w+", name) for name in settings["flags"]):
            raise BadInput(f"flags={options['flags']} is no list of names.", "Write it as in: -O flags=fp16,tf32")
    if "plugins" in options:
        settings["plugins"] = [os.path.abspath(os.path.expanduser(path)) for path in names(options["plugins"])]
    return settings | switches(options, "strongly_typed", "run") | numbers(options, optimization_level=range(6))


def _fit(options: Mapping[str, str], fit: Correspondence) -> Mapping[str, str]:
    if not (given := [f"--{key}={options[key]}" for key in SHAPES if key in options]):  # the driver reads the samples
        return options
    fitted = shlex.split(flags.fit({"flags": shlex.join(given)}, fit).get("flags", ""))
    shapes = {flag.removeprefix("--"): value for flag, _, value in (word.partition("=") for word in fitted)}
    return {key: value for key, value in options.items() if key not in SHAPES} | shapes


def _input_shapes(settings: Values, model: Model) -> Mapping[str, Shape]:
    given = [flags.written(f"--{key}", settings[key]) for key in SHAPES if key in settings]
    return trtexec.PRESET.input_shapes({"flags": given}, model)


def _needs_inputs(settings: Values, model: Model) -> bool:
    """Only the parser knows which inputs are shape tensors, whose values go into the profile."""
    has_integers = any(value.type.tensor_type.elem_type in (6, 7) for value in model.inputs)  # int32 and int64
    return bool(settings.get("run") or model.dynamic_dims or has_integers)


def _traits(settings: Values) -> Traits:
    # Even without a flag, it multiplies in TF32, which has the mantissa of a half.
    traits = Traits(half_precision=True, quantizes="INT8" in settings.get("flags", ()))
    return replace(traits, writes_outputs=True, parallel="never") if settings.get("run") else traits


def _on_machine(traits: Traits, has_file: Callable[[str], bool]) -> Traits:
    """Runs share a GPU. An engine for int8 may have made-up ranges, so it is run only on request."""
    if not any(map(has_file, GPUS)):
        return traits
    return replace(traits, writes_outputs=traits.writes_outputs or not traits.quantizes, parallel="never")


PRESET = Preset(
    name="tensorrt",
    summary="TensorRT or TensorRT-RTX, through the Python API: parse, and build an engine",
    options=OPTIONS,
    settings=_settings,
    needs_inputs=_needs_inputs,
    harmless=tuple(key for key in OPTIONS if key != "plugins"),
    notice="This is TensorRT-RTX, not TensorRT. It builds without a GPU. It is proprietary, under NVIDIA's licence.",
    package="tensorrt-rtx-cu12-bindings",
    aliases=("tensorrt-rtx", "tensorrt-rtx-cu13-bindings"),
    relatives=("tensorrt", "tensorrt-cu13", "tensorrt-cu12", "tensorrt-cu11"),
    driver=Path(__file__).with_name("run_tensorrt.py"),
    preload=("run_tensorrt",),
    requirements=lambda version: [f"tensorrt-rtx-cu12-libs=={version}", "numpy"],
    file_options=("plugins",),
    fit=_fit,
    fitted=SHAPES,
    input_shapes=_input_shapes,
    for_compare={"run": "true"},
    traits=_traits,
    on_machine=_on_machine,
)
