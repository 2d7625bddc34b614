"""Cases for the rules in layers.py."""

import numpy as np
from rewrite_cases import IMAGE, NOT_FINITE, ROW, X, case, ints, pick, positive

CASES = {
    "batch-norm-as-affine": [
        case("y = BatchNormalization<epsilon=0.1>(x, S, B, U, V)", x=x, S=f"f{c}", B=f"f{c}", U=f"f{c}", V=positive(c))
        for x, c in (("f2,4,N,M", 4), ("f3,4", 4), ("f5", 1))
    ],
    "layer-norm-by-formula": [
        case("y = LayerNormalization(x, S, B)", 17, **X, S="fM", B="fM"),
        case("y = LayerNormalization<axis=1>(x, S)", 17, **X, S="fN,M"),
    ],
    "instance-norm-by-formula": [case("y = InstanceNormalization(x, S, B)", **IMAGE, S="f4", B="f4")],
    "lp-norm-by-formula": [case(f"y = LpNormalization<p={p}>(x)", x=np.float32([[0, 0], [3, -4]])) for p in (1, 2)],
    "softmax-by-formula": [case("y = Softmax<axis=1>(x)", **X), case("y = LogSoftmax(x)", **X)],
    "softmax-over-rows": [case("y = Softmax<axis=1>(x)", **X), case("y = LogSoftmax(x)", **X)],
    "log-sum-exp-by-formula": [
        case("y = ReduceLogSumExp<axes=[1], keepdims=0>(x)", until=13, x=np.float32([[200, 199], [-301, -300]])),
        case("y = ReduceLogSumExp(x, A)", 18, **X, A=ints(-1, 0)),
    ],
    "reduction-as-sum": [
        *(case(f"y = Reduce{op}<axes=[1], keepdims=0>(x)", until=13, **X) for op in ("Mean", "L1", "L2", "SumSquare")),
        case("y = ReduceLogSum(x)", x=positive(2, 3)),
        case("y = ReduceMean(x, A)", 18, **X, A=ints(-1, 0)),
    ],
    "sum-as-mean": [case("y = ReduceSum(x, A)", 13, **X, A=ints(-1)), case("y = ReduceSum<keepdims=0>(x)", **X)],
    "min-as-max": [case("y = ReduceMin<axes=[1]>(x)", until=13, **X), case("y = ReduceMin(x)", **X)],
    "reduction-keeping-dims": [case("y = ReduceSum<keepdims=0>(x, A)", 13, **X, A=ints(-1, 0))],
    "global-pool-as-reduction": [case("y = GlobalMaxPool(x)", **ROW), case("y = GlobalAveragePool(x)", **IMAGE)],
    "cumsum-as-matmul": [
        case(f"y = CumSum<exclusive={e}, reverse={r}>(x, A)", 11, **X, A=pick(np.int64(1), np.int64(-1)))
        for e, r in ((0, 0), (1, 1), (0, 1))
    ],
    "gemm-as-matmul": [
        case("y = Gemm<transB=1, alpha=0.5, beta=2.0>(x, W, B)", x="fN,M", W="f3,M", B="f3"),
        case("y = Gemm<transA=1>(x, z)", 11, x="fN,M", z="fN,2"),
    ],
    "matmul-in-two-dims": [case("y = MatMul(x, W)", **X, W="fM,3"), case("y = MatMul(x, W)", x="fM", W="fM,3")],
    "matmul-in-halves": [case("y = MatMul(x, z)", **X, z="fM,3")],
    "matmul-as-sum": [case("y = MatMul(x, z)", **X, z=z) for z in ("fM,3", "f3,1,M,2")],
    "einsum-as-matmul": [
        case('y = Einsum<equation="bij,kbj->kib">(x, z)', 13, **X, z="f3,2,M"),
        case('y = Einsum<equation="i,j->ij">(x, z)', 13, x="fN", z="fM"),
    ],
}
INEXACT = {
    "cumsum-as-matmul": NOT_FINITE,
    "global-pool-as-reduction": NOT_FINITE,
    "lp-norm-by-formula": {"very close to 0"},
}
