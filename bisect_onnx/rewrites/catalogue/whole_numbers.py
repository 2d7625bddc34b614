"""Whole computations on truth values and integers, in another type."""

import math
from functools import reduce
from typing import Any

import numpy as np
from onnx import NodeProto

from ...model.tensors.fills import is_float
from ..kinds import LARGEST_HALF
from ..rule import rule
from ..site import Site, need
from .regions import RESHAPES, Region, is_last, repeat, upstream

LARGEST_EXACT, MOST_TRACED = 2**24, 1 << 20
GATHERS = ("Gather", "GatherElements", "GatherND")
# Only the first operand of these holds values. The others are shapes, axes and indices.
MOVES = (*RESHAPES, *GATHERS, "Expand", "Tile", "Transpose", "Slice", "Split", "Trilu")
TOTALS = ("ReduceSum", "ReduceMax", "ReduceMin", "CumSum")
SAME_IN_FLOATS = ("Add", "Sub", "Mul", "Neg", "Abs", "Sign", "Min", "Max", "Clip", "Concat")
COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
LOGIC = ("And", "Or", "Xor", "Not")
OPERATORS = (*MOVES, *TOTALS, *SAME_IN_FLOATS, *COMPARISONS, *LOGIC, "Pad", "Div", "Mod", "Where", "Cast")
WHOLE_TYPES = (np.bool_, np.int32, np.int64)  # sums of narrower and of unsigned integers wrap around


def value_slots(node: NodeProto) -> list[int]:
    slots = [0] if node.op_type in (*MOVES, *TOTALS) else [0, 2] if node.op_type == "Pad" else range(len(node.input))
    return [slot for slot in slots if slot < len(node.input) and node.input[slot]]


def _continues(node: NodeProto, slot: int) -> bool:
    return node.op_type in OPERATORS and slot in value_slots(node)


