"""If, Loop, Scan and sequences become plain nodes."""

import numpy as np
import pytest
from models import op_types, parse
from whole_changes import applied, assert_same_results, changed, loaded, normal, with_weights

from bisect_onnx.model.graph.scopes import node_id
from bisect_onnx.model.tensors.weights import Inapplicable
from bisect_onnx.rewrites.whole import BRANCHES_AS_WHERE, DECIDE_BRANCHES, UNROLL, frozen_shapes

pytestmark = pytest.mark.quick
X = normal(2, 3)
NESTED = """g (float[{},3] x) => (float[?,3] y) {{
    size = Size(x) six = Constant<value_int=6>() c = Equal(size, six)
    y = If(c) <else_branch = e () => (float[?,3] r) {{ r = Abs(x) }},
        then_branch = t () => (float[?,3] r) <float k = {{2}}> {{
            [double] m = Mul(x, k) again = Size(m) d = Less(again, six)
            r = If(d) <then_branch = a () => (float[?,3] s) {{ s = Neg(m) }},
                       else_branch = b () => (float[?,3] s) {{ s = Relu(m) }}> }}> }}"""


def test_nested_branches_are_decided_and_keep_their_names():
    model = parse(NESTED.format(2))
    new = changed(DECIDE_BRANCHES, model, x=X)
    assert op_types(new) == ["Mul", "Relu"] and new.graph.node[0].name == "double"
    new, replaced = applied(DECIDE_BRANCHES, loaded(model))
    assert list(map(node_id, new.nodes)) == [3, 3] and 3 in replaced


def test_a_branch_on_a_dynamic_shape_is_decided_by_freezing():
    model = parse(NESTED.format("n"))
    with pytest.raises(Inapplicable):
        applied(DECIDE_BRANCHES, loaded(model))
    assert op_types(changed(frozen_shapes(loaded(model, x=X)), model, x=X)) == ["Mul", "Relu"]
    assert op_types(changed(frozen_shapes(loaded(model, x=X[:1])), model, x=X[:1])) == ["Abs"]


def test_branches_that_share_names_are_kept_apart():
    def branch(result, operand):
        then = f"t () => (float[2,3] r) <float k = {{{len(result)}}}> {{ [n] m = Mul({operand}, k) r = Sin(m) }}"
        return f"{result} = If(C) <then_branch = {then}, else_branch = e () => (float[2,3] r) {{ r = Abs(x) }}>"

    model = parse(f"g (float[2,3] x) => (float[2,3] y) {{ {branch('first', 'x')} {branch('y', 'first')} }}")
    assert op_types(changed(DECIDE_BRANCHES, with_weights(model, C=np.array(True)), x=X)) == ["Mul", "Sin"] * 2


def loop(operands, condition, count=3, opset=17):
    text = f"""g (float[2,3] x) => (float[2,3] y, float[?,2,3] z) {{
        y, z = Loop({operands}, x) <body = b (int64 i, bool c, float[2,3] v) => (bool d, float[2,3] w, float[2,3] s) {{
            {condition} f = Cast<to=1>(i) [step] w = Add(v, f) s = Mul(w, x) }}> }}"""
    return with_weights(parse(text, opset), N=np.int64(count), T=np.array(True), ONE=np.int64(1))


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    ("operands", "condition", "passes"),
    [("N, T", "d = Identity(c)", 3), ("N, ", "d = Identity(T)", 3), ('"", T', "d = Less(i, ONE)", 2)],
)
def test_a_loop_with_a_known_count_is_unrolled(operands, condition, passes, opset):
    new = changed(UNROLL, loop(operands, condition, opset=opset), x=X)
    assert op_types(new) == ["Add", "Mul"] * passes + ["Unsqueeze"] * passes + ["Concat"]


@pytest.mark.parametrize(
    "model",
    [
        loop("N, T", "m = ReduceMax<keepdims=0>(v) d = Cast<to=9>(m)"),
        loop("N, T", "d = Identity(c)", count=0),
    ],
)
def test_a_loop_stays_if_its_count_is_unknown_or_gives_no_shape(model):
    with pytest.raises(Inapplicable):
        applied(UNROLL, loaded(model))


