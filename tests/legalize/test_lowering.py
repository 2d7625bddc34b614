"""Learning which kinds of node a converter takes, and chains of rules into them."""

import json
import shutil
import sys
from pathlib import Path

import onnx
import pytest
from curing import OUT, changes, rejects, remaining, rewrites, takes_only, work_around
from models import assert_valid, chain, op_types, parse
from scripted import error, segfault

import bisect_onnx
from bisect_onnx.failures.signature import Failure, Signature
from bisect_onnx.legalize.hints import named_nodes, named_opset, names_operator
from bisect_onnx.model.model import Model
from bisect_onnx.rewrites.kinds import Kind


def said(line):
    return Failure(Signature("error", "exit 1"), line)


@pytest.mark.parametrize(
    ("line", "opset"),
    [
        ("E load_onnx: Unsupport onnx opset 20, need <= 19!", 19),
        ("opset_version must be between 9 and 17, got 20.", 17),
        ("parser.cpp:18: tool 1.12.3 does not know opset 20", None),
        ("only 19 layers fit", None),
    ],
)
def test_the_opset_that_a_failure_asks_for(line, opset):
    assert named_opset(said(line), 20) == opset


def test_the_operators_that_a_failure_names():
    line = said("layer F.grid_sample not exists, and ONNX::IsNaN has no shape")
    named = [name for name in ("GridSample", "IsNaN", "Not", "Shape", "And", "Is") if names_operator(line, name)]
    assert named == ["GridSample", "IsNaN"]


@pytest.mark.parametrize(("message", "most_calls"), [("error: opset 20 is too new, use 17", 4), ("error: bad", 16)])
def test_an_opset_takes_few_calls(message, most_calls):
    model = parse("g (float[2,3] x) => (float[2,3] y) { r = Relu(x) y = Gelu(r) }", 20, 9)
    result = work_around(lambda run: run.model.opset_import[0].version > 17 and error(message), model)
    assert [change["description"] for change in result["changes"]] == ["Use opset 17."]
    assert result["oracle_calls"] <= most_calls


def test_a_chain_goes_through_operators_that_the_converter_lacks_too():
    core = ("Conv", "Add", "Mul", "Div", "Relu", "Exp", "Log")
    result = work_around(takes_only(*core), parse("g (float[2,3] x) => (float[2,3] y) { y = Mish(x) }", 18))
    [change] = result["changes"]
    assert result["status"] == "cured" and set(op_types(result["model"])) <= set(core) and len(change["then"]) >= 2
    assert_valid(result["model"])


def test_the_calls_do_not_grow_with_the_model():
    small = work_around(rejects("Abs", "Tanh"), chain("Abs", "Relu", "Tanh"))
    shutil.rmtree(OUT)
    large = work_around(rejects("Abs", "Tanh"), chain(*("Abs", "Relu", "Tanh") * 40))
    assert large["status"] == "cured" and large["oracle_calls"] == small["oracle_calls"] <= 14


def test_only_the_kind_that_fails_is_rewritten():
    model = parse("""g (float[1,2,8] x, float[1,2,4,4] z) => (float[1,2,7] a, float[1,2,3,3] b) {
        [row] a = MaxPool<kernel_shape=[2]>(x) [image] b = MaxPool<kernel_shape=[2,2]>(z) }""")

    def script(run):
        pools = [node for node in run.model.graph.node if node.op_type == "MaxPool"]
        sides = [len(a.ints) for node in pools for a in node.attribute if a.name == "kernel_shape"]
        return 1 in sides and error("error: MaxPool must have two dimensions")

    assert [nodes for _, nodes in changes(work_around(script, model))] == [["row"]]


def test_a_node_that_fails_alone_stays_if_it_passes_in_its_place():
    def script(run):
        made = {node.output[0] for node in run.model.graph.node}
        is_bare = any(node.op_type == "Neg" and node.input[0] not in made for node in run.model.graph.node)
        return (is_bare or run.has("Tanh")) and error("error: unsupported model")

    assert changes(work_around(script, chain("Relu", "Neg", "Tanh"))) == [("tanh-as-sigmoid", ["step_2"])]


def test_a_script_that_takes_no_other_model_is_cured_by_what_it_says():
    def script(run):
        is_users = [value.name for value in run.model.graph.input] == ["value_0"]
        return rejects("Tanh")(run) if is_users else error("error: there is no such input")

    result = work_around(script, chain("Relu", "Tanh"))
    assert (result["status"], rewrites(result)) == ("cured", ["tanh-as-sigmoid"])


def test_normal_forms_stack_and_those_that_are_not_needed_are_undone():
    model = parse("""g (float[3] x) => (float[3] y) <float k = {2}> {
        c = Greater(k, k)
        y = If(c) <then_branch = t () => (float[3] a) { a = Exp(x) },
                   else_branch = e () => (float[3] b) { b = Tanh(x) }>
    }""")
    result = work_around(takes_only("Conv", "Mul", "Sub", "Sigmoid"), model)
    assert result["status"] == "cured" and rewrites(result) == ["decide-branches", "tanh-as-sigmoid"]