class Floats(Region):
    """Each tensor as float32, in which false is 0 and true is 1."""

    def __init__(self, g: Site) -> None:
        super().__init__(g)
        self._is_whole: dict[str, bool] = {}

    def is_whole(self, name: str, steps: int = 16) -> bool:
        """Whether the tensor holds whole numbers only. Floats do if they were computed from such without dividing."""
        g = self.g
        if not is_float(g.dtype(name)):
            return True
        if g.facts.is_constant(name):
            return bool(((value := g.value(name)) == np.rint(value.clip(-LARGEST_HALF, LARGEST_HALF))).all())
        if name not in self._is_whole:
            old = upstream(g, name, (*MOVES, *SAME_IN_FLOATS, "Cast", "Where")) if steps else None
            operands = [old.inputs[slot] for slot in value_slots(old.node)] if old else []
            self._is_whole[name] = bool(operands) and all(self.is_whole(operand, steps - 1) for operand in operands)
        return self._is_whole[name]

    def inner_node(self, name: str) -> Site | None:
        g = self.g
        if (old := upstream(g, name, OPERATORS)) is None:
            # Arithmetic cannot keep out the infinity or NaN that such a test is there to catch.
            need(not upstream(g, name, ("IsNaN", "IsInf")))
        return old if old and self.takes(old) else None

    def takes(self, old: Site) -> bool:
        g = self.g
        if is_float(g.dtype(old.y)):
            return self.is_whole(old.y)
        if old.op in COMPARISONS:
            constants = [g.value(operand) for operand in old.inputs if g.facts.is_constant(operand)]
            if g.dtype(old.x) == np.float64 or not all(np.isfinite(c).all() for c in constants if is_float(c.dtype)):
                return False
        return g.dtype(old.y) in WHOLE_TYPES

    def enter(self, name: str) -> str:
        g = self.g
        need(g.dtype(name).kind not in "OSUc")
        if g.facts.is_constant(name) and not is_float(g.dtype(name)):
            need((np.abs(g.value(name).astype(float)) <= LARGEST_EXACT).all())
        return as_type(g, name, np.float32)

    def rewrite(self, old: Site) -> list[str]:
        g, slots = self.g, value_slots(old.node)
        if old.op == "Where":
            return [self.choose(self.of(old.x), *map(self.of, old.inputs[1:]))]
        operands = [self.of(name) if slot in slots else name for slot, name in enumerate(old.inputs)]
        if old.op in COMPARISONS:
            return [self._compare(old, *operands)]
        if old.op in LOGIC:
            return [self._logic(old.op, *operands)]
        if old.op in ("Div", "Mod"):
            return [self._divide(old, *operands)]
        if old.op == "Cast":
            return [self._convert(old, operands[0])]
        if old.op in GATHERS and (shape := _kept_in_order(g, old)) is not None:
            kept, wanted = g.reshape(operands[0], shape), g.shape(old.y)
            return [kept if shape == wanted else g.Expand(kept, g.constant(wanted))]
        return operands if old.op == "Identity" else repeat(g, old, operands)

    def choose(self, condition: str, first: str, second: str) -> str:
        """Where, for a condition of 0 and 1 that has the type of the two sides."""
        g, sides = self.g, [(first, True), (second, False)]
        shapes = [g.facts.shape(name) for name in (condition, first, second)]
        for index, (side, _) in enumerate(sides):
            if g.facts.is_constant(side) and not g.value(side).any():
                rest = shapes[0], shapes[2 - index]
                is_scalar = g.value(side).size == 1 and g.rank(side) <= g.rank(condition)
                if is_scalar or shapes[1 + index] in rest:
                    del sides[index]
                    break
        return reduce(g.Add, (self._weigh(side, condition, when) for side, when in sides))

    def _weigh(self, side: str, condition: str, when: bool) -> str:
        """The side where the condition is `when`, and 0 elsewhere."""
        g = self.g
        if g.facts.is_constant(side):
            need(not np.isnan(value := g.value(side)).any())
            if (np.abs(value) > LARGEST_HALF).any():
                # It is infinite, at least in half precision, and 0 times that is NaN. So the factors are 1 and -1.
                sign = g.Add(g.Mul(condition, 2 if when else -2), -1 if when else 1)
                return g.Mul(g.Relu(g.Mul(sign, np.abs(value))), np.sign(value))
        weight = condition if when else g.Sub(1, condition)
        return g.Mul(weight, side) if g.facts.is_constant(side) else g.Mul(side, weight)

    def _is_positive(self, x: str, is_whole: bool) -> str:
        clipped = self.g.clip(x, 0, 1)
        return clipped if is_whole else self.g.Ceil(clipped)

    def _compare(self, old: Site, a: str, b: str) -> str:
        g = self.g
        excess = g.Sub(b, a) if old.op in ("Less", "GreaterOrEqual") else g.Sub(a, b)
        differs = self._is_positive(g.Abs(excess) if old.op == "Equal" else excess, all(map(self.is_whole, old.inputs)))
        return g.Sub(1, differs) if old.op.endswith("Equal") else differs

    def _logic(self, op: str, a: str, b: str = "") -> str:
        g = self.g
        if op == "Not":
            return g.Sub(1, a)
        if op == "And":
            return g.Mul(a, b)
        return g.clip(g.Add(a, b), 0, 1) if op == "Or" else g.Abs(g.Sub(a, b))

    def _divide(self, old: Site, a: str, b: str) -> str:
        # Adding a half keeps the quotient away from whole numbers, where its last bit would decide the Floor.
        g = self.g
        if old.op == "Mod" and not old.get("fmod"):
            quotient = g.Floor(g.Div(g.Add(a, g.Mul(g.Sign(b), 0.5)), b))
        else:
            quotient = g.Mul(g.Floor(g.Div(g.Add(g.Abs(a), 0.5), g.Abs(b))), g.clip(g.Mul(a, b), -1, 1))
        return quotient if old.op == "Div" else g.Sub(a, g.Mul(quotient, b))

    def _convert(self, old: Site, x: str) -> str:
        g, is_whole = self.g, self.is_whole(old.x)
        if g.dtype(old.y) == np.bool_ and g.dtype(old.x) != np.bool_:
            return self._is_positive(g.Abs(x), is_whole)
        return x if is_whole else g.Add(g.Floor(g.Relu(x)), g.Ceil(g.clip(x, -math.inf, 0)))


