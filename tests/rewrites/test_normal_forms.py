"""Changes to the whole model keep its results, its interface and the lineage of its nodes."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import op_types, parse
from whole_changes import applied, assert_same_results, changed, loaded, normal, with_weights

from bisect_onnx.model.files.load import load
from bisect_onnx.model.files.render import external_data, render
from bisect_onnx.model.graph.scopes import node_id
from bisect_onnx.model.tensors.weights import Inapplicable
from bisect_onnx.rewrites import whole
from bisect_onnx.rewrites.whole import FOLD, INLINE, SIMPLIFY, merge_duplicates, normal_forms, opset_change

pytestmark = pytest.mark.quick
X = normal(2, 3)


def sizes(model):
    return sorted(int(np.prod(tensor.dims)) for tensor in model.graph.initializer)


def test_every_change_can_be_sent_to_the_worker():
    changes = list(whole.whole_changes(loaded(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"), x=X[0]), []))
    assert [change.summary for change in pickle.loads(pickle.dumps(changes))] == [change.summary for change in changes]


def test_the_normal_forms_stack():
    text = """g (float[2,3] x) => (float[2,3] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 17]> f (a) => (b) {
            n = Size(a) k = Constant<value_int=4>() c = Greater(n, k)
            b = If(c) <then_branch = t () => (r) { h = Constant<value_float=0.5>() m = Mul(a, h) r = Relu(m) },
                       else_branch = e () => (r) { r = Neg(a) }> }"""
    new = model = parse(text, local=1, com_microsoft=1)
    for form in normal_forms(loaded(model)):
        new = changed(form, new, x=X)
    assert op_types(new) == ["Mul", "Relu"] and len(new.opset_import) == len(new.graph.value_info) == 1


def test_folding_leaves_a_large_mask_to_be_computed():
    text = """g (float[1024] x) => (float[1024,1024] y) {
        s = Concat<axis=0>(N, N) c = ConstantOfShape(s) m = Trilu(c) y = Add(x, m) }"""
    new = changed(FOLD, with_weights(parse(text), N=np.int64([1024])), x=normal(1024))
    assert op_types(new) == ["ConstantOfShape", "Trilu", "Add"] and sizes(new) == [2]


@pytest.mark.parametrize(
    ("operator", "stays", "copies"), [("Neg", True, 1), ("Identity", False, 1), ("Transpose", False, 2)]
)
def test_folding_copies_a_weight_that_is_still_read_only_for_a_transpose(operator, stays, copies):
    text = f"g (float[600] x) => (float[600] y) {{ a = MatMul(x, W) v = {operator}(W) y = MatMul(a, v) }}"
    new = changed(FOLD, with_weights(parse(text), W=normal(600, 600)), x=normal(600))
    assert (operator in op_types(new)) == stays and len(sizes(new)) == copies


def test_folding_stores_equal_constants_once():
    text = "g (float[600] x) => (float[600] y) { a = Neg(W) b = Neg(W) s = Add(x, a) y = Mul(s, b) }"
    assert sizes(changed(FOLD, with_weights(parse(text), W=normal(600)), x=normal(600))) == [600]


def test_folding_ends_at_a_constant_output():
    once = changed(FOLD, with_weights(parse("g () => (float[2,3] y) { y = Neg(W) }"), W=X))
    assert op_types(once) == ["Identity"] and changed(FOLD, once) == once


def test_equal_nodes_are_merged_among_those_named():
    text = """g (float[2,3] x) => (float[2,3] y, float[2,3] z) {
        a = Add(x, A) b = Add(x, B) c = Relu(a) d = Relu(b) e = Add(x, C) f = Add(x, A)
        y = Sum(c, d, e, f) z = Relu(b) }"""
    model = with_weights(parse(text), A=X, B=X, C=-X)
    new = merge_duplicates(loaded(model), {0, 1, 2, 3, 4, 7})
    assert list(map(node_id, new.nodes)) == [0, 2, 4, 5, 6, 7]
    assert_same_results(model, onnx.ModelProto.FromString(render(new).data), x=X)


def test_random_nodes_are_not_merged():
    text = "g (float[2] x) => (float[2] y) { a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b) }"
    assert len(merge_duplicates(loaded(parse(text))).nodes) == 3


def conv_and_norm(ir=8):
    text = """g (float[5] unused, float[n,4,6,6] x) => (float[n,32,4,4] y) {
        [conv] c = Conv(x, W) [norm] b = BatchNormalization(c, S, S, S, V) [act] y = Relu(b) }"""
    model = with_weights(parse(text, 9, ir), W=normal(32, 4, 3, 3), S=normal(32), V=1 + normal(32) ** 2)
    for tensor in model.graph.initializer if ir < 4 else ():
        model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return model, {"unused": normal(5), "x": normal(2, 4, 6, 6)}


@pytest.mark.parametrize("ir", [3, 8])
def test_the_simplifier_keeps_the_interface_and_says_nothing(ir, capfd):
    model, feeds = conv_and_norm(ir)
    new = changed(SIMPLIFY, model, **feeds)
    assert op_types(new) == ["Conv", "Relu"] and capfd.readouterr() == ("", "")
    assert (new.graph.input[:2], new.graph.output) == (model.graph.input[:2], model.graph.output)
    assert (new.ir_version, new.opset_import) == (ir, model.opset_import)


def test_the_simplifier_keeps_ids_notes_and_external_data():
    model, _ = conv_and_norm()
    model.graph.node[2].metadata_props.add(key="namespace", value="block.act")
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights")
    new, replaced = applied(SIMPLIFY, load(Path("model.onnx"), Path()))
    assert list(map(node_id, new.nodes)) == [1, 2] and replaced == {0, 1}
    assert new.nodes[1].metadata_props[0].value == "block.act" and len(external_data(new)) == 1


def test_the_simplifier_gets_weights_beyond_its_budget_as_inputs(monkeypatch):
    monkeypatch.setattr("bisect_onnx.rewrites.simplifier.MOST_RESTORED", 1000)
    text = "g (float[40] x) => (float[40] y) { t = Transpose(W) m = MatMul(x, t) n = Neg(B) y = Mul(m, n) }"
    model = with_weights(parse(text), W=normal(40, 40), B=normal(40))
    new = changed(SIMPLIFY, model, x=normal(40))
    assert op_types(new) == ["Transpose", "MatMul", "Mul"] and new.graph.input == model.graph.input


@pytest.mark.parametrize(("budget", "is_folded"), [(1 << 30, True), (1 << 20, False)])
def test_the_simplifier_computes_no_constants_beyond_its_budget(monkeypatch, budget, is_folded):
    monkeypatch.setattr("bisect_onnx.rewrites.simplifier.MOST_COMPUTED", budget)
    text = """g (float[1] x) => (float[1] y) <int64[2] size = {2048, 1024}, float[1] one = {1}> {
        ones = Expand(one, size) total = ReduceSum <keepdims = 0> (ones) same = Identity(x) y = Add(same, total) }"""
    assert ("ReduceSum" not in op_types(changed(SIMPLIFY, parse(text), x=normal(1)))) == is_folded


@pytest.mark.parametrize("target", [11, 13, 17, 19])
def test_the_opset_changes_inside_bodies_and_functions(target):
    text = """g (float[2,3] x, bool c) => (float[2,1] y) {
        y = If(c) <then_branch = t () => (float[2,1] r) { a = Constant<value_ints=[1]>() r = ReduceMean(x, a) },
                   else_branch = e () => (float[2,1] r) { r = local.f(x) }> }
        <domain: "local", opset_import: ["": 20]> f (a) => (b) {
            p, q, r = Split<axis=1, num_outputs=3>(a) b = Add(p, r) }"""
    model = parse(text, 20, 9, local=1)
    new = changed(opset_change(target, []), model, x=X, c=np.array(True))
    assert_same_results(model, new, x=X, c=np.array(False))
    assert [(opset.domain, opset.version) for opset in new.opset_import] == [("", target)]


@pytest.mark.parametrize(
    ("text", "source", "target"),
    [
        ("y = Reshape<allowzero=1>(x, S)", 20, 13),
        ("y, i = TopK(x, K)", 20, 10),
        ("y = Softmax(x)", 13, 11),
        ("y = Pad(x, P)", 19, 11),
    ],
)
def test_a_spelling_that_the_target_opset_has_is_kept(text, source, target):
    model = parse(f"g (float[2,3] x) => (float[?,?] y) {{ {text} }}", source)
    model = with_weights(model, S=np.int64([3, 2]), K=np.int64([2]), P=np.int64([0, 1, 0, 1]))
    assert op_types(changed(opset_change(target, []), model, x=X)) == op_types(model)


@pytest.mark.parametrize("text", ['y = Pad<mode="wrap">(x, P)', "y = Reshape<allowzero=1>(x, s)"])
def test_a_spelling_that_the_target_opset_lacks_is_refused(text):
    model = parse(f"g (float[2,3] x, int64[2] s) => (float[?,?] y) {{ {text} }}", 19)
    with pytest.raises(Inapplicable):
        applied(opset_change(13, []), loaded(with_weights(model, P=np.int64([0, 1, 0, 1]))))


def test_a_function_in_another_opset_is_inlined_though_an_initializer_has_no_declared_type():
    text = """g (float[2,3] x) => (float[2,1] y) { m = local.f(x, W) y = Neg(m) }
        <domain: "local", opset_import: ["": 17]> f (a, w) => (b) { s = Add(a, w) b = ReduceMax<axes=[1]>(s) }"""
    model = with_weights(parse(text, 18, local=1), W=X)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("m", 1, [2, 1]))
    new = onnx.ModelProto.FromString(render(applied(INLINE, loaded(model))[0]).data)
    plain = parse("g (float[2,3] x) => (float[2,1] y) { s = Add(x, x) m = ReduceMax<axes=[1]>(s) y = Neg(m) }")
    assert not new.functions
    assert_same_results(plain, new, x=X)


def test_a_tensor_that_the_simplifier_gives_another_value_is_not_offered_for_comparison():
    text = """g (float[2,3] x) => (float[1,2,4] y) {
        g = Gemm<transB=1>(x, W, B) r = Reshape(g, S) m = Mul(r, K) y = Relu(m) }"""
    model = with_weights(parse(text), W=normal(4, 3), B=normal(4), S=np.int64([1, 2, 4]), K=np.float32(3))
    new, replaced = applied(SIMPLIFY, loaded(model, x=X))
    assert op_types(new.proto) == ["Gemm", "Reshape", "Relu"]
    assert "m" in new.used or replaced.isdisjoint(map(node_id, new.nodes[:2]))
