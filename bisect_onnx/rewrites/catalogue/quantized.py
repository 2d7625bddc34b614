"""Quantized operators as arithmetic on floats. The values stay rounded as they were."""

import numpy as np
from onnx import NodeProto

from ...model.graph.scopes import attribute
from ..rule import rule
from ..site import Site, need

LARGE_SUMS = "Sums of integers are made in float32, which rounds those above 16 million."


def _parameter(g: Site, node: NodeProto, slot: int) -> str | float:
    """The scale or the zero point as floats that broadcast along the node's axis."""
    name = node.input[slot] if slot < len(node.input) else ""
    if not name:
        return 0.0
    need(not ((blocks := attribute(node, "block_size")) and blocks.i))
    floats = name if g.dtype(name) == np.float32 else g.cast(name, np.float32)
    if g.shape(name) in ([], [1]):
        return g.reshape(floats, [])
    axis, rank = found.i if (found := attribute(node, "axis")) else 1, g.rank(node.input[0])
    return g.reshape(floats, [-1] + [1] * (rank - 1 - axis % rank))


def _steps(g: Site, quantize: NodeProto) -> str:
    """What a QuantizeLinear gives, as floats."""
    x, dtype = quantize.input[0], g.dtype(quantize.output[0])
    need(g.dtype(x) == g.dtype(quantize.input[1]) == np.float32 and dtype.kind in "iu")
    shifted = g.Add(g.Round(g.Div(x, _parameter(g, quantize, 1))), _parameter(g, quantize, 2))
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


@rule("MatMulInteger", "ConvInteger", caveat=LARGE_SUMS)
def integer_product_in_floats(g: Site) -> str:
    """Compute the product of integers in floats."""
    sides = []
    for slot in (0, 1):
        side = g.cast(g.inputs[slot], np.float32)
        if zero := g.operand(slot + 2):
            is_for_each_column = (g.op, slot, g.rank(zero)) == ("MatMulInteger", 1, 1)
            need(is_for_each_column or g.shape(zero) in ([], [1]))
            side = g.Sub(side, g.cast(zero, np.float32))
        sides.append(side)
    return g.cast(g.write(g.op.removesuffix("Integer"), sides, **g.attributes)[0], np.int32)
