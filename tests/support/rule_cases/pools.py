"""Cases for the rules in pools.py."""

from rewrite_cases import IMAGE, NOT_FINITE, ROW, case

CEILED = "kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0], ceil_mode=1"
AVERAGES = [
    *(case(f"y = AveragePool<kernel_shape=[3,2], pads=[1,0,2,1], count_include_pad={n}>(x)", **IMAGE) for n in (0, 1)),
    *(case(f"y = AveragePool<{CEILED}, count_include_pad={n}>(x)", 21, **IMAGE) for n in (0, 1)),
    case('y = AveragePool<kernel_shape=[4], strides=[2], auto_pad="SAME_LOWER">(x)', **ROW),
    case("y = AveragePool<kernel_shape=[3], dilations=[2], pads=[1,2]>(x)", 21, **ROW),
]
CASES = {
    "average-pool-as-conv": AVERAGES,
    "average-pool-as-matmuls": AVERAGES,
    "lp-pool-as-conv": [
        *(case(f"y = LpPool<kernel_shape=[3], pads=[1,0], p={p}>(x)", **ROW) for p in (1, 2, 3)),
        case(f"y = LpPool<{CEILED}>(x)", 18, **IMAGE),
    ],
    "max-pool-as-slices": [
        case("y = MaxPool<kernel_shape=[3,2], strides=[2,1], pads=[1,0,2,1]>(x)", **IMAGE),
        case("y = MaxPool<kernel_shape=[3], dilations=[2], strides=[2], pads=[1,0], ceil_mode=1>(x)", 11, **ROW),
    ],
    "pool-without-ceil-mode": [
        case(f"y = MaxPool<{CEILED}>(x)", 11, **IMAGE),
        *(case(f"y = AveragePool<{CEILED}, count_include_pad={n}>(x)", 21, **IMAGE) for n in (0, 1)),
    ],
    "pool-by-depth": [
        case(f"y = {op}<{window}>(x)", x="f2,3,5,4,N")
        for op in ("MaxPool", "AveragePool", "LpPool")
        for window in ("kernel_shape=[1,2,2]", "kernel_shape=[3,2,2], strides=[2,2,1], pads=[1,0,1,1,1,0]")
    ],
}
INEXACT = {
    "average-pool-as-matmuls": NOT_FINITE,
    "max-pool-as-slices": {"NaN", *NOT_FINITE},
    "pool-by-depth": NOT_FINITE,
}
