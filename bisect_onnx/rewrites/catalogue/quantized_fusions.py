"""Operators that have quantization built in, as the float operator between DequantizeLinear and QuantizeLinear."""

from typing import Any

import numpy as np

from ..rule import rule
from ..site import Site, need

HALF_STEPS = "A result that is halfway between two quantized values may be rounded to the other one."


def _contrib(*names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names]


def _dequantized(g: Site, slot: int, axis: int = 1) -> str:
    """The operand in this slot, whose scale and zero point follow it. They may be vectors along `axis`."""
    x, scale, zero = (g.operand(slot + offset) for offset in range(3))
    if g.shape(scale) in ([], [1]):
        return g.DequantizeLinear(x, g.reshape(scale, []), zero and g.reshape(zero, []))
    need(g.rank(scale) == 1)
    return g.DequantizeLinear(x, scale, zero and g.Expand(zero, g.constant(g.shape(scale))), axis=axis)


def _quantized(g: Site, result: str, slot: int, like: str) -> str:
    """The scale is in this slot, and the zero point in the next. Without one, the type is that of `like`."""
    zero = g.operand(slot + 1) or g.constant(0, g.dtype(like))
    return g.QuantizeLinear(result, g.reshape(g.inputs[slot], []), g.reshape(zero, []))


def _bias(g: Site, slot: int) -> str:
    """An int32 bias, whose scale is the product of the factors' scales."""
    return g.Mul(g.cast(g.inputs[slot], np.float32), g.Mul(g.inputs[1], g.inputs[4]))


@rule("QLinearConv", "QLinearMatMul", *_contrib("QLinearAdd", "QLinearMul", "QGemm"), caveat=HALF_STEPS)
def quantized_pair_apart(g: Site) -> str:
    """Dequantize both operands, use the float operator, and quantize the result."""
    need(g.dtype(g.inputs[1]) == np.float32)
    if g.op == "QGemm":
        operands = [_dequantized(g, 0), _dequantized(g, 3, axis=0 if g.get("transB") else 1)]
        bias = _bias(g, 6) if g.operand(6) else g.constant([0], np.float32)
        result = g.Gemm(*operands, bias, **g.attributes, beta=g.get("alpha"))
        return _quantized(g, result, 7, g.x) if g.operand(7) else result
    operands = [_dequantized(g, 0, axis=-2), _dequantized(g, 3, axis=0 if g.op == "QLinearConv" else -1)]
    operands += [_bias(g, 8)] if g.operand(8) else []
    return _quantized(g, g.write(g.op.removeprefix("QLinear"), operands, **g.attributes)[0], 6, g.x)


def _on_channels_last(g: Site, op: str, x: str, attributes: dict[str, Any]) -> str:
    rank = g.rank(x)
    [result] = g.write(op, [g.Transpose(x, perm=[0, rank - 1, *range(1, rank - 1)])], **attributes)
    return g.Transpose(result, perm=[0, *range(2, rank), 1])


def _softmax(g: Site, x: str) -> str:
    """The attribute `opset` says whose Softmax is meant. Before 13, it takes all axes from `axis` on as one."""
    axis = g.get("axis", -1)
    if (g.get("opset") < 13) == (g.opset < 13) or axis == -1 or axis == g.rank(x) - 1:
        return g.Softmax(x, axis=axis)
    need(g.get("opset") < 13)
    return g.reshape(g.Softmax(g.Flatten(x, axis=axis), axis=1), g.shape(x))


UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")


@rule(*_contrib(*(f"QLinear{name}" for name in UNARY)), caveat=HALF_STEPS)
def quantized_single_apart(g: Site) -> str:
    """Dequantize the operand, use the float operator, and quantize the result."""
    op, x, attributes = g.op.removeprefix("QLinear"), _dequantized(g, 0), g.attributes
    if op == "Softmax":
        result = _softmax(g, x)
    elif attributes.pop("channels_last", 0):
        result = _on_channels_last(g, op, x, attributes)
    else:
        [result] = g.write(op, [x], **attributes)
    return _quantized(g, result, 3, g.x)


@rule(*_contrib("QLinearConcat", "QLinearWhere"), caveat=HALF_STEPS)
def quantized_choice_apart(g: Site) -> str:
    """Dequantize the operands, use the float operator, and quantize the result."""
    if g.op == "QLinearWhere":
        return _quantized(g, g.Where(g.x, _dequantized(g, 1), _dequantized(g, 4)), 7, g.inputs[1])
    parts = [_dequantized(g, slot) for slot in range(2, len(g.inputs), 3)]
    return _quantized(g, g.Concat(*parts, axis=g.get("axis")), 0, g.inputs[2])


@rule(*_contrib("DynamicQuantizeMatMul", "MatMulIntegerToFloat"))
def scaled_integer_product_apart(g: Site) -> str:
    """Write it with MatMulInteger, Cast and Mul."""
    if g.op == "DynamicQuantizeMatMul":
        x, x_scale, x_zero = g.write("DynamicQuantizeLinear", [g.x], 3)
        weights, scale, zero, bias = map(g.operand, range(1, 5))
    else:
        x, weights, x_scale, scale, x_zero, zero, bias = map(g.operand, range(7))
    sums = g.cast(g.MatMulInteger(x, weights, x_zero, zero), g.dtype(scale))
    result = g.Mul(sums, g.Mul(x_scale, scale))
    return g.Add(result, bias) if bias else result
