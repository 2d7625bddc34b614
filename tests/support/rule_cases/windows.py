"""Cases for the rules in windows.py."""

from rewrite_cases import IMAGE, NOT_FINITE, ROW, case

CASES = {
    "padding-apart": [
        case("y = Conv<pads=[1,0,2,1], strides=[2,1]>(x, W)", **IMAGE, W="f2,4,2,2"),
        case("y = AveragePool<kernel_shape=[3], pads=[1,2], count_include_pad=1>(x)", **ROW),
    ],
    "explicit-padding": [
        *(
            case(f'y = Conv<auto_pad="{m}", strides=[2,1]>(x, W)', **IMAGE, W="f2,4,3,2")
            for m in ("SAME_LOWER", "VALID")
        ),
        case('y = MaxPool<auto_pad="SAME_UPPER", kernel_shape=[2]>(x)', **ROW),
    ],
    "conv-without-dilation": [
        case("y = Conv<dilations=[2,1], pads=[1,1,1,1]>(x, W, B)", **IMAGE, W="f2,4,3,2", B="f2")
    ],
    "conv-by-group": [case("y = Conv<group=2>(x, W, B)", **IMAGE, W="f6,2,2,2", B="f6")],
    "in-two-spatial-dims": [
        case("y = Conv<pads=[1,2], strides=[2]>(x, W, B)", **ROW, W="f2,4,3", B="f2"),
        case("y = ConvTranspose<strides=[2], output_padding=[1]>(x, W)", **ROW, W="f4,2,3"),
        case("y = MaxPool<kernel_shape=[2]>(x)", **ROW),
    ],
    "average-pool-as-conv": [
        case(f"y = AveragePool<kernel_shape=[3,2], pads=[1,0,2,1], count_include_pad={n}>(x)", **IMAGE) for n in (0, 1)
    ],
    "bias-apart": [case(f"y = {op}(x, W, B)", **IMAGE, W="f4,4,2,2", B="f4") for op in ("Conv", "ConvTranspose")],
}
INEXACT = {
    "conv-without-dilation": NOT_FINITE,
    "in-two-spatial-dims": NOT_FINITE,
}
