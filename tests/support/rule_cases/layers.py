"""Cases for the rules in layers.py."""

import numpy as np
from rewrite_cases import IMAGE, ROW, X, case, positive

STATISTICS = {"S": "f4", "B": "f4", "U": "f4", "V": positive(4)}

CASES = {
    "batch-norm-as-affine": [
        case("y = BatchNormalization<epsilon=0.1>(x, S, B, U, V)", x=x, S=f"f{c}", B=f"f{c}", U=f"f{c}", V=positive(c))
        for x, c in (("f2,4,N,M", 4), ("f3,4", 4), ("f5", 1))
    ],
    "training-batch-norm-by-formula": [
        case(f"{outputs} = BatchNormalization<training_mode=1>(x, S, B, U, V)", 14, **IMAGE, **STATISTICS)
        for outputs in ("y, m, v", "n, y, v", "n, m, y")
    ],
    "layer-norm-by-formula": [
        case("y = LayerNormalization(x, S, B)", 17, **X, S="fM", B="fM"),
        case("y = LayerNormalization<axis=1>(x, S)", 17, **X, S="fN,M"),
        case("n, y = LayerNormalization(x, S)", 17, **X, S="fM"),
        case("n, m, y = LayerNormalization(x, S)", 17, **X, S="fM"),
    ],
    "rms-norm-by-formula": [case("y = SimplifiedLayerNormalization<axis=1>(x, S)", 13, **X, S="fN,M")],
    "instance-norm-by-formula": [case("y = InstanceNormalization(x, S, B)", **IMAGE, S="f4", B="f4")],
    "group-norm-as-instance-norm": [case("y = GroupNormalization<num_groups=2>(x, S, B)", 21, **IMAGE, S="f4", B="f4")],
    "mean-variance-norm-by-formula": [
        case("y = MeanVarianceNormalization(x)", 13, **IMAGE),
        case("y = MeanVarianceNormalization<axes=[2]>(x)", 13, **ROW),
    ],
    "lp-norm-by-formula": [case(f"y = LpNormalization<p={p}>(x)", x=np.float32([[0, 0], [3, -4]])) for p in (1, 2)],
    "lrn-by-formula": [case(f"y = LRN<size={size}, alpha=0.5, bias=2.0>(x)", **IMAGE) for size in (3, 5)],
    "softmax-by-formula": [case("y = Softmax<axis=1>(x)", **X), case("y = LogSoftmax(x)", **X)],
    "softmax-over-rows": [case("y = Softmax<axis=1>(x)", **X), case("y = LogSoftmax(x)", **X)],
}
INEXACT = {
    "layer-norm-by-formula": {"infinite"},  # only in the mean that it can return
    "lp-norm-by-formula": {"very close to 0"},
    "lrn-by-formula": {"beyond about ±N, infinite or NaN"},  # onnxruntime keeps a running sum
    "mean-variance-norm-by-formula": {"0 or very close to 0"},
}
