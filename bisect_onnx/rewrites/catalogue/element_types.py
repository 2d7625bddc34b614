"""One node on integers or truth values, computed in a type that more converters have."""

from typing import Any

import numpy as np
from onnx import helper

from ..rule import rule
from ..site import Site, need
from .formulas import WHOLE_FLOATS, as_type

COMPARISONS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
# Their results are truth values, positions, or no larger than an operand.
CHOICES = (
    *COMPARISONS,
    "Max",
    "Min",
    "Clip",
    "Relu",
    "Sign",
    "Where",
    "ReduceMax",
    "ReduceMin",
    "ArgMax",
    "ArgMin",
    "TopK",
)
ARITHMETIC = ("Add", "Sub", "Mul", "Neg", "Abs")
SUMS = ("ReduceSum", "ReduceProd", "CumSum", "MatMul")
ONE_OPERAND = ("ReduceMax", "ReduceMin", "ReduceSum", "ReduceProd", "CumSum", "TopK")  # the others are axes or k


def _data_type(g: Site) -> np.dtype[Any]:
    return g.dtype(g.inputs[1] if g.op == "Where" else g.x)


def _is_narrow(g: Site) -> bool:
    return _data_type(g).kind in "biu" and _data_type(g).itemsize < 4


def _computed_in(g: Site, dtype: Any, limit: int) -> list[str]:
    """The node between Casts. Constants must be within ±`limit`."""
    slots = [0] if g.op in ONE_OPERAND else range(g.op == "Where", len(g.inputs))
    operands = list(g.inputs)
    for slot in (slot for slot in slots if operands[slot]):
        if g.facts.is_constant(operands[slot]):
            need((np.abs(g.value(operands[slot]).astype(float)) <= limit).all())
        operands[slot] = g.cast(operands[slot], dtype)
    first, *rest = g.again(*operands)
    return [as_type(g, first, g.dtype(g.y)), *rest]


@rule(*CHOICES)
def narrow_type_in_floats(g: Site) -> list[str]:
    """Cast its truth values or short integers to float32."""
    need(_is_narrow(g) and (g.op != "Equal" or g.opset >= 11))
    return _computed_in(g, np.float32, WHOLE_FLOATS)


@rule(*CHOICES, *ARITHMETIC, "Div", "Mod")
def narrow_type_in_int32(g: Site) -> list[str]:
    """Cast its truth values or short integers to int32."""
    need(_is_narrow(g))
    return _computed_in(g, np.int32, np.iinfo(np.int32).max)


@rule(*CHOICES, *ARITHMETIC, *SUMS, "Div", "Mod", caveat="The node's integers must fit into 32 bits.")
def int64_node_in_int32(g: Site) -> list[str]:
    """Cast its 64-bit integers to int32."""
    need(_data_type(g).kind in "iu" and _data_type(g).itemsize == 8)
    return _computed_in(g, np.int32, np.iinfo(np.int32).max)


@rule(*CHOICES, *ARITHMETIC, *SUMS, caveat="The node's integers must be within ±16 million, as float32 rounds others.")
def integer_node_in_floats(g: Site) -> list[str]:
    """Cast its integers to float32."""
    need(_data_type(g).kind == "i" and not _is_narrow(g) and (g.op != "Equal" or g.opset >= 11))
    return _computed_in(g, np.float32, WHOLE_FLOATS)


@rule("CastLike")
def cast_like_as_cast(g: Site) -> str:
    """Name the type in a Cast."""
    return g.Cast(g.x, to=helper.np_dtype_to_tensor_dtype(g.dtype(g.inputs[1])), **g.attributes)


@rule("Cast")
def truth_by_comparing(g: Site) -> str:
    """Ask whether it differs from 0."""
    need(g.dtype(g.y).kind == "b" and g.dtype(g.x).kind in "fiu" and g.opset >= 11)
    return g.Not(g.Equal(g.x, 0))


@rule("Cast")
def truth_as_where(g: Site) -> str:
    """Choose 1 or 0 with Where."""
    need(g.dtype(g.x).kind == "b" and g.dtype(g.y).kind in "fi")
    return g.Where(g.x, g.constant(1, g.dtype(g.y)), g.constant(0, g.dtype(g.y)))
