"""Every rewrite gives a valid model with the same results, in each opset that has the operator."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import op_types, parse, save
from rewrite_cases import OPSETS, ROW, X, apply_change, apply_rule, build, case, floats, ints, positive, run
from rule_cases import CASES

from bisect_onnx.model.files.load import load
from bisect_onnx.model.files.render import render
from bisect_onnx.model.running.facts import Facts
from bisect_onnx.model.tensors.weights import Inapplicable
from bisect_onnx.rewrites import OPERATOR_RULES, RULES, changes_for

pytestmark = pytest.mark.quick
SEEDS = range(2)


def rewritten(model, feeds, apply, *arguments):
    loaded = replace(load(save(model), Path()), samples=feeds)
    return onnx.ModelProto.FromString(render(apply(loaded, Facts.of(loaded), *arguments).model).data)


def assert_equivalent(model, new, feeds):
    onnx.checker.check_model(new, full_check=True)
    expected, actual = run(model, feeds), run(new, feeds)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    tolerance = 2e-3 if expected.dtype == np.float16 else 2e-5
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance)


def test_every_exact_rule_has_cases():
    assert set(CASES) == {name for name, rule in RULES.items() if not rule.alters}
    assert sum(not (rule.caveat or rule.alters) for rule in OPERATOR_RULES) >= 25


@pytest.mark.parametrize("name", CASES)
def test_a_rule_keeps_the_results_in_the_models_own_opset(name):
    for text, since, until, operands in CASES[name]:
        for opset in (opset for opset in OPSETS if since <= opset <= until):
            for seed in SEEDS:
                model, feeds = build(text, opset, operands, 100 * seed + opset, ir=3 if (opset, seed) == (9, 1) else 8)
                new = rewritten(model, feeds, apply_rule, name, range(99))
                assert new.graph != model.graph and new.opset_import == model.opset_import
                assert_equivalent(model, new, feeds)


@pytest.mark.parametrize(
    ("name", "example"),
    [
        ("div-as-mul", case("y = Div(x, W)", x="i3", W=ints(2))),
        ("pow-as-products", case("y = Pow(x, P)", x=positive(3), P=floats(2, 3, 2))),
        ("where-as-products", case("y = Where(c, x, W)", c="bM", **X, W=np.float32(-np.inf))),
        ("padding-apart", case("y = AveragePool<kernel_shape=[3], pads=[1,1]>(x)", **ROW)),
        ("without-nan-guard", case("n = IsNaN(z) y = Where(n, Z, x)", **X, z="fM", Z="f")),
        ("fold", case("r = RandomUniform<shape=[2]>() y = Add(x, r)", x="f2")),
    ],
)
def test_a_rule_keeps_out_where_it_would_be_wrong(name, example):
    with pytest.raises(Inapplicable):
        rewritten(*build(example[0], 13, example[3], 0), apply_rule, name, range(99))


@pytest.mark.parametrize(("opset", "target"), [(20, 19), (20, 17), (20, 13), (20, 11), (11, 13), (11, 17)])
def test_another_opset_keeps_names_and_results(opset, target):
    new_only = "n = LayerNormalization(s, W) g = Gelu(n) y = ReduceMean(g, A)"
    text = "[first] s = Softmax<axis=-1>(x) " + (new_only if opset == 20 else "y = Unsqueeze<axes=[1]>(s)")
    model, feeds = build(text, opset, {**X, "W": "fM", "A": ints(1)}, 0)
    new = rewritten(model, feeds, apply_change, f"Use opset {target}.")
    assert new.opset_import[0].version == target and "first" in [node.name for node in new.graph.node]
    assert_equivalent(model, new, feeds)


def test_an_ir_version_comes_with_an_opset_that_it_has():
    model, feeds = build("y = Relu(x)", 17, X, 0, ir=10)
    summaries = [change.summary for change in changes_for(load(save(model), Path())) if change.name == "ir-version"]
    older = [rewritten(model, feeds, apply_change, summary) for summary in summaries]
    assert [(new.ir_version, new.opset_import[0].version) for new in older] == [(9, 17), (8, 17), (7, 14)]
    assert rewritten(*build("y = Relu(x)", 11, X, 0, ir=6), apply_change, "Use opset 17.").ir_version == 8


def test_float32_keeps_the_interface():
    model, feeds = build("m = Mul(x, W) y = Relu(m)", 14, {"x": "h2,N", "W": "hN"}, 0)
    new = rewritten(model, feeds, apply_change, "Compute in float32, between casts at the inputs and outputs.")
    assert op_types(new) == ["Cast", "Mul", "Relu", "Cast"]
    assert (new.graph.input, new.graph.output) == (model.graph.input, model.graph.output)
    assert_equivalent(model, new, feeds)


def test_only_static_shapes_are_folded():
    model, feeds = build("s = Shape(x) r = Relu(x) y = Reshape(r, s)", 13, X, 0)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    with pytest.raises(Inapplicable):
        rewritten(model, feeds, apply_change, "Store all that follows from constants and static shapes.")
    new = rewritten(model, feeds, apply_change, "Freeze the input shapes, and store what follows from them.")
    assert op_types(new) == ["Relu", "Reshape"] and "batch" not in str(new)
    assert_equivalent(model, new, feeds)


def test_nodes_get_names_and_constants_are_stored():
    text = "c = Constant<value=float[1] {2}>() [first] a = Add(x, c) b = Relu(a) y = Neg(b)"
    model, feeds = build(text, 13, X, 0)
    named = rewritten(model, feeds, apply_change, "Give each node a name of its own.")
    assert [node.name for node in named.graph.node] == ["Constant_0", "first", "Relu_0", "Neg_0"]
    stored = rewritten(model, feeds, apply_change, "Store the values of Constant nodes as initializers.")
    assert op_types(stored) == ["Add", "Relu", "Neg"]
    assert_equivalent(model, stored, feeds)


@pytest.mark.parametrize("condition", [True, False])
def test_a_rule_reaches_into_bodies_that_share_their_names(condition):
    text = """y = If(c) <
        then_branch = t () => (float[2,3] r) { k = Constant<value=float {3}>() p = Pow(x, k) r = Relu(p) },
        else_branch = e () => (float[2,3] r) { k = Constant<value=float {2}>() r = Pow(x, k) }>"""
    model, feeds = build(text, 13, {"x": "f2,3", "c": np.array(condition)}, 0)
    new = rewritten(model, feeds, apply_rule, "pow-as-products", range(99))
    bodies = [[node.op_type for node in found.g.node] for found in new.graph.node[0].attribute]
    assert bodies == [["Mul", "Mul", "Relu"], ["Mul"]]
    assert_equivalent(model, new, feeds)


def test_inlining_leaves_no_function():
    model = parse(
        'g (float[2] x) => (float[2] y) { y = local.f(x) } <domain: "local", opset_import: ["": 17]>\n'
        "f (a) => (b) { r = Relu(a) b = Neg(r) }",
        local=1,
    )
    new = rewritten(model, feeds := {"x": floats(-1, 2)}, apply_change, "Inline the model's functions.")
    assert op_types(new) == ["Relu", "Neg"] and not new.functions
    assert_equivalent(model, new, feeds)
