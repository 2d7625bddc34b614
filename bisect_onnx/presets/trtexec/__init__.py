"""The `trtexec` preset."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ...oracles.preset import Preset, Values
from ...oracles.protocol import Traits
from ...runners.job import MODEL_FILE
from ..options import switch
from . import flags

if TYPE_CHECKING:
    from ...model.model import Model
    from ...model.tensors.fills import Shape

FILE_FLAGS = ("--plugins", "--staticPlugins", "--dynamicPlugins", "--setPluginsToSerialize", "--calib", "--leanDLLPath")


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    return {"flags": flags.split(options), "inference": switch(options, "inference")}


def _input_shapes(settings: Values, model: Model) -> dict[str, Shape]:
    """Those that the first profile is tuned for."""
    dynamic = [name for name, dims in model.declared_shapes.items() if None in dims]
    found: dict[str, Shape] = {}
    for flag in ("--optShapes=", "--shapes=", "--maxShapes=", "--minShapes="):
        word = next((word for word in settings["flags"] if word.startswith(flag)), "")
        found = {name: tuple(row) for name, row in flags.by_input(flags.table_of(word) or {}, dynamic).items()} | found
    return found


def _needs_inputs(settings: Values, model: Model) -> bool:
    """The shapes of the samples, and the values of shape tensors, go into the flags."""
    from ...oracles.fitting import shape_tensors  # it imports onnx

    return bool(model.dynamic_dims or shape_tensors(model))


def _arguments(settings: Values, model: Model, manual: str) -> list[str]:
    known = set(re.findall(r"^\s*(--\w+)", manual, re.MULTILINE))
    stop = [] if settings["inference"] else [flag for flag in ("--skipInference", "--buildOnly") if flag in known][:1]
    ours = [*stop, *(flag for flag in ("--explicitBatch", "--verbose") if flag in known)]
    # It refuses a switch that comes twice.
    return [f"--onnx={MODEL_FILE}", *(flag for flag in ours if flag not in settings["flags"]), *settings["flags"]]


PRESET = Preset(
    name="trtexec",
    summary="TensorRT: build an engine with trtexec",
    options={
        "flags": "your own flags, such as '--fp16 --optShapes=x:1x3x224x224'",
        "inference": "true also runs the engine (default false)",
    },
    settings=_settings,
    needs_inputs=_needs_inputs,
    harmless=("inference",),
    advice="It comes with TensorRT. Put its folder, often /usr/src/tensorrt/bin, on PATH.",
    program="trtexec",
    arguments=_arguments,
    release=r"\[TensorRT (v\d+)\]",
    file_flags=FILE_FLAGS,
    fit=flags.fit,
    fitted=("flags",),
    input_shapes=_input_shapes,
    traits=lambda settings: Traits(parallel="never", names_node=r"Parsing node: (.*) \[\w+\]"),
)
