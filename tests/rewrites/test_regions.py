"""A rule for a region leaves nothing of what it is there to remove, and keeps out where it would be wrong."""

import numpy as np
import onnx
import pytest
from models import op_types
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from rewrite_cases import OPSETS, X, apply_rule, build, case, ints, run
from rule_cases import CASES
from rule_cases.fusions import ERF, RMS, SHUFFLE
from rule_cases.whole_numbers import F
from test_rewrites import assert_equivalent, rewritten

from bisect_onnx.model.tensors.weights import Inapplicable

pytestmark = pytest.mark.quick


def applied(name, example):
    text, since, until, operands = example
    model, feeds = build(text, max(opset for opset in OPSETS if since <= opset <= until), operands, 0)
    return model, rewritten(model, feeds, apply_rule, name, range(len(model.graph.node))), feeds


def results(model):
    """The type of each node's result, with the node's operator."""
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    types = {value.name: value.type.tensor_type for value in (*graph.value_info, *graph.output)}
    return [(node.op_type, types[name]) for node in graph.node for name in node.output]


@pytest.mark.parametrize(
    "name",
    [
        "condition-in-floats",
        "cast-from-floats",
        "lookup-by-float-indices",
        "softmax-with-float-mask",
        "guarded-softmax-with-float-mask",
    ],
)
def test_only_floats_are_computed(name):
    for example in CASES[name]:
        elements = {kind.elem_type for _, kind in results(applied(name, example)[1])}
        assert elements <= {TensorProto.FLOAT, TensorProto.FLOAT16}, example[0]


@pytest.mark.parametrize("name", ["in-four-dims", "in-four-dims-with-batch"])
def test_only_a_reshape_to_the_models_output_has_more_than_four_dims(name):
    for example in CASES[name]:
        *inner, (last, kind) = results(applied(name, example)[1])
        assert all(len(kind.shape.dim) <= 4 for _, kind in inner), example[0]
        assert len(kind.shape.dim) <= 4 or last == "Reshape"
        if name.endswith("batch"):
            assert {kind.shape.dim[0].dim_value for op, kind in inner if op != "Reshape"} == {1}, example[0]


@pytest.mark.parametrize(("name", "steps"), [("in-four-dims", 1), ("in-four-dims-with-batch", 2)])
def test_windows_are_cut_with_few_transposes(name, steps):
    example = case(SHUFFLE.format([0, 1, 3, 2, 4, 5]), x="f1,6,8,3", A=ints(1, 3, 2, 4, 2, 3), B=ints(12, 4, 3))
    assert op_types(applied(name, example)[1]).count("Transpose") == steps


@pytest.mark.parametrize("name", ["in-four-dims", "in-four-dims-with-batch"])
def test_any_permutation_is_reached(name):
    rng = np.random.default_rng(0)
    for _ in range(25):
        assert_equivalent(
            *applied(name, case(f"y = Transpose<perm={rng.permutation(6).tolist()}>(x)", x="f2,3,2,4,3,2"))
        )


@pytest.mark.parametrize("name", ["condition-in-floats", "softmax-with-float-mask"])
def test_the_lowest_float_gives_no_nan_in_half_precision(name):
    operands = {"c": np.tri(4, dtype=bool), "x": "f4,4", "Z": F(0), "L": np.finfo(F).min}
    model, new, feeds = applied(name, case("b = Where(c, Z, L) a = Add(x, b) y = Softmax(a)", **operands))
    with np.errstate(over="ignore"):
        for tensor in (tensor for tensor in new.graph.initializer if tensor.data_type == TensorProto.FLOAT):
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    for node in (node for node in new.graph.node if node.op_type == "Cast"):
        node.attribute[0].i = TensorProto.FLOAT16
    [result] = ReferenceEvaluator(new).run(None, feeds | {"x": feeds["x"].astype(np.float16)})
    np.testing.assert_allclose(result, run(model, feeds), atol=3e-3)


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("formula-as-activation", [["Gelu"], ["Gelu"], ["HardSwish"], ["Neg", "Mish"], ["Sigmoid"]]),
        (
            "formula-as-normalization",
            [["LayerNormalization"], ["InstanceNormalization"], ["Softmax"], ["LpNormalization"]],
        ),
        ("moves-as-blocks", [["DepthToSpace"], ["DepthToSpace"], ["SpaceToDepth"]]),
    ],
)
def test_a_formula_becomes_one_node(name, operators):
    assert [op_types(applied(name, example)[1]) for example in CASES[name]] == operators


@pytest.mark.parametrize(
    ("name", "example"),
    [
        ("formula-as-activation", case(ERF, **X, R=F(1.41), ONE=F(1), H=F(0.5))),
        ("formula-as-activation", case(ERF, until=18, **X, R=F(2**0.5), ONE=F(1), H=F(0.5))),
        ("formula-as-normalization", case(f"{RMS} y = Mul(x, i)", **X, P=F(2), A=ints(-1), E=F(1e-6))),
        ("rms-formula-as-layer-norm", case(f"{RMS} y = Mul(x, i)", **X, P=F(4), A=ints(-1), E=F(1e-6))),
        (
            "moves-as-blocks",
            case(SHUFFLE.format([0, 1, 4, 3, 5, 2]), x="f1,8,3,5", A=ints(1, 2, 2, 2, 3, 5), B=ints(1, 2, 6, 10)),
        ),
        ("condition-in-floats", case("n = IsNaN(x) y = Where(n, Z, x)", **X, Z=F(0))),
        ("cast-from-floats", case("s = Add(i, K) y = Cast<to=1>(s)", i="i3", K=ints(2**24 + 1))),
        ("int64-as-int32", case("y = Add(i, K)", i="i3", K=ints(2**40))),
        ("softmax-with-float-mask", case("a = Where(c, x, L) y = Softmax(a)", c="b4,4", x="f4,4", L=F(-10))),
    ],
)
def test_a_rule_keeps_out_where_it_would_be_wrong(name, example):
    with pytest.raises(Inapplicable):
        applied(name, example)
