"""Cases for the rules in windows.py."""

from rewrite_cases import IMAGE, NOT_FINITE, ROW, case, ints

VIDEO = {"x": "f2,4,5,3,N"}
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
        case('y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2]>(x, W)', 11, **ROW, W="f4,2,3"),
    ],
    "conv-without-dilation": [
        case("y = Conv<dilations=[2,1], pads=[1,1,1,1]>(x, W, B)", **IMAGE, W="f2,4,3,2", B="f2")
    ],
    "drop-unread-edge": [
        case("y = Conv<pads=[1,1,1,1], strides=[2,3]>(x, W, B)", x="f1,4,6,9", W="f2,4,3,3", B="f2"),
        case("y = AveragePool<kernel_shape=[2], strides=[2]>(x)", **ROW),
        case("y = MaxPool<kernel_shape=[3], strides=[4], pads=[1,1]>(x)", x="f1,2,8"),
    ],
    "conv-by-taps": [
        case("y = Conv<pads=[1,0,2,1], strides=[2,1], dilations=[2,1]>(x, W, B)", **IMAGE, W="f2,4,3,2", B="f2"),
        case("y = Conv(x, w)", **ROW, w="f3,4,3"),
    ],
    "conv-by-group": [case("y = Conv<group=2>(x, W, B)", **IMAGE, W="f6,2,2,2", B="f6")],
    "in-two-spatial-dims": [
        case("y = Conv<pads=[1,2], strides=[2]>(x, W, B)", **ROW, W="f2,4,3", B="f2"),
        case("y = ConvTranspose<strides=[2], output_padding=[1]>(x, W)", **ROW, W="f4,2,3"),
        case("y = MaxPool<kernel_shape=[2]>(x)", **ROW),
    ],
    "conv-by-depth": [
        case("y = Conv<pads=[1,0,1,2,1,0], strides=[2,1,2], group=2>(x, W, B)", **VIDEO, W="f6,2,3,2,2", B="f6"),
        case('y = Conv<auto_pad="SAME_LOWER">(x, w)', **VIDEO, w="f3,4,2,1,2"),
        case("y = Conv<dilations=[2,1,1]>(x, W)", **VIDEO, W="f3,4,2,1,2"),
        case(
            "y = ConvTranspose<strides=[2,1,2], pads=[1,0,0,0,1,1], output_padding=[1,0,1]>(x, W, B)",
            **VIDEO,
            W="f4,2,3,2,2",
            B="f2",
        ),
    ],
    "conv-transpose-as-conv": [
        case("y = ConvTranspose<strides=[2,3], pads=[3,0,1,2], group=2>(x, W, B)", **IMAGE, W="f4,3,3,2", B="f6"),
        case("y = ConvTranspose<strides=[3], dilations=[2], output_padding=[2]>(x, w)", **ROW, w="f4,2,3"),
        case("y = ConvTranspose<strides=[2], output_shape=[18]>(x, W)", **ROW, W="f4,2,3"),
    ],
    "col2im-as-conv-transpose": [
        case("y = Col2Im(x, S, B)", 18, x="f2,12,12", S=ints(4, 6), B=ints(2, 3)),
        case(
            "y = Col2Im<strides=[2,2], dilations=[2,1], pads=[1,0,0,1]>(x, S, B)",
            18,
            x="f1,8,6",
            S=ints(5, 6),
            B=ints(2, 2),
        ),
    ],
    "bias-apart": [case(f"y = {op}(x, W, B)", **IMAGE, W="f4,4,2,2", B="f4") for op in ("Conv", "ConvTranspose")],
}
INEXACT = {
    "conv-transpose-as-conv": NOT_FINITE,
    "col2im-as-conv-transpose": NOT_FINITE,
    "conv-without-dilation": NOT_FINITE,
    "in-two-spatial-dims": NOT_FINITE,
}
