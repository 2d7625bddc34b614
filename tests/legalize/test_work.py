"""The multiply-adds by which a split is chosen, as `workaround` reports them."""

import pytest
from curing import rejects, work_around
from models import parse

# Each is followed by a blocker, and a product of 8 multiply-adds that stays on the host.
LAYERS = {
    "Conv<group=2>(a, b)": ("float[1,4,9,9] a, float[6,2,3,3] b", 6 * 7 * 7 * 2 * 3 * 3),
    "ConvTranspose(a, b)": ("float[1,4,5,5] a, float[4,3,2,2] b", 4 * 5 * 5 * 3 * 2 * 2),
    "Gemm<transA=1>(a, b)": ("float[30,5] a, float[30,7] b", 5 * 7 * 30),
    "MatMul(a, b)": ("float[3,5,30] a, float[30,7] b", 3 * 5 * 7 * 30),
    'Einsum<equation="...ij,jk->...ik">(a, b)': ("float[3,5,30] a, float[30,7] b", 3 * 5 * 7 * 30),
    "GRU<hidden_size=4>(a, b, c)": ("float[9,2,5] a, float[1,12,5] b, float[1,12,4] c", 9 * 2 * 12 * (5 + 4)),
    "Attention(a, b, c)": ("float[1,2,5,8] a, float[1,2,7,8] b, float[1,2,7,3] c", 2 * 5 * 7 * (8 + 3)),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_the_share_is_of_the_multiply_adds(layer):
    inputs, count = LAYERS[layer]
    body = f"r = {layer} s = Sin(r) e = Exp(s) m = ReduceMean<keepdims=0>(e) t = Mul(m, p) y = MatMul(t, p)"
    model = parse(f"g ({inputs}, float[2,2] p) => (float[2,2] y) {{ {body} }}", 23, 10)
    split = work_around(rejects("Exp"), model)["split"]
    assert (split["device_share"], split["share_of"]) == (count / (count + 8), "multiply-adds")


def test_without_products_other_arithmetic_counts():
    model = parse("g (float[6] x) => (float[6] y) { a = Sin(x) b = Cos(a) c = Sin(b) y = Exp(c) }")
    split = work_around(rejects("Exp"), model)["split"]
    assert (split["device_share"], split["share_of"]) == (0.75, "arithmetic")
