"""What is known about a model's tensors without its samples."""

import pickle

import numpy as np
import pytest
from models import parse
from whole_changes import loaded, normal, with_weights

from bisect_onnx.model.running.facts import Facts

pytestmark = pytest.mark.quick


def facts_of(inputs, text, **weights):
    return Facts.of(loaded(with_weights(parse(f"g ({inputs}) => (y) {{ {text} }}", com_microsoft=1), **weights)))


def test_a_large_constant_is_computed_when_it_is_asked_for():
    text = "c = ConstantOfShape<value=float[1] {2}>(S) t = Trilu(c) y = Add(t, c) total = ReduceSum<keepdims=0>(t)"
    data = pickle.dumps(facts_of("", text, S=np.int64([512, 512])))
    facts = pickle.loads(data)
    assert len(data) < 5000 and "y" in facts.computed and facts.value("total") == 512 * 513
    np.testing.assert_array_equal(facts.value("y"), np.triu(np.full((512, 512), 2)) + 2)


def test_a_long_chain_of_large_constants_needs_no_deep_stack():
    text = " ".join(f"t{step + 1} = Neg(t{step})" for step in range(1200))
    facts = pickle.loads(pickle.dumps(facts_of("", text + " y = Neg(t1200)", t0=normal(5000))))
    np.testing.assert_array_equal(facts.value("y"), -normal(5000))


def test_constant_nodes_with_plain_values_are_constants():
    facts = facts_of("float[6] x", "s = Constant<value_ints=[2,3]>() h = Constant<value_float=0.5>() y = Reshape(x, s)")
    assert facts.shape("y") == [2, 3] and facts.value("h") == np.float32(0.5) and facts.dtype("h") == np.float32


LOOP = "y, z = Loop(N, , x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] w, float[?] s) {{ {} }}>"


@pytest.mark.parametrize(
    ("inputs", "text", "expected"),
    [
        ("float[2,3] x", "y = com.microsoft.QuickGelu(x)", {"y": [2, 3]}),
        ("float[n,3] x", "y = com.microsoft.QuickGelu(x)", {"y": [None, None]}),
        ("float[2,3] x, int32 a", "y = com.microsoft.ExpandDims(x, a)", {"y": [None, None, None]}),
        ("float[2,3] x", "y = NonZero(x)", {"y": [2, None]}),
        ("float[2,3] x, int64[2] s", "y = Reshape(x, s)", {"y": [None, None]}),
        ("float[1,32,1] x, float[8] w", "y = STFT(x, N, w)", {"y": [1, 9, 5, 2]}),
        ("float[2] x", LOOP.format("d = Identity(c) w = Neg(v) s = Abs(v)"), {"y": [2], "z": [3, 2]}),
        ("float[2] x", LOOP.format("d = Not(c) w = Concat<axis=0>(v, v) s = Abs(x)"), {"y": [None], "z": [None, 2]}),
        (
            "float[2,3] x, bool c",
            "y = If(c) <then_branch = t () => (a) { a = Neg(x) }, "
            "else_branch = e () => (b) { b = Concat<axis=0>(x, x) }>",
            {"y": [None, 3]},
        ),
    ],
)
def test_shapes_are_found_only_where_they_hold_for_all_values(inputs, text, expected):
    facts = facts_of(inputs, text, N=np.int64(3))
    assert {name: facts.dims(name) for name in expected} == expected
