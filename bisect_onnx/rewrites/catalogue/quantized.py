"""Quantized operators as arithmetic on floats. The values stay rounded as they were."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from ...model.graph.scopes import attribute
from ..rule import rule
from ..site import Site, need
from .formulas import WHOLE_FLOATS, as_type, minus_one_if_negative, rounded_by_floors
from .layers import MOST_WEIGHTS
from .regions import RESHAPES, Region, repeat, upstream

LARGE_SUMS = "Sums of integers are made in float32, which rounds those above 16 million."
QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear")
PRODUCTS = ("MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv")
MOVES = (*RESHAPES, "Gather", "Transpose", "Slice", "Split", "MaxPool")
OPERATORS = (*QUANTIZERS, *PRODUCTS, *MOVES, "Cast", "Mul")


def _rounded(g: Site, x: str) -> str:
    return g.Round(x) if g.opset >= 11 else rounded_by_floors(g, x)


def _parameter(g: Site, node: NodeProto, slot: int) -> str | float:
    """The scale or the zero point as floats that broadcast along the node's axis."""
    name = node.input[slot] if slot < len(node.input) else ""
    if not name:
        return 0.0
    floats = as_type(g, name, np.float32)
    if g.shape(name) in ([], [1]):
        return g.reshape(floats, [])
    axis, rank = found.i if (found := attribute(node, "axis")) else 1, g.rank(node.input[0])
    if (blocks := attribute(node, "block_size")) and blocks.i:
        need(math.prod(shape := g.shape(node.input[0])) <= MOST_WEIGHTS)
        return g.Gather(floats, g.constant(np.arange(shape[axis]) // blocks.i), axis=axis)
    return g.reshape(floats, [-1] + [1] * (rank - 1 - axis % rank))


def _steps(g: Site, quantize: NodeProto) -> str:
    """What a QuantizeLinear gives, as floats."""
    x, dtype = quantize.input[0], g.dtype(quantize.output[0])
    need(g.dtype(x) == g.dtype(quantize.input[1]) == np.float32 and dtype.kind in "iu")
    shifted = g.Add(_rounded(g, g.Div(x, _parameter(g, quantize, 1))), _parameter(g, quantize, 2))
    return g.clip(shifted, np.iinfo(dtype).min, np.iinfo(dtype).max)


def _range(g: Site, x: str, keepdims: int) -> tuple[str, str]:
    """The scale and the zero point that DynamicQuantizeLinear finds, as floats."""
    below, above = (g.Relu(g.ReduceMax(side, keepdims=keepdims)) for side in (g.Mul(x, -1), x))
    step = g.Div(g.Add(below, above), 255)
    scale = g.Add(step, g.Add(minus_one_if_negative(g, g.Mul(step, -1)), 1))  # 1 if all values are 0
    return scale, _rounded(g, g.Div(below, scale))


class Steps(Region):
    """The integers of quantized tensors as float32. It takes in the nodes before with these `operators`."""

    def __init__(self, g: Site, operators: Sequence[str] = (), are_sums_small: bool = True) -> None:
        super().__init__(g)
        self._operators, self._are_sums_small = operators, are_sums_small

    def inner_node(self, name: str) -> Site | None:
        g, old = self.g, upstream(self.g, name, self._operators)
        if old is None or old.op in (*QUANTIZERS, *PRODUCTS):
            return old
        if old.op in MOVES:
            return old if g.dtype(name) in (np.int8, np.uint8) and len(old.node.output) == 1 else None
        if old.op == "Cast":
            return old if g.dtype(name) == np.float32 and upstream(g, old.x, PRODUCTS) else None
        return old if any(upstream(g, operand, QUANTIZERS) for operand in old.inputs) else None  # a Mul of scales

    def enter(self, name: str) -> str:
        return as_type(self.g, name, np.float32)

    def rewrite(self, old: Site) -> list[str]:
        g = self.g
        if old.op == "QuantizeLinear":
            return [_steps(g, old.node)]
        if old.op == "DynamicQuantizeLinear":
            scale, zero = _range(g, old.x, keepdims=1)  # few devices have scalars
            return [g.clip(g.Add(_rounded(g, g.Div(old.x, scale)), zero), 0, 255), scale, zero]
        if old.op in PRODUCTS:
            return [self._requantized(old) if old.op.startswith("QLinear") else self._product(old)]
        if old.op == "Mul":
            need(g.dtype(old.y) == np.float32)
            return [g.Mul(*map(self.of, old.inputs))]
        return [self.of(old.x)] if old.op == "Cast" else repeat(g, old, [self.of(old.x), *old.inputs[1:]])

    def dequantized(self) -> str:
        g = self.g
        need(g.dtype(g.y) == np.float32)
        return g.Mul(g.Sub(self.of(g.x), _parameter(g, g.node, 2)), _parameter(g, g.node, 1))

    def _for_side(self, old: Site, parameter: str, side: int) -> str:
        """A scale or zero point as floats that broadcast over the first or the second factor of a product."""
        g, floats = self.g, self.of(parameter)
        if source := self.inner_node(parameter):
            need(source.y in old.inputs)  # it has the rank of that factor
            return floats
        if g.shape(parameter) in ([], [1]):
            return g.reshape(floats, [])
        if "Conv" in old.op:
            need(side == 1)
            return g.reshape(floats, [-1] + [1] * (g.rank(old.x) - 1))
        return g.reshape(floats, [-1, 1]) if side == 0 and g.rank(parameter) == 1 else floats

    def _product(self, old: Site) -> str:
        """That of both factors less their zero points."""
        g, factors = self.g, []
        for side, (slot, zero_slot) in enumerate(((0, 2), (3, 5)) if "QLinear" in old.op else ((0, 2), (1, 3))):
            factor, zero = self.of(old.inputs[slot]), old.operand(zero_slot)
            factors.append(g.Sub(factor, self._for_side(old, zero, side)) if zero else factor)
        need(not self._are_sums_small or _has_small_sums(old, factors[1]))
        return g.write("Conv" if "Conv" in old.op else "MatMul", factors, **old.attributes)[0]

    def _requantized(self, old: Site) -> str:
        g, sums = self.g, self._product(old)
        first, second, own = (self._for_side(old, old.inputs[slot], side) for slot, side in ((1, 0), (4, 1), (6, 0)))
        scale = g.Div(g.Mul(first, second), own)
        if old.op == "QLinearConv":
            along_channels = [-1] + [1] * (g.rank(old.x) - 2)
            scale = g.reshape(scale, along_channels)
            sums = g.Add(sums, g.reshape(self.of(old.inputs[8]), along_channels)) if old.operand(8) else sums
        need((dtype := g.dtype(old.inputs[7])).kind in "iu")
        steps = g.Add(_rounded(g, g.Mul(sums, scale)), self._for_side(old, old.inputs[7], 0))
        return g.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max)


def _has_small_sums(product: Site, weights: str) -> bool:
    """Whether float32 holds every sum exactly, whatever the first factor is."""
    shape = product.shape(weights)
    axes = tuple(range(1, len(shape))) if "Conv" in product.op else (max(0, len(shape) - 2),)
    if product.facts.is_constant(weights):
        return bool(255 * np.abs(product.value(weights)).sum(axes).max() <= WHOLE_FLOATS)
    return 255 * 255 * math.prod(shape[axis] for axis in axes) <= WHOLE_FLOATS


def _without_integers(g: Site, are_sums_small: bool) -> str:
    steps = Steps(g, OPERATORS, are_sums_small)
    if g.op == "DequantizeLinear":
        need(steps.inner_node(g.x))
        return steps.dequantized()
    # The end of a dynamically quantized layer: its sums, cast to floats, times its scales.
    need(any(old and old.op == "Cast" for old in map(steps.inner_node, g.inputs)))
    need(all(g.rank(steps.of(name)) <= g.rank(g.y) for name in g.inputs))
    return steps.rewrite(g)[0]


@rule("DequantizeLinear", "Mul", through=OPERATORS)
def round_in_floats(g: Site) -> str:
    """Compute the quantized values that it reads in floats from the start, and round them as before."""
    return _without_integers(g, are_sums_small=True)


@rule("DequantizeLinear", "Mul", caveat=LARGE_SUMS, through=OPERATORS)
def round_large_sums_in_floats(g: Site) -> str:
    """Compute the quantized products that it reads in floats from the start, and round them as before."""
    return _without_integers(g, are_sums_small=False)


@rule("DequantizeLinear")
def dequantize_by_formula(g: Site) -> str:
    """Write it with Cast, Sub and Mul."""
    return Steps(g).dequantized()


@rule("QuantizeLinear")
def quantize_by_formula(g: Site) -> str:
    """Write it with Round, Clip and Cast."""
    return g.cast(_steps(g, g.node), g.dtype(g.y))


@rule("DynamicQuantizeLinear")
def dynamic_quantize_by_formula(g: Site) -> list[str]:
    """Find the range with ReduceMax, and use QuantizeLinear."""
    scale, zero = _range(g, g.x, keepdims=0)
    zero = g.cast(zero, np.uint8)
    return [g.QuantizeLinear(g.x, scale, zero), scale, zero]


@rule(*PRODUCTS)
def small_integer_product_in_floats(g: Site) -> str:
    """Compute the product of integers in floats, which hold all its sums."""
    return g.cast(Steps(g).rewrite(g)[0], g.dtype(g.y))


@rule(*PRODUCTS, caveat=LARGE_SUMS)
def integer_product_in_floats(g: Site) -> str:
    """Compute the product of integers in floats."""
    return g.cast(Steps(g, are_sums_small=False).rewrite(g)[0], g.dtype(g.y))