def as_type(g: Site, x: str, dtype: Any) -> str:
    if g.dtype(x) == dtype:
        return x
    return g.constant(g.value(x).astype(dtype), dtype) if g.facts.is_constant(x) else g.cast(x, dtype)


def _kept_in_order(g: Site, old: Site) -> list[int] | None:
    """If constant indices take all elements in their order, or repeat them along axes: the shape without repeats."""
    shape = g.facts.shape(old.x)
    if not (shape and 0 < math.prod(shape) <= MOST_TRACED and g.facts.is_constant(old.inputs[1])):
        return None
    positions = np.arange(math.prod(shape))
    picked = g.value(repeat(g, old, [g.constant(positions.reshape(shape)), old.inputs[1]])[0])
    for axis in range(picked.ndim if picked.size else 0):
        if (picked == (first := picked.take([0], axis))).all():
            picked = first
    return list(picked.shape) if np.array_equal(picked.ravel(), positions) else None


@rule("Where", through=OPERATORS)
def condition_in_floats(g: Site) -> str:
    """Compute its condition with floats of 0 and 1 from the start, and weigh each side with that."""
    need(is_float(dtype := g.dtype(g.y)))
    floats = Floats(g)
    # A side of whole numbers may be what the condition was computed from.
    operands = [as_type(g, floats.of(name), dtype) if floats.is_whole(name) else name for name in g.inputs]
    return floats.choose(*operands)


@rule("Cast", through=OPERATORS)
def cast_from_floats(g: Site) -> str:
    """Compute the truth values or integers that it reads with floats from the start."""
    need(is_float(g.dtype(g.y)) and not is_float(g.dtype(g.x)))
    floats = Floats(g)
    need(floats.inner_node(g.x))
    return as_type(g, floats.of(g.x), g.dtype(g.y))


@rule(*OPERATORS, through=OPERATORS)
def whole_numbers_in_floats(g: Site) -> list[str]:
    """Compute these truth values or integers with floats from the start, and cast only the result."""
    need(g.dtype(g.y) in WHOLE_TYPES and is_last(g, _continues))
    floats = Floats(g)
    need(floats.takes(g))
    results = floats.rewrite(g)
    need({g.op, *floats.taken} != {"Cast"})
    return [g.cast(result, g.dtype(name)) for result, name in zip(results, g.node.output, strict=True)]


class Narrow(Region):
    """Each int64 tensor as int32, and any other as it is."""

    def inner_node(self, name: str) -> Site | None:
        old = upstream(self.g, name, OPERATORS)
        # Truth values belong to the region too, as a Where or a Cast leads from them back to integers.
        return old if old and self.g.dtype(name) in (np.int64, np.bool_) else None

    def enter(self, name: str) -> str:
        g = self.g
        if g.dtype(name) != np.int64:
            return name
        need(not g.facts.is_constant(name) or np.array_equal(g.value(name), g.value(name).astype(np.int32)))
        return as_type(g, name, np.int32)

    def rewrite(self, old: Site) -> list[str]:
        g, slots = self.g, value_slots(old.node)
        if old.op == "Cast" and g.dtype(old.y) in (np.int32, np.int64):
            return [as_type(g, self.of(old.x), np.int32)]
        if old.op in ("Gather", "GatherElements"):
            slots = [0, 1]
        return repeat(g, old, [self.of(name) if slot in slots else name for slot, name in enumerate(old.inputs)])


@rule(*OPERATORS, through=OPERATORS)
def int64_as_int32(g: Site) -> list[str]:
    """Compute with int32 from the start, in place of int64."""
    slots = [0, 1] if g.op in ("Gather", "GatherElements") else value_slots(g.node)
    need(any(g.dtype(g.inputs[slot]) == np.int64 for slot in slots))
    need(g.dtype(g.y) != np.int64 or is_last(g, _continues))
    narrow = Narrow(g)
    results = narrow.rewrite(g)
    need(g.op != "Cast" or narrow.taken)
    return [as_type(g, result, g.dtype(name)) for result, name in zip(results, g.node.output, strict=True)]
