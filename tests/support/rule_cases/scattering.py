"""Cases for the rules in scattering.py."""

from rewrite_cases import NOT_FINITE, case, ints

HALVING = "kernel_shape=[2,2], strides=[2,2]"
DISTINCT, REPEATED = ints([1, -1], [0, 2], [-4, 3]), ints([1, -1], [0, 2], [1, 4])


def scatters(name, reductions=("add", "mul", "max", "min")):
    """The name of the indices says whether they are constant."""
    return [
        case(f"y = ScatterElements<axis=1>(x, {name}, u)", 11, x="f4,5", u="f3,2", **{name: DISTINCT}),
        case(f"y = ScatterND(x, {name}, u)", 11, x="f4,5,N", u="f3,N", **{name: DISTINCT}),
        case(f"y = Scatter<axis=1>(x, {name}, u)", until=9, x="f4,5", u="f3,2", **{name: DISTINCT}),
        *(reducing(name, reduction) for reduction in reductions),
    ]


def reducing(name, reduction):
    return case(f'y = ScatterND<reduction="{reduction}">(x, {name}, u)', 18, x="f4,5,N", u="f3,N", **{name: REPEATED})


CASES = {
    "scatter-as-gather": scatters("I"),
    "scatter-by-one-hot": scatters("i"),
    "scatter-add-as-matmul": [reducing(name, "add") for name in "iI"],
    "as-flat-scatter": [*scatters("i")[:2], reducing("I", "mul")],
    "max-unpool-as-scatter": [
        case(
            f"p, i = MaxPool<{HALVING}>(x) y = MaxUnpool<{HALVING}>(p, i)",
            x="f2,3,4,6",
        )
    ],
}
INEXACT = {"scatter-add-as-matmul": NOT_FINITE, "scatter-as-gather": {"NaN"}, "scatter-by-one-hot": {"NaN"}}
