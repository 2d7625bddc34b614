"""The exact minimum for planted bugs, and its price."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from generated import build
from models import FIXTURES, assert_valid, chain, op_types, parse, shapes
from onnx import numpy_helper

from benchmarks import public_models
from benchmarks.planted import fails_if, fails_on_chain, fails_on_nodes, flow, nodes_of
from benchmarks.rebuilt_reports import Graph, cnn, transformer
from bisect_onnx import reduce
from bisect_onnx.model.graph.names import NEUTRAL, names


def minimal(model, oracle, **options):
    result = reduce(model, oracle, **options)
    assert result.status == "minimal"
    assert_valid(result.model)
    return result


def test_keeps_only_the_fused_pair():
    result = minimal(cnn(Graph(), None), fails_on_chain("Concat", "Conv"), strategy="quick")
    assert op_types(result.model) == ["Concat", "Conv"]
    assert result.oracle_calls <= 17


def test_the_default_strategy_leaves_a_few_hundred_neutral_bytes():
    model = transformer(Graph(), None)
    model.doc_string = model.graph.node[0].doc_string = "notes"
    model.metadata_props.add(key="author", value="somebody")
    model.opset_import.add(domain="com.microsoft", version=1)
    result = minimal(onnx.shape_inference.infer_shapes(model), fails_on_chain("LayerNormalization", "MatMul"))
    assert result.model.ByteSize() < 300
    assert result.details["left_of_original"] == []
    assert (len(result.model.opset_import), len(result.model.graph.value_info)) == (1, 0)
    assert all(NEUTRAL.fullmatch(name) for found in names(result.model).values() for name in found)
    assert result.oracle_calls <= 33
    originals = {node.name: node for node in model.graph.node}
    for node, entry in zip(result.model.graph.node, result.details["nodes"], strict=True):
        original = originals[entry["original_name"]]
        assert result.details["original_tensor_names"][node.output[0]] == original.output[0]


def test_far_nodes_end_up_adjacent_across_other_shapes():
    model = cnn(Graph(), None, depth=3)
    ends = [next(node.name for node in model.graph.node if node.op_type == name) for name in ("Relu", "Flatten")]
    assert op_types(minimal(model, fails_on_nodes(ends, joined="path")).model) == ["Relu", "Flatten"]


def test_a_computed_weight_ends_up_next_to_a_later_reader():
    text = "g (float[2] x) => (float[2] y) { [a] w = Constant<value_floats=[2.,3.]>() q = Div(x, w) [b] y = Abs(q) }"
    assert op_types(minimal(parse(text), fails_on_nodes("ab", joined="path")).model) == ["Constant", "Abs"]


def test_a_part_of_a_shape_ends_up_next_to_its_reshape():
    text = """g (float[2,3] x) => (float[3,2] y) <int64[1] m={2}>
        { [a] n = Constant<value=int64[1] {3}>() s = Concat<axis=0>(n, m) [b] y = Reshape(x, s) }"""
    assert op_types(minimal(parse(text), fails_on_nodes("ab", joined="path")).model) == ["Constant", "Reshape"]


ACROSS_RANKS_AND_TYPES = {
    "a shape operand": """g (float[1,2,3,3] x) => (float[1,2,2,2] y) <int64[1] s={3}>
        { [a] w = ConstantOfShape(s) m = Add(x, w) [b] y = MaxPool<kernel_shape=[2,2]>(m) }""",
    "a constant": """g (float[1,1,3,3] x) => (float[1,1,3,3] y) <float[1,1,1,1] w={2}>
        { [a] c = Constant<value_int=2>() f = Cast<to=1>(c) m = Mul(x, f) [b] y = Conv(m, w) }""",
    "an input": """g (float[1,2,1,1] x, float[1,2,1,1] z) => (float[1,1] y) <float[2,1] w={2,3}>
        { [a] s = Add(x, z) f = Flatten(s) [b] y = Gemm(f, w) }""",
    "a target shape": """g (float[4] x) => (float[1,1,2,2] y) <int64[2] s={2,2}, int64[2] u={0,1}>
        { [a] r = Reshape(x, s) m = Unsqueeze(r, u) [b] y = LRN<size=1>(m) }""",
    "a cast": """g (float[2] x) => (float[2] y) { [a] i = Cast<to=7>(x) f = Cast<to=1>(i) [b] y = Sqrt(f) }""",
    "data but no indices": """g (int64[3] x) => (float[1] y) <int64[1] n={2}>
        { [a] i = Gather(x, n) f = Cast<to=1>(i) [b] y = Softmax(f) }""",
    "the reader's data": """g (float[2,3] x, float[6] z) => (float[2,3] y)
        { [a] t = Tanh(x) s = Shape(t) [b] y = Reshape(z, s) }""",
    "branches": """g (bool c) => (float[1,1,1] y) <int64[2] u={0,1}> { [a] r = If(c) <
        then_branch = t () => (float[1] p) <float[1] p={1}> {}, else_branch = e () => (float[1] q) <float[1] q={2}> {}>
        m = Unsqueeze(r, u) [b] y = GlobalMaxPool(m) }""",
}


@pytest.mark.parametrize("changed", ACROSS_RANKS_AND_TYPES)
def test_the_first_node_gets_the_rank_and_type_that_the_second_takes(changed):
    result = minimal(parse(ACROSS_RANKS_AND_TYPES[changed]), fails_on_nodes("ab", joined="path"))
    assert [node.name for node in nodes_of(result.model)] == ["a", "b"]


def test_a_window_follows_the_rank():
    text = """g (float[1,1,4] x) => (float[1,1,1,2] y) <int64[1] u={0}, float[1,1,1,2] w={2,3}> {
        [a] p = MaxPool<kernel_shape=[1]>(x) m = Unsqueeze(p, u) [b] y = Conv<strides=[1,2], pads=[0,0,0,0]>(m, w) }"""
    result = minimal(parse(text), fails_on_nodes("ab", joined="path"), strategy="quick")
    assert op_types(result.model) == ["MaxPool", "Conv"]


def test_sizes_that_the_failure_needs_survive_a_change_of_rank():
    def condition(model):
        return op_types(model)[:1] == ["Relu"] and shapes(model.graph.output) == [[3, 5]] and len(flow(model).edges)

    text = """g (float[3,2,1] x) => (float[3,5] y) <float[2,5] w={1,2,3,4,5,6,7,8,9,10}>
        { r = Relu(x) f = Flatten(r) y = Gemm(f, w) }"""
    result = minimal(parse(text), fails_if(lambda m: condition(m) and "Gemm" in op_types(m)))
    assert op_types(result.model) == ["Relu", "Gemm"]


def test_a_node_stays_between_two_that_no_rank_suits_and_costs_no_oracle_call():
    text = """g (float[1,1,1,1] x) => (float[1,1] y) <float[1,1] w={2}>
        { [a] p = MaxPool<kernel_shape=[1,1]>(x) f = Flatten(p) [b] y = Gemm(f, w) }"""
    Path("own.toml").write_text('format = 1\nextends = "quick"\n[[stages]]\nsteps = [{ pass = "reconnect" }]')
    Path("quick.toml").write_text('format = 1\nextends = "quick"')
    oracle = fails_on_nodes("ab", joined="path")
    with_pass, without = (minimal(parse(text), oracle, strategy=name) for name in ("own.toml", "quick.toml"))
    assert op_types(with_pass.model) == ["MaxPool", "Flatten", "Gemm"]
    assert with_pass.oracle_calls == without.oracle_calls


def test_a_concat_of_eight_becomes_one_of_two():
    inputs = [f"x{index}" for index in range(8)]
    declared = ", ".join(f"float[2,3] {name}" for name in inputs)
    model = parse(f"g ({declared}) => (float[16,3] y) {{ y = Concat<axis=0>({', '.join(inputs)}) }}")
    assert shapes(minimal(model, fails_on_chain("Concat")).model.graph.input) == [[1, 1], [1, 1]]


@pytest.mark.parametrize(
    ("block", "operator", "operands"),
    [
        ("depthwise", "ConvTranspose", 2),
        ("convolution", "BatchNormalization", 5),
        ("attention", "MatMul", 2),
        ("attention", "LayerNormalization", 2),
        ("attention", "Reshape", 2),
        ("pyramid", "Resize", 4),
        ("recurrent", "LSTM", 3),
        ("quantized", "QuantizeLinear", 2),
    ],
)
def test_dimensions_shrink_with_what_depends_on_them(block, operator, operands):
    model = minimal(build([block]), fails_on_chain(operator)).model
    assert [len(node.input) for node in model.graph.node] == [operands]
    assert all(np.prod(shape) <= 4 for shape in shapes(model.graph.input))
    assert all(np.prod(tensor.dims) <= 4 for tensor in model.graph.initializer)


def test_dimensions_shrink_through_several_nodes():
    model = minimal(cnn(Graph(), None, depth=2), fails_on_chain("GlobalAveragePool", "Flatten", "Gemm")).model
    assert shapes([*model.graph.input, *model.graph.output]) == [[1, 1, 1, 1], [1, 1]]


def test_a_needed_size_attribute_and_value_stay():
    def condition(model):
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        clips = [node for node in model.graph.node if node.op_type == "Clip" and weights.get(node.input[-1]) == 6]
        leaks = [node for node in model.graph.node if node.op_type == "LeakyRelu" and node.attribute]
        return clips and leaks and any(shape[-1] >= 3 for shape in shapes(model.graph.input))

    result = minimal(build(["activation", "convolution"]), fails_if(condition))
    assert max(shapes(result.model.graph.input)) == [1, 1, 1, 3]
    assert [left["kind"] for left in result.details["left_of_original"]] == ["weight"]


@pytest.mark.parametrize(("needs_dynamic", "shape"), [(False, [1, 1]), (True, [1, "?"])])
def test_dimensions_are_frozen_unless_the_failure_needs_them(needs_dynamic, shape):
    def condition(model):
        is_dynamic = any(found[-1] == "?" for found in shapes(model.graph.input))
        return "Tanh" in op_types(model) and is_dynamic >= needs_dynamic

    model = parse("g (float[n,m] x) => (float[n,m] y) { a = Relu(x) b = Tanh(a) y = Neg(b) }")
    result = minimal(model, fails_if(condition))
    assert (op_types(result.model), shapes(result.model.graph.input)) == (["Tanh"], [shape])


def test_a_shape_operand_stays_a_constant():
    model = build(["attention"])
    model = minimal(model, fails_on_nodes([model.graph.node[-1].name]), strategy="quick").model
    assert model.graph.node[0].input[1] in [tensor.name for tensor in model.graph.initializer]


def test_the_tensorrt_pattern_is_not_folded_into_a_passing_model():
    def condition(model):
        constants = {tensor.name for tensor in model.graph.initializer}
        computed = {n.output[0] for n in model.graph.node if n.op_type == "Expand" and n.input[1] not in constants}
        return any(node.op_type == "ReverseSequence" and node.input[1] in computed for node in model.graph.node)

    result = minimal(FIXTURES / "tensorrt_pattern.onnx", fails_if(condition))
    assert op_types(result.model) == ["Expand", "ReverseSequence"]
    assert condition(result.model)


def test_a_stale_declaration_or_dead_node_can_be_the_trigger():
    model = chain()
    model.graph.node.append(onnx.helper.make_node("Sin", ["value_1"], ["unread"]))
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("nowhere", 1, [7]))
    result = minimal(model, fails_if(lambda m: m.graph.value_info and "Sin" in op_types(m)))
    assert (op_types(result.model), len(result.model.graph.value_info)) == (["Sin"], 1)


def test_an_unread_weight_among_the_inputs_can_be_the_trigger():
    model = parse("g (float[2] x, float[2] z) => (float[2] y) <float[2] z={1,1}> { a = Add(x, z) y = Tanh(a) }")
    result = minimal(model, fails_if(lambda m: len(m.graph.input) >= 2 and "Tanh" in op_types(m)))
    assert (op_types(result.model), len(result.model.graph.input)) == (["Tanh"], 2)


@pytest.mark.parametrize(
    ("block", "operators"), [("choice", ["Sub", "Abs"]), ("loop", ["Add", "Tanh"]), ("call", ["HardSigmoid", "Mul"])]
)
def test_a_body_is_lifted_where_its_wrapper_is_not_needed(block, operators):
    result = minimal(build(["convolution", block, "gate", block]), fails_on_chain(*operators))
    assert op_types(result.model) == operators


def test_a_scan_body_is_lifted():
    model = parse("""g (float[2] s, float[3,2] xs) => (float[2] last, float[3,2] ys) {
        last, ys = Scan <num_scan_inputs=1, body = b (float[2] p, float[2] x) => (float[2] q, float[2] y) {
            q = Add(p, x) n = Neg(q) y = Sin(n) }> (s, xs) }""")
    assert op_types(minimal(model, fails_on_chain("Neg", "Sin")).model) == ["Neg", "Sin"]


@pytest.mark.parametrize(("block", "wrapper", "inner"), [("choice", "If", "Abs"), ("loop", "Loop", "Tanh")])
def test_a_body_is_reduced_where_its_wrapper_is_needed(block, wrapper, inner):
    def condition(model):
        return inner in [node.op_type for node in nodes_of(model)[len(model.graph.node) :]]

    assert op_types(minimal(build(["gate", block, "gate"]), fails_if(condition)).model) == [wrapper, inner]


def test_branches_of_different_ranks_are_emptied():
    model = parse("""g (bool c, float[1,1] x) => (float y) { y = If(c) <
        then_branch = a () => (float[] p) { p = Squeeze(x) }, else_branch = b () => (float[] q) { q = Neg(x) }> }""")
    for branch in model.graph.node[0].attribute:
        branch.g.output[0].ClearField("type")
    assert op_types(minimal(model, fails_on_chain("If")).model) == ["If"]


def test_dimensions_shrink_inside_a_body():
    model = build(["recurrent"])
    branch = onnx.helper.make_graph(model.graph.node, "branch", [], model.graph.output, model.graph.initializer)
    wrapped = parse("""g (bool c, float[1,4,6,6] input0) => (float[1,4,6,6] y) { y = If(c)
        <then_branch = a () => (float[1,4,6,6] z) { z = Neg(input0) }> }""")
    wrapped.graph.node[0].attribute.append(onnx.helper.make_attribute("else_branch", branch))
    result = minimal(wrapped, fails_if(lambda m: {"If", "LSTM"} <= set(op_types(m))))
    assert op_types(result.model) == ["If", "LSTM"]
    assert result.model.ByteSize() < 400


def test_a_function_is_reduced_where_the_call_is_needed():
    oracle = fails_if(lambda m: any(n.op_type == "HardSigmoid" for f in m.functions for n in f.node))
    model = minimal(build(["call", "gate", "call"]), oracle).model
    assert (len(model.graph.node), [node.op_type for node in model.functions[0].node]) == (1, ["HardSigmoid"])


def test_a_bug_inside_a_branch_of_a_published_model():
    model = public_models.silero_vad()
    dag = flow(model)
    pairs = [(dag.nodes[a]["node"], dag.nodes[b]["node"]) for a, b in dag.edges]
    planted = [(a.name, b.name) for a, b in pairs if (a.op_type, b.op_type) == ("Conv", "Relu")][2]
    assert planted[0] not in [node.name for node in model.graph.node]
    result = minimal(model, fails_on_nodes(planted, joined="edge"))
    assert tuple(node.name for node in nodes_of(result.model)) == planted


def test_thorough_removes_what_can_only_go_in_pairs():
    oracle = fails_if(lambda m: "Tanh" in op_types(m) and ("Relu" in op_types(m)) == ("Exp" in op_types(m)))
    model = chain("Relu", "Tanh", "Exp")
    assert len(op_types(minimal(model, oracle).model)) == 3
    assert op_types(minimal(model, oracle, strategy="thorough").model) == ["Tanh"]


def test_thorough_finds_a_smaller_trigger_elsewhere():
    model = chain()
    oracle = fails_if(lambda m: {"Relu", "Neg"} <= set(op_types(m)) or "Tanh" in op_types(m))
    assert op_types(minimal(model, oracle).model) == ["Relu", "Neg"]
    assert op_types(minimal(model, oracle, strategy="thorough").model) == ["Tanh"]


def test_the_axis_of_a_flatten_may_stay_at_the_rank():
    def flattens_all(path):
        return any(
            node.op_type == "Flatten" and [a.i for a in node.attribute] == [2] for node in onnx.load(path).graph.node
        )

    model = reduce(parse("g (float[6,5] x) => (float[30,1] y) { y = Flatten <axis = 2> (x) }"), flattens_all).model
    assert shapes(model.graph.input) == [[1, 1]]
