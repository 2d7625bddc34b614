"""The `trtexec` preset."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ...errors import BadInput
from ...oracles.preset import Preset, Values
from ...oracles.protocol import Traits
from ...runners.job import MODEL_FILE
from ..options import switch

if TYPE_CHECKING:
    from ...model.model import Model
    from ...model.samples.fills import Shape


SHAPE_FLAG = re.compile(r"(--(?:shapes|(?:min|opt|max)Shapes(?:Calib)?))=(.*)", re.DOTALL)
SHAPE = re.compile(r"'?(.+?)'?:(\d+(?:x\d+)*|scalar)")
PROFILE = ("--minShapes", "--optShapes", "--maxShapes")


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    try:
        words = shlex.split(options.get("flags", ""))
    except ValueError as error:
        raise BadInput(f"flags={options['flags']} cannot be split: {error}.", "Check its quotes.") from None
    flags, shapes = [], {}
    for word in words:
        if word.startswith(("--onnx=", "--loadInputs=")):
            raise BadInput(f"{word} fits only the original model.", "Leave it out of flags.")
        if not (flag := SHAPE_FLAG.fullmatch(word)):
            flags.append(word)
        elif all(found := [SHAPE.fullmatch(entry) for entry in flag[2].split(",")]):
            shapes[flag[1]] = {entry[1]: list(map(int, re.findall(r"\d+", entry[2]))) for entry in found if entry}
        else:
            raise BadInput(f"{word} does not give names and shapes.", f"Write it as in: {flag[1]}=x:1x3x224x224")
    return {"flags": flags, "shapes": shapes, "inference": switch(options, "inference")}


def _input_shapes(settings: Values, model: Model) -> dict[str, Shape]:
    given = settings["shapes"].get("--optShapes") or settings["shapes"].get("--shapes") or {}
    return {name: tuple(shape) for name, shape in given.items() if name in {value.name for value in model.inputs}}


def _arguments(settings: Values, model: Model, manual: str) -> list[str]:
    known = set(re.findall(r"^\s*(--\w+)", manual, re.MULTILINE))
    stop = [] if settings["inference"] else [flag for flag in ("--skipInference", "--buildOnly") if flag in known][:1]
    ours = [*stop, *(flag for flag in ("--explicitBatch", "--verbose") if flag in known)]
    flags = dict.fromkeys([*ours, *settings["flags"]])  # it refuses a flag that comes twice
    return [f"--onnx={MODEL_FILE}", *flags, *_shape_flags(settings["shapes"], model)]


def _shape_flags(given: Mapping[str, Mapping[str, list[int]]], model: Model) -> list[str]:
    """trtexec refuses shapes for inputs that are static or gone.

    The user's ranges stay while they cover every dynamic input. Otherwise each input has its sample's shape alone.
    """
    dims = model.declared_shapes
    sizes = {name: list(model.samples[name].shape) for name in dims if None in dims[name]}

    def fitted(name: str, shape: list[int]) -> list[int]:
        return [size if dim is None else dim for dim, size in zip(dims[name], shape, strict=True)]

    tables = {flag: {n: table.get(model.origins.get(n, n), []) for n in sizes} for flag, table in given.items()}
    if not tables or any(len(table[name]) != len(dims[name]) for table in tables.values() for name in sizes):
        tables = dict.fromkeys(PROFILE, sizes)
    return [
        f"{flag}=" + ",".join(f"'{name}':{'x'.join(map(str, fitted(name, shape)))}" for name, shape in table.items())
        for flag, table in tables.items()
        if table
    ]


PRESET = Preset(
    name="trtexec",
    summary="TensorRT: build an engine with trtexec",
    options={
        "flags": "your own flags, such as '--fp16 --optShapes=x:1x3x224x224'",
        "inference": "true also runs the engine (default false)",
    },
    settings=_settings,
    needs_inputs=lambda settings, model: bool(model.dynamic_dims),  # their shapes go into the flags
    harmless=("inference",),
    advice="It comes with TensorRT. Put its folder, often /usr/src/tensorrt/bin, on PATH.",
    program="trtexec",
    arguments=_arguments,
    release=r"\[TensorRT (v\d+)\]",
    input_shapes=_input_shapes,
    traits=lambda settings: Traits(parallel="never", names_node=r"Parsing node: (.*) \[\w+\]"),
)
