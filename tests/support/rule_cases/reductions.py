"""Cases for the rules in reductions.py."""

import numpy as np
from rewrite_cases import IMAGE, NOT_FINITE, ROW, X, case, codes, ints, pick, positive

CASES = {
    "idle-reduction-as-reshape": [
        case("y = ReduceSum<noop_with_empty_axes=1, keepdims=0>(x)", 13, **X),
        *(case(f"y = ReduceMax<axes=[0], keepdims={keep}>(x)", until=13, **ROW) for keep in (0, 1)),
    ],
    "log-sum-exp-by-formula": [
        case("y = ReduceLogSumExp<axes=[1], keepdims=0>(x)", until=13, x=np.float32([[200, 199], [-301, -300]])),
        case("y = ReduceLogSumExp(x, A)", 18, **X, A=ints(-1, 0)),
    ],
    "reduction-as-sum": [
        *(case(f"y = Reduce{op}<axes=[1], keepdims=0>(x)", until=13, **X) for op in ("Mean", "L1", "L2", "SumSquare")),
        case("y = ReduceLogSum(x)", x=positive(2, 3)),
        case("y = ReduceMean(x, A)", 18, **X, A=ints(-1, 0)),
        case("y = ReduceSumSquare<noop_with_empty_axes=1>(x)", 18, **X),
        case("y = ReduceL1<axes=[1]>(x)", until=13, x=np.int32([[-3, 4], [0, 1]])),
    ],
    "sum-as-mean": [case("y = ReduceSum(x, A)", 13, **X, A=ints(-1)), case("y = ReduceSum<keepdims=0>(x)", **X)],
    "sum-as-matmul": [
        case("y = ReduceMean<axes=[0, 2], keepdims=0>(x)", until=13, **X),
        case("y = ReduceSum(x, A)", 13, x="iN,M", A=ints(-1)),
        case("y = ReduceSum(x)", x="fN"),
    ],
    "reduction-as-pool": [
        case("y = ReduceMax<axes=[1, 2], keepdims=0>(x)", until=13, **IMAGE),
        case("y = ReduceMean(x, A)", 18, **X, A=ints(0)),
    ],
    "min-as-max": [
        case("y = ReduceMin<axes=[1]>(x)", until=13, **X),
        case("y = ReduceMin(x)", x=ints(3, -(2**31))),
        case("y = ReduceMax(x)", 14, x=codes(5)),
    ],
    "reduction-in-halves": [
        *(case(f"y = Reduce{op}<axes=[1, 2], keepdims=0>(x)", until=11, x="f2,7,M") for op in ("Sum", "Max")),
        case("y = ReduceProd(x, A)", 18, x="f2,7", A=ints(-1)),
    ],
    "reduction-axis-by-axis": [
        case(f"y = ReduceMean<axes=[0, 2], keepdims={keep}>(x)", until=13, **X) for keep in (0, 1)
    ],
    "reduction-over-last-axis": [case("y = ReduceSum<keepdims=0>(x, A)", 13, **X, A=ints(0))],
    "reduction-keeping-dims": [case("y = ReduceSum<keepdims=0>(x, A)", 13, **X, A=ints(-1, 0))],
    "global-pool-as-reduction": [case("y = GlobalMaxPool(x)", **ROW), case("y = GlobalAveragePool(x)", **IMAGE)],
    "cumsum-as-matmul": [
        case(f"y = CumSum<exclusive={e}, reverse={r}>(x, A)", 11, **X, A=pick(np.int64(1), np.int64(-1)))
        for e, r in ((0, 0), (1, 1), (0, 1))
    ]
    + [case("y = CumSum(x, A)", 11, x="iN,M", A=np.int64(0))],
    "running-total-by-doubling": [
        case(f"y = CumSum<exclusive={e}, reverse={r}>(x, A)", 11, x="f2,7,M", A=np.int64(1))
        for e in (0, 1)
        for r in (0, 1)
    ],
}
INEXACT = {
    "cumsum-as-matmul": NOT_FINITE,
    "global-pool-as-reduction": NOT_FINITE,
    "reduction-as-pool": {"NaN"},
    "reduction-in-halves": {"NaN"},
}