def test_an_endless_loop_stays(monkeypatch):
    monkeypatch.setattr("bisect_onnx.rewrites.control_flow.MOST_UNROLLED_NODES", 50)
    with pytest.raises(Inapplicable):
        applied(UNROLL, loaded(loop('"", T', "d = Identity(c)")))


def test_a_scan_is_unrolled_along_its_axes_and_directions():
    model = parse("""g (float[2] h, float[2,3] x) => (float[2] y, float[2,3] z) {
        y, z = Scan<num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1], scan_output_axes=[1],
            scan_output_directions=[1], body = b (float[2] v, float[2] e) => (float[2] w, float[2] s) {
                a = Add(v, e) w = Tanh(a) s = Mul(w, e) }>(h, x) }""")
    assert "Scan" not in op_types(changed(UNROLL, model, h=normal(2), x=X))


def test_nested_loops_that_collect_a_sequence_become_tensors():
    model = parse("""g (float[2,3] x) => (float[2,3] y) {
        rows = SplitToSequence<keepdims=0>(x) n = SequenceLength(rows) empty = SequenceEmpty<dtype=1>()
        all = Loop(n, T, empty) <body = b (int64 i, bool c, seq(float) s) => (bool d, seq(float) t) {
            d = Identity(c) row = SequenceAt(rows, i)
            r = Loop(n, T, row) <body = inner (int64 j, bool e, float[3] v) => (bool f, float[3] w) {
                f = Identity(e) w = Mul(v, row) }>
            t = SequenceInsert(s, r, FRONT) }>
        y = ConcatFromSequence<axis=0, new_axis=1>(all) }""")
    new = changed(UNROLL, with_weights(model, T=np.array(True), FRONT=np.int64(0)), x=X)
    assert set(op_types(new)) == {"Slice", "Squeeze", "Mul", "Unsqueeze", "Concat"}


def test_sequences_with_constant_positions_become_tensors():
    model = parse("""g (float[2,3] x) => (float[2,?] y) {
        parts = SplitToSequence<axis=-1>(x, TWO) last = SequenceAt(parts, LAST) s = SequenceConstruct(x, last, x)
        fewer = SequenceErase(s) y = ConcatFromSequence<axis=1>(fewer) }""")
    assert op_types(changed(UNROLL, with_weights(model, TWO=np.int64(2), LAST=np.int64(-1)), x=X)) == [
        "Slice",
        "Concat",
    ]


def branches(other):
    return parse(f"""g (float[2,3] x, bool[1] c, int64[2] i) => (float[?,3] y, bool[2,3] z) {{
        y, z = If(c) <then_branch = t () => (float[2,3] r, bool[2,3] s) {{ r = Log(x) s = IsNaN(r) }},
                      else_branch = e () => (float[?,3] r, bool[2,3] s) {{ r = {other} s = Cast<to=9>(x) }}> }}""")


def test_both_branches_are_computed_and_one_is_selected():
    model, feeds = branches("Neg(x)"), {"x": X, "i": np.int64([0, 1])}
    new = changed(BRANCHES_AS_WHERE, model, c=np.array([True]), **feeds)
    assert_same_results(model, new, c=np.array([False]), **feeds)
    assert "If" not in op_types(new)


@pytest.mark.parametrize("other", ["Gather(x, i)", "Concat<axis=0>(x, x)", "RandomNormalLike(x)"])
def test_a_branch_that_could_fail_or_has_another_shape_stays(other):
    with pytest.raises(Inapplicable):
        applied(BRANCHES_AS_WHERE, loaded(branches(other)))


def test_freezing_drops_a_branch_that_cannot_run_on_the_frozen_shapes():
    text = """g (float[2,n] x, bool c) => (float[2,4] y) {
        y = If(c) <then_branch = t () => (float[2,4] r) { r = MatMul(x, NARROW) },
                   else_branch = e () => (float[2,4] r) { r = MatMul(x, WIDE) }> }"""
    model, feeds = with_weights(parse(text), NARROW=normal(3, 4), WIDE=normal(6, 4)), {"x": X, "c": np.array(True)}
    new = changed(frozen_shapes(loaded(model, **feeds)), model, **feeds)
    assert op_types(new) == ["MatMul"] and [value.name for value in new.graph.input] == ["x", "c"]
