"""Variants that the tables of cases cannot hold: newer opsets, dynamic shapes, and the bounds that a rule keeps."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from models import save
from rewrite_cases import X, apply_rule, build, floats, ints, run

from bisect_onnx.model.files.load import load
from bisect_onnx.model.files.render import render
from bisect_onnx.model.running.facts import Facts
from bisect_onnx.model.tensors.weights import Inapplicable

pytestmark = pytest.mark.quick
SPECIAL = floats(0, 1, -2.5, 7, np.inf, -np.inf, np.nan)


def rewritten(model, name):
    loaded = load(save(model), Path())
    return onnx.ModelProto.FromString(render(apply_rule(loaded, Facts.of(loaded), name, [0]).model).data)


def assert_same(model, name, feeds):
    np.testing.assert_allclose(run(rewritten(model, name), feeds), run(model, feeds), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "text", "opset", "operands"),
    [
        ("rms-norm-by-formula", "y = RMSNormalization<axis=1>(x, S)", 23, {**X, "S": "fM"}),
        ("running-total-by-doubling", "y = CumProd<exclusive=1, reverse=1>(x, A)", 26, {**X, "A": np.int64(-1)}),
        ("mod-by-division", "y = Mod(x, z)", 28, {"x": SPECIAL, "z": SPECIAL[:, None]}),
        ("quantize-by-formula", "y = QuantizeLinear(x, S)", 10, {"x": floats(0.5, 1.5, 2.6), "S": np.float32(1)}),
    ],
)
def test_a_rule_holds_in_an_opset_of_its_own(name, text, opset, operands):
    model, feeds = build(text, opset, operands, 0)
    assert_same(model, name, feeds)


@pytest.mark.parametrize(
    ("name", "text", "operands"),
    [
        ("einsum-as-matmul", 'y = Einsum<equation="bhid,bhjd->bhij">(x, z)', {"x": "f2,3,N,M", "z": "f2,3,4,M"}),
        ("einsum-as-matmul", 'y = Einsum<equation="bnm,mk->bkn">(x, W)', {**X, "W": "fM,3"}),
        ("group-norm-as-instance-norm", "y = GroupNormalization<num_groups=2>(x, S, S)", {"x": "f2,4,N", "S": "f4"}),
        ("top-k-in-rounds", "v, y = TopK(x, K)", {"x": "f2,9", "K": ints(3)}),
        ("top-k-by-counting", "v, y = TopK(x, K)", {"x": "f2,9", "K": ints(3)}),
        ("det-by-minors", "y = Det(x)", {"x": "f2,3,3"}),
    ],
)
def test_a_rule_keeps_a_dynamic_batch(name, text, operands):
    model, feeds = build(text, 21, operands, 0)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    assert_same(model, name, {key: np.concatenate([value, 2 * value[:1]]) for key, value in feeds.items()})


@pytest.mark.parametrize("name", ["top-k-from-both-ends", "top-k-in-two-rounds"])
def test_a_large_k_is_about_halved(name):
    model, feeds = build("y, i = TopK(x, K)", 17, {"x": "f1,4608", "K": ints(4000)}, 0)
    graph = rewritten(model, name).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    assert max(constants[node.input[1]].item() for node in graph.node if node.op_type == "TopK") <= 2304
    assert_same(model, name, feeds)


@pytest.mark.parametrize(
    ("name", "text", "operands"),
    [
        (
            "small-integer-product-in-floats",
            "y = MatMulInteger(x, z)",
            {"x": np.ones((1, 300), np.uint8), "z": np.ones((300, 1), np.uint8)},
        ),
        ("int64-node-in-int32", "y = Min(x, B)", {"x": "i3", "B": ints(2**40)}),
        ("integer-node-in-floats", "y = Equal(x, B)", {"x": "i3", "B": ints(2**24 + 1)}),
        ("top-k-in-rounds", "y, i = TopK(x, K)", {"x": "i9", "K": ints(2)}),
    ],
)
def test_a_rule_keeps_out_where_its_type_would_lose_digits(name, text, operands):
    with pytest.raises(Inapplicable):
        rewritten(build(text, 13, operands, 0)[0], name)
