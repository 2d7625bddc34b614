"""Cases for the rules in spellings.py."""

import numpy as np
from rewrite_cases import IMAGE, X, case, floats, ints

CASES = {
    "fold": [case("w = Transpose(W) y = Add(x, w)", x="fN,M", W="fM,N")],
    "fold-operands": [case("s = Shape(z) y = Reshape(x, s)", x="f2,3", z="f3,2")],
    "write-defaults": [case("y = Conv(x, W)", **IMAGE, W="f2,4,2,2"), case("y = Transpose(x)", **X)],
    "drop-defaults": [case("y = ReduceSum<keepdims=1, noop_with_empty_axes=1>(x, A)", 13, **X, A=ints(1))],
    "positive-axis": [case(f"y = {op}<axis=-2>(x)", 11, **X) for op in ("Softmax", "Flatten")],
    "equal-ranks": [case("y = Sub(W, x)", **X, W="f"), case("y = Div(x, z)", **X, z="fM")],
    "equal-shapes": [case("y = Sub(x, z)", x="fN,1", z="fM")],
    "swap-operands": [case("y = Mul(x, z)", **X, z="fM")],
    "in-float32": [case("y = Mul(x, W)", x="h2,N", W="h")],
    "function-body": [case("y = Elu<alpha=0.5>(x)", 18, **X), case("y = LogSoftmax(x)", 13, **X)],
    "barrier-after": [case("y = Relu(x)", **X)],
    "barrier-before": [case("y = Sub(x, z)", **X, z="fM")],
    "firm-barrier-before": [case("y = Sub(x, z)", x="f2,4", z=floats(-np.inf, -1, 0, 2))],
    "extra-output": [case("r = Relu(x) y = Neg(r)", **X)],
}
INEXACT = {}
