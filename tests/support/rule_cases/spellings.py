"""Cases for the rules in spellings.py."""

import numpy as np
from rewrite_cases import IMAGE, X, case, floats, ints

CASES = {
    "fold": [case("w = Transpose(W) y = Add(x, w)", x="fN,M", W="fM,N")],
    "fold-operands": [case("s = Shape(z) y = Reshape(x, s)", x="f2,3", z="f3,2")],
    "write-defaults": [case("y = Conv(x, W)", **IMAGE, W="f2,4,2,2"), case("y = Transpose(x)", **X)],
    "drop-defaults": [case("y = ReduceSum<keepdims=1, noop_with_empty_axes=1>(x, A)", 13, **X, A=ints(1))],
    "positive-axis": [
        *(case(f"y = {op}<axis=-2>(x)", 11, **X) for op in ("Softmax", "Flatten")),
        *(case(f"y = {op}(x, A)", 13, **X, A=ints(0, -1)) for op in ("ReduceSum", "Unsqueeze")),
        case("y = ReduceMax<axes=[-1]>(x)", 11, 13, **X),
        case("y = CumSum(x, A)", 11, **X, A=np.int32(-2)),
    ],
    "name-all-outputs": [
        case(f"{outputs} = LSTM<hidden_size=2>(x, W, R)", x="f3,1,4", W="f1,8,4", R="f1,8,2")
        for outputs in ("y", '"", y')
    ],
    "drop-unread-outputs": [
        case("o, y, c = LSTM<hidden_size=2>(x, W, R)", x="f3,1,4", W="f1,8,4", R="f1,8,2"),
        case("y, i = MaxPool<kernel_shape=[2,2]>(x)", **IMAGE),
    ],
    "skip-identity": [case("a = Identity(x) b = Identity(a) y = Sub(b, z)", **X, z="fM")],
    "indices-in-int32": [
        case("y = Gather(T, i)", T="f8,3", i="i2,N"),
        case("y = Slice(x, S, E)", 11, **X, S=ints(1), E=ints(2**63 - 1)),
    ],
    "equal-ranks": [case("y = Sub(W, x)", **X, W="f"), case("y = Div(x, z)", **X, z="fM")],
    "equal-shapes": [case("y = Sub(x, z)", x="fN,1", z="fM")],
    "swap-operands": [case("y = Mul(x, z)", **X, z="fM")],
    "in-float32": [case("y = Mul(x, W)", x="h2,N", W="h")],
    "function-body": [
        case("y = Elu<alpha=0.5>(x)", 18, **X),
        case("y = LogSoftmax(x)", 13, **X),
        case("y = Shrink<bias=0.5>(x)", **X),
    ],
    "barrier-after": [case("y = Relu(x)", **X)],
    "barrier-before": [case("y = Sub(x, z)", **X, z="fM")],
    "firm-barrier-before": [case("y = Sub(x, z)", x="f2,4", z=floats(-np.inf, -1, 0, 2))],
    "extra-output": [case("r = Relu(x) y = Neg(r)", **X)],
}
INEXACT = {"drop-unread-outputs": {"NaN"}}  # onnxruntime has another MaxPool for one that gives indices
