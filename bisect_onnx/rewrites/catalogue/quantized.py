"""Quantized operators as arithmetic on floats. The values stay rounded as they were."""

import math

import numpy as np
from onnx import NodeProto

from ...model.graph.scopes import attribute
from ..rule import rule
from ..site import Site, need
from .formulas import WHOLE_FLOATS, as_type, minus_one_if_negative, rounded_by_floors
from .layers import MOST_WEIGHTS, per_channel

LARGE_SUMS = "Sums of integers are made in float32, which rounds those above 16 million."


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


def _scaled(g: Site, steps: str) -> str:
    need(g.dtype(g.y) == np.float32)
    return g.Mul(g.Sub(steps, _parameter(g, g.node, 2)), _parameter(g, g.node, 1))


@rule("DequantizeLinear", through=("QuantizeLinear",))
def round_in_floats(g: Site) -> str:
    """Quantize and dequantize with Round and Clip, without integers."""
    return _scaled(g, _steps(g, g.producer(g.x, "QuantizeLinear")))


@rule("DequantizeLinear")
def dequantize_by_formula(g: Site) -> str:
    """Write it with Cast, Sub and Mul."""
    return _scaled(g, g.cast(g.x, np.float32))


@rule("QuantizeLinear")
def quantize_by_formula(g: Site) -> str:
    """Write it with Round, Clip and Cast."""
    return g.cast(_steps(g, g.node), g.dtype(g.y))


@rule("DynamicQuantizeLinear")
def dynamic_quantize_by_formula(g: Site) -> list[str]:
    """Find the range with ReduceMax, and use QuantizeLinear."""
    below, above = (g.Relu(g.ReduceMax(side, keepdims=0)) for side in (g.Mul(g.x, -1), g.x))
    step = g.Div(g.Add(below, above), 255)
    scale = g.Add(step, g.Add(minus_one_if_negative(g, g.Mul(step, -1)), 1))  # 1 if all values are 0
    zero = g.cast(_rounded(g, g.Div(below, scale)), np.uint8)
    return [g.QuantizeLinear(g.x, scale, zero), scale, zero]


def _for_side(g: Site, parameter: str, side: int) -> str:
    """A scale or zero point as floats that broadcast over the first or the second factor of the node's product."""
    floats = as_type(g, parameter, np.float32)
    if g.shape(parameter) in ([], [1]):
        return g.reshape(floats, [])
    if "Conv" in g.op:
        need(side == 1)
        return g.reshape(floats, [-1] + [1] * (g.rank(g.x) - 1))
    return g.reshape(floats, [-1, 1]) if side == 0 and g.rank(parameter) == 1 else floats


def _centred_factors(g: Site) -> list[str]:
    """Both factors less their zero points, as floats."""
    factors = []
    for side, (slot, zero_slot) in enumerate(((0, 2), (3, 5)) if g.op.startswith("QLinear") else ((0, 2), (1, 3))):
        factor, zero = g.cast(g.inputs[slot], np.float32), g.operand(zero_slot)
        factors.append(g.Sub(factor, _for_side(g, zero, side)) if zero else factor)
    return factors


def _has_small_sums(g: Site, weights: str) -> bool:
    """Whether float32 holds every sum exactly, whatever the first factor is."""
    shape = g.shape(weights)
    axes = tuple(range(1, len(shape))) if "Conv" in g.op else (max(0, len(shape) - 2),)
    if g.facts.is_constant(weights):
        return bool(255 * np.abs(g.value(weights)).sum(axes).max() <= WHOLE_FLOATS)
    return 255 * 255 * math.prod(shape[axis] for axis in axes) <= WHOLE_FLOATS


def _product(g: Site, are_sums_small: bool) -> str:
    factors = _centred_factors(g)
    need(not are_sums_small or _has_small_sums(g, factors[1]))
    return g.write("Conv" if "Conv" in g.op else "MatMul", factors, **g.attributes)[0]


@rule("MatMulInteger", "ConvInteger")
def small_integer_product_in_floats(g: Site) -> str:
    """Compute the product of integers in floats, which hold all its sums."""
    return g.cast(_product(g, are_sums_small=True), np.int32)


@rule("MatMulInteger", "ConvInteger", caveat=LARGE_SUMS)
def integer_product_in_floats(g: Site) -> str:
    """Compute the product of integers in floats."""
    return g.cast(_product(g, are_sums_small=False), np.int32)


def _requantized(g: Site, sums: str) -> str:
    """The result of a QLinearConv or QLinearMatMul, from its sums of integers."""
    scale = g.Div(g.Mul(_for_side(g, g.inputs[1], 0), _for_side(g, g.inputs[4], 1)), _for_side(g, g.inputs[6], 0))
    if g.op == "QLinearConv":
        scale = per_channel(g, scale)
        sums = g.Add(sums, per_channel(g, g.cast(g.inputs[8], np.float32))) if g.operand(8) else sums
    need((dtype := g.dtype(g.inputs[7])).kind in "iu")
    steps = g.Add(_rounded(g, g.Mul(sums, scale)), _for_side(g, g.inputs[7], 0))
    return g.cast(g.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


@rule("QLinearConv", "QLinearMatMul")
def small_quantized_product_in_floats(g: Site) -> str:
    """Compute the product in floats, which hold all its sums, and round it as before."""
    return _requantized(g, _product(g, are_sums_small=True))


@rule("QLinearConv", "QLinearMatMul", caveat=LARGE_SUMS)
def quantized_product_in_floats(g: Site) -> str:
    """Compute the product in floats, and round it as before."""
    return _requantized(g, _product(g, are_sums_small=False))