def test_a_loop_is_unrolled_although_that_only_prepares_the_cure():
    model = parse("""g (float[3] x) => (float[3] y) <int64 rounds = {2}, bool go = {1}> {
        y = Loop(rounds, go, x) <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w) {
            d = Identity(c) w = Neg(v)
        }>
    }""")
    result = work_around(takes_only("Conv", "Mul"), model)
    assert (result["status"], op_types(result["model"])) == ("cured", ["Mul", "Mul"])


def test_a_mask_is_rewritten_as_a_region():
    model = parse("""g (float[2,4] x, float[2,4] m) => (float[2,4] y) <float z = {0}, float low = {-100}> {
        a = Greater(m, z) b = Less(x, z) c = And(a, b) y = Where(c, x, low) }""")

    def script(run):
        graph = onnx.shape_inference.infer_shapes(run.model).graph
        types = {v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
        return onnx.TensorProto.BOOL in types and error("error: unsupported type")

    result = work_around(script, model)
    assert (result["status"], rewrites(result)) == ("cured", ["condition-in-floats"])
    assert [node["op_type"] for node in result["changes"][0]["nodes"]] == ["Greater", "Less", "And", "Where"]


CONVERTER = """import sys
data = open(sys.argv[1], "rb").read()
if any(b'"' + bytes([len(name)]) + name in data for name in (b"Tanh", b"Sigmoid", b"Abs")):
    sys.exit("error: unsupported model")
"""


def test_what_is_learnt_is_kept_for_the_build_and_tells_nothing_of_the_model(kinds_folder):
    def calls(*operators):
        model = chain(*operators)
        model.graph.node[0].name = "zorbex"
        result = bisect_onnx.workaround(model, f"{sys.executable} -S convert.py {{model}}")
        assert result.status == "cured"
        return result.details["oracle_calls"]

    Path("convert.py").write_text(CONVERTER)
    first, second = calls("Tanh", "Relu", "Abs"), calls("Abs", "Tanh", "Relu", "Tanh")
    [kept] = kinds_folder.iterdir()
    assert second <= first - 8 and not any(word in kept.read_text() for word in ("zorbex", "Tanh"))
    Path("convert.py").write_text(CONVERTER + "# a new build\n")
    assert calls("Tanh", "Relu", "Abs") == first


@pytest.mark.parametrize("damage", ["cut short", "every kind passes", "every kind fails"])
def test_stale_or_damaged_knowledge_only_costs_calls(kinds_folder, damage):
    Path("convert.py").write_text(CONVERTER)
    oracle, model = f"{sys.executable} -S convert.py {{model}}", chain("Relu", "Abs")
    bisect_onnx.workaround(model, oracle)
    [kept] = kinds_folder.iterdir()
    data = json.loads(kept.read_text())
    data["kinds"] = [[*row[:-1], int(damage == "every kind fails")] for row in data["kinds"]]
    kept.write_text(json.dumps(data)[: 40 if damage == "cut short" else None])
    result = bisect_onnx.workaround(model, oracle)
    assert result.status == "cured" and [node["op_type"] for c in result.changes for node in c["nodes"]] == ["Abs"]


def test_a_second_choice_is_tried_where_the_first_fails_only_in_its_place():
    def script(run):
        return rejects("Tanh")(run) or (run.has("Sigmoid", "Log") and len(run.model.graph.input) == 1 and error("bad"))

    result = work_around(script, chain("Exp", "Log", "Tanh"))
    assert (result["status"], rewrites(result)) == ("cured", ["tanh-by-formula"])


def test_a_tensors_name_in_a_failure_names_its_node_and_not_every_such_operator():
    model = chain("Abs", "Abs", "Relu")
    model.graph.node[1].output[0] = model.graph.node[2].input[0] = "/Abs_1_output_0"
    kinds = {number: Kind(node.op_type, "", "") for number, node in enumerate(model.graph.node)}

    def named(line):
        return named_nodes(Failure(Signature("error", "exit 1"), line), Model(model, {}, Path()), kinds)

    assert (named("bad shape of '/Abs_1_output_0'"), named("no Abs for '/Abs_1_output_0'")) == ({1}, {0, 1})


def test_a_node_whose_rewrites_keep_failing_is_left_as_it_is():
    """Whatever is written for Tanh fails, but only behind the Exp, so that each try takes a reduction."""

    def script(run):
        operators = op_types(run.model)
        is_behind = "Exp" in operators and operators[-1] != "Exp" and len(operators) > 2
        return rejects("Tanh")(run) or (is_behind and segfault())

    result = work_around(script, chain("Exp", "Tanh"))
    assert (result["status"], remaining(result), result["changes"]) == ("blocked", [["step_1"]], [])
    assert result["oracle_calls"] <= 44
