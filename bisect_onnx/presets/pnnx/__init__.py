"""The `pnnx` preset."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import BadInput
from ...oracles.preset import Preset, Values
from ...oracles.protocol import Traits
from ...runners.job import MODEL_FILE
from ..options import flags, with_choices

if TYPE_CHECKING:
    from ...model.model import Model
    from ...model.tensors.fills import Shape
    from ...oracles.fitting import Correspondence

SAMPLES = "samples"
OPTIONS = {
    "fp16": "0 or 1: store weights in half precision (default 1)",
    "optlevel": "0, 1 or 2 (default 2)",
    "inputshape": f"as for pnnx, such as [1,3,48,320],[1,16]i64. --input-shape implies {SAMPLES}: those of the samples",
    "inputshape2": "a second shape for each input. The dimensions that differ stay dynamic",
    "flags": "further arguments for pnnx, such as 'device=cpu optlevel=1'",
}
VALUES = {"fp16": ("0", "1"), "optlevel": ("0", "1", "2")}
SHAPE_OPTIONS = ("inputshape", "inputshape2")
SHAPE = r"\[((?:\d+(?:,\d+)*)?)\](?:[a-z]+\d+)?"
# What pnnx calls ONNX's element types. It has no name for the others, such as bool.
TYPES = {1: "f32", 2: "u8", 3: "i8", 4: "u16", 5: "i16", 6: "i32", 7: "i64", 10: "f16", 11: "f64", 12: "u32", 13: "u64"}
TYPES |= {14: "c64", 15: "c128", 16: "bf16"}


def settings(options: Mapping[str, str]) -> dict[str, Any]:
    with_choices(options, **VALUES)
    shapes = {key: options[key].replace(" ", "") for key in SHAPE_OPTIONS if key in options}
    for key, text in shapes.items():
        if (key, text) != ("inputshape", SAMPLES) and not re.fullmatch(rf"{SHAPE}(,{SHAPE})*", text):
            raise BadInput(
                f"{key}={text} is not a list of shapes.", f"Write it as in: -O '{key}=[1,3,48,320],[1,16]i64'"
            )
    return {**options, **shapes, **flags(options)}


def _arguments(values: Values) -> list[str]:
    own = [f"{key}={value}" for key, value in values.items() if key != "flags"]
    return [MODEL_FILE, *own, *values.get("flags", ())]


def _by_input(key: str, values: Values, model: Model) -> dict[str, Shape]:
    if values.get(key, SAMPLES) == SAMPLES:
        return {}
    shapes = [tuple(map(int, re.findall(r"\d+", sizes))) for sizes in re.findall(SHAPE, values[key])]
    if len(shapes) != len(model.inputs):
        raise BadInput(
            f"{key} has {len(shapes)} shapes for {len(model.inputs)} inputs.",
            f"Give one for each, in this order: {', '.join(value.name for value in model.inputs)}",
        )
    return {value.name: shape for value, shape in zip(model.inputs, shapes, strict=True)}


def _input_shapes(values: Values, model: Model) -> dict[str, Shape]:
    from ...model.samples.made_up import check_shapes  # it imports onnx

    check_shapes(model.inputs, _by_input("inputshape2", values, model), "inputshape2")
    return _by_input("inputshape", values, model)


def fit(options: Mapping[str, str], fit: Correspondence) -> Mapping[str, str]:
    """pnnx wants a shape and a type for every input. It reads those of a static model from the model."""
    values, model, original = settings(options), fit.model, fit.original.model
    rest = {key: value for key, value in options.items() if key not in SHAPE_OPTIONS}
    if not (model.dynamic_dims and values.keys() & SHAPE_OPTIONS):
        return rest
    tensors = [value.name for value in model.inputs if value.name in model.declared_shapes]
    first = {name: fit.shape(name) for name in tensors}
    second = _by_input("inputshape2", values, original)
    if fit.is_original:
        first |= _by_input("inputshape", values, original)
    elif second:
        second = fit.shapes_with(second) or {}
    types = {value.name: TYPES.get(value.type.tensor_type.elem_type, "") for value in model.inputs}
    tables = {"inputshape": first} | ({"inputshape2": second} if second and second != first else {})
    return rest | {
        key: ",".join(f"[{','.join(map(str, table.get(name, ())))}]{kind}" for name, kind in types.items())
        for key, table in tables.items()
    }


def _remarks(log: str) -> list[str]:
    # On a device there is no driver, and only pnnx's own lines tell of some of them.
    found = re.findall(r"^Left unconverted: (.+)", log, re.MULTILINE) or re.findall(r"^todo (\S+)", log, re.MULTILINE)
    if not (left := sorted(set(" ".join(found).split()))):
        return []
    return [
        f"pnnx ended without an error, but left operators unconverted: {', '.join(left)}.",
        "ncnn may not load the result. To take that for the failure, pass --oracle ncnn.",
    ]


PRESET = Preset(
    name="pnnx",
    summary="pnnx, the converter for ncnn",
    options=OPTIONS,
    settings=settings,
    traits=lambda values: Traits(fixes_shapes=True),
    needs_inputs=lambda values, model: bool(model.dynamic_dims and values.keys() & SHAPE_OPTIONS),
    harmless=tuple(key for key in OPTIONS if key != "flags"),
    remarks=_remarks,
    package="pnnx",
    driver=Path(__file__).with_name("run_pnnx.py"),
    preload=("json", "shutil", "subprocess"),  # on a small model, starting Python is a quarter of a run
    only_launches=True,
    dropped=("torch",),
    bare=("pnnx",),
    program="pnnx",
    arguments=lambda values, model, _: _arguments(values),
    fit=fit,
    fitted=SHAPE_OPTIONS,
    input_shapes=_input_shapes,
    for_input_shape={"inputshape": SAMPLES},
    run_by="ncnn",
)
