"""`--all` on a scripted runner."""

import json
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
from models import chain, op_types, parse, save
from onnx import TensorProto, helper, numpy_helper
from scripted import Transcript, error, passes, segfault, setup_for

from bisect_onnx.commands.blockers import AllBlockers
from bisect_onnx.errors import NoFailure
from bisect_onnx.model.graph.scopes import nodes_within
from bisect_onnx.output.reports.render import terminal_lines
from bisect_onnx.testbed.settings import Settings

pytestmark = pytest.mark.usefixtures("clock")
OUT = Path("out")


def find_all(script, model=None, **settings):
    setup = setup_for(script)
    blockers = AllBlockers(Settings(**{"strategy": "quick"} | settings), Transcript())
    result = blockers.run(save(model), setup, OUT, "scripted")
    summary = result.to_json()
    assert summary == json.loads((OUT / "summary.json").read_bytes())
    assert summary["oracle_calls"] == len(setup.runner.runs)
    return summary | {"text": "\n".join(terminal_lines("blockers.txt", summary=result, folder=OUT))}


def found(summary):
    """For each blocker, the names of each instance's nodes."""
    return [[[node["original_name"] for node in place] for place in f["places"]] for f in summary["failures"]]


def folders():
    return {path.name for path in (OUT / "failures").iterdir()}


def edges(model):
    """The pairs of operators that are joined. A graph's input counts as one."""
    makers = {name: node.op_type for node in model.graph.node for name in node.output}
    makers |= {value.name: "input" for value in model.graph.input}
    return {(makers.get(name), node.op_type) for node in model.graph.node for name in node.input}


def two_bugs(run):
    return segfault() if run.has("Tanh") else run.has("Abs") and error("error: Abs is not supported")


def test_each_blocker_is_reduced_and_speaks_of_the_original():
    model = chain("Tanh", "Relu", "Abs", "Tanh", "Exp", "Abs")
    for line, node in enumerate(model.graph.node):
        helper.set_metadata_props(node, {"pkg.torch.onnx.stack_trace": f'File "/home/ada/net.py", line {line}, in f'})
    summary = find_all(two_bugs, model, strategy="default")
    assert found(summary) == [[["step_0"], ["step_3"]], [["step_2"], ["step_5"]]]
    assert [(f["advice"], f["instances"]) for f in summary["failures"]] == [("report", 2), ("unsupported", 2)]
    assert (summary["complete"], summary["rest"], summary["reductions"]) == (True, 2, 2)
    second = OUT / summary["failures"][1]["repro"]
    result = json.loads((second / "result.json").read_bytes())
    [node] = result["nodes"]
    assert (result["original"]["nodes"], op_types(second / "minimal.onnx")) == (6, ["Abs"])
    assert (node["original_name"], node["source"]) in [(f"step_{n}", f"/home/ada/net.py:{n}") for n in (2, 5)]
    with zipfile.ZipFile(second / "repro.zip") as bundle:
        assert not any(word in bundle.read(name) for name in bundle.namelist() for word in (b"net.py", b"step_"))
    texts = [(OUT / name).read_text() for name in ("summary.md", "index.html")]
    for text in (*texts, summary["text"]):
        assert "step_5 (Abs) at /home/ada/net.py:5" in text and "the rest of the model passes" in text


def test_a_model_that_passes_leaves_no_folder():
    with pytest.raises(NoFailure):
        find_all(lambda run: None)
    assert not OUT.exists()


def test_a_node_that_only_looks_like_a_blocker_stays_and_shows_its_own():
    def script(run):
        alphas = [round(a.f, 1) for node in run.model.graph.node if node.op_type == "Elu" for a in node.attribute]
        return segfault() if 2 in alphas else 3 in alphas and error("error: the table is full")

    lines = " ".join(f"[e{i}] v{i + 1} = Elu <alpha = {a}.0> (v{i})" for i, a in enumerate((1, 2, 3, 2)))
    summary = find_all(script, parse(f"g (float[2] v0) => (float[2] v4) {{ {lines} }}"))
    assert (found(summary), summary["rest"]) == ([[["e1"], ["e3"]], [["e2"]]], 1)


def test_a_place_that_fails_only_when_it_is_alone_is_no_instance():
    def script(run):
        elus = [node for node in run.model.graph.node if node.op_type == "Elu"]
        return any(node.attribute[0].f == 2 or len(run.model.graph.node) == 1 for node in elus) and segfault()

    text = (
        "g (float[2] x) => (float[2] y) { a = Relu(x) [e1] b = Elu <alpha = 1.0> (a) [e2] y = Elu <alpha = 2.0> (b) }"
    )
    assert found(find_all(script, parse(text))) == [[["e2"]]]


def test_a_second_trigger_joins_its_failure():
    summary = find_all(lambda run: (run.has("Tanh") or run.has("Neg")) and segfault())
    assert (found(summary), summary["complete"], len(folders())) == ([[["step_1"], ["step_4"]]], True, 1)


def test_a_node_of_a_pair_may_also_block_alone():
    def script(run):
        return segfault() if ("Sigmoid", "Abs") in edges(run.model) else run.has("Abs") and error("error: no Abs")

    assert found(find_all(script)) == [[["step_2", "step_3"]], [["step_3"]]]


def has_bool_input(run):
    return any(value.type.tensor_type.elem_type == TensorProto.BOOL for value in run.model.graph.input)


PROVOKED = {
    "a second input": lambda run: len(run.model.graph.input) > 1,
    "a second output": lambda run: len(run.model.graph.output) > 1,
    "a bool input": has_bool_input,
    "a node on an input": lambda run: ("input", "Cast") in edges(run.model) and has_bool_input(run),
}
MASKED = """g (float[2] x) => (float[2] y) {
    [a] a = Relu(x) [test] b = IsNaN(a) [c] c = Cast <to = 1> (b) [d] d = Exp(c) [e] e = Abs(d) [f] y = Floor(e)
}"""


@pytest.mark.parametrize("provokes", PROVOKED.values(), ids=PROVOKED)
def test_what_the_cut_provokes_is_not_listed_and_hides_nothing(provokes):
    def script(run):
        if run.has("IsNaN"):
            return segfault()
        return error("error: bad interface") if provokes(run) else run.has("Abs") and error("error: no Abs")

    summary = find_all(script, parse(MASKED))
    assert (found(summary), summary["complete"]) == ([[["test"]], [["e"]]], True)
    assert folders() == {failure["id"] for failure in summary["failures"]}


def test_a_failure_that_may_be_the_cuts_is_not_listed_and_leaves_it_incomplete():
    def script(run):
        if run.has("IsNaN"):
            return segfault()
        if run.has("Neg"):  # which is what would stand between the cut and the Cast
            return error("error: no Neg")
        return has_bool_input(run) and run.has("Cast") and error("error: bad interface")

    summary = find_all(script, parse(MASKED))
    assert (found(summary), summary["complete"]) == ([[["test"]]], False)


def test_a_blocker_inside_a_body_does_not_take_the_others_there_with_it():
    text = """g (float[2] x, bool c) => (float[2] y) { y = If(c) <
        then_branch = t () => (float[2] r) { [one] a = Tanh(x) [two] b = Abs(a) r = Relu(b) },
        else_branch = e () => (float[2] s) { s = Exp(x) } > }"""
    summary = find_all(two_bugs, parse(text))
    assert (found(summary), summary["complete"]) == ([[["one"]], [["two"]]], True)


def test_a_blocker_inside_a_function_goes_with_its_calls():
    text = """g (float[2] x) => (float[2] y) { a = own.F(x) b = Relu(a) [two] y = Abs(b) }
        <domain: "own", opset_import: ["": 17]> F (p) => (q) { [one] q = Tanh(p) }"""
    summary = find_all(two_bugs, parse(text, own=1))
    assert (len(found(summary)), found(summary)[1], summary["complete"]) == (2, [["two"]], True)


def test_a_failure_of_the_whole_model_is_a_dead_end():
    summary = find_all(lambda run: run.model.opset_import[0].version > 15 and error("error: the opset is too new"))
    assert ([f["advice"] for f in summary["failures"]], summary["complete"]) == (["whole-model"], False)
    assert "opset 15 or lower" in summary["stopped"]


def test_a_rest_without_a_verdict_is_not_complete():
    summary = find_all(lambda run: segfault() if run.has("Tanh") else run.has("Floor") and error("no tool", 127))
    assert (found(summary), summary["complete"]) == ([[["step_4"]]], False)


def test_a_rest_that_takes_far_longer_than_the_crash_gets_its_time():
    summary = find_all(lambda run: segfault() if run.has("Tanh") else passes(seconds=900 * run.has("Relu", "Floor")))
    assert summary["complete"]


def test_short_runs_add_up_and_what_is_finished_is_not_reduced_again():
    def slow(run):
        ending = two_bugs(run) or passes()
        return ending.__class__(**vars(ending) | {"seconds": 1.0})

    runs = [find_all(slow, max_time=6)]
    assert not runs[0]["complete"] and "--max-time" in runs[0]["stopped"]
    while not runs[-1]["complete"] and len(runs) < 12:
        runs.append(find_all(slow, max_time=6))
    again = find_all(slow)
    assert found(runs[-1]) == found(again) == [[["step_4"]], [["step_3"]]]
    assert (again["complete"], again["reductions"], again["oracle_calls"]) == (True, 0, 3)


@pytest.mark.parametrize(
    ("moment", "places"),
    [("the rest of the original", []), ("the second reduction", [["step_4"]])],
)
def test_an_interruption_keeps_what_was_found(moment, places):
    rests = []

    def script(run):
        rests.append(not run.has("Tanh") and run.has("Relu", "Floor"))
        if rests[-1] if moment == "the rest of the original" else any(rests) and op_types(run.model) == ["Abs"]:
            raise KeyboardInterrupt
        return two_bugs(run)

    with pytest.raises(KeyboardInterrupt):
        find_all(script)
    summary = json.loads((OUT / "summary.json").read_bytes())
    assert (found(summary), summary["complete"]) == ([places], False)
    assert op_types(OUT / "failures" / summary["failures"][0]["id"] / "minimal.onnx") == ["Tanh"]
    assert find_all(two_bugs)["complete"]


def exponents(model):
    constants = {tensor.name: numpy_helper.to_array(tensor).ravel()[0] for tensor in model.graph.initializer}
    return [constants.get(node.input[1], 1) for node in nodes_within(model.graph.node) if node.op_type == "Pow"]


def two_bugs_of_pow(run):
    for exponent in exponents(run.model):
        if exponent < 0:
            return error("error: negative exponents are not supported")
        if exponent != int(exponent):
            return segfault()
    return None


POWERS = {
    "in the main graph": "[inverse] a = Pow(x, minus) [square] b = Pow(a, two) [gamma] y = Pow(b, half)",
    "in a body": """y = If(c) <else_branch = e () => (float[2] s) { s = Exp(x) }, then_branch = t () => (float[2] r) {
        [inverse] a = Pow(x, minus) [square] b = Pow(a, two) [gamma] d = Pow(b, half) r = Relu(d) }>""",
    "beside a body": """[inverse] a = Pow(x, minus) [gamma] b = Pow(x, half) d = Add(a, b) y = If(c) <
        else_branch = e () => (float[2] s) { s = Exp(d) },
        then_branch = t () => (float[2] r) { [square] q = Pow(d, two) r = Relu(q) }>""",
}


@pytest.mark.parametrize("nodes", POWERS.values(), ids=POWERS)
def test_nodes_that_differ_only_in_a_constant_are_told_apart(nodes):
    constants = "<float minus = {-1}, float two = {2}, float half = {2.5}>"
    summary = find_all(two_bugs_of_pow, parse(f"g (float[2] x, bool c) => (float[2] y) {constants} {{ {nodes} }}"))
    assert (sorted(found(summary)), summary["complete"]) == ([[["gamma"]], [["inverse"]]], True)


def test_a_layer_that_differs_only_in_its_large_weights_is_no_instance():
    model = parse("g (float[1,80] x) => (float[1,80] y) { [huge] a = MatMul(x, u) [usual] y = MatMul(a, v) }")
    weights = {"u": np.full((80, 80), 1e6, np.float32), "v": np.ones((80, 80), np.float32)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())

    def overflows(run):
        return any(numpy_helper.to_array(tensor).max() > 65504 for tensor in run.model.graph.initializer) and segfault()

    assert found(find_all(overflows, model)) == [[["huge"]]]


SHAPE_FOR_A_BLOCKER = """g (float[2,3] x) => (float[2,3] y) {
    r = Relu(x) s = Shape(r) n = Neg(s) m = Neg(n) [expand] y = Expand(r, m)
}"""


@pytest.mark.parametrize(("rejected", "blockers"), [(["Expand"], 1), (["Expand", "Shape"], 2)])
def test_nodes_that_only_compute_a_shape_for_a_blocker_are_tried_too(rejected, blockers):
    def script(run):
        return next((error(f"error: no layer for {operator}") for operator in rejected if run.has(operator)), None)

    summary = find_all(script, parse(SHAPE_FOR_A_BLOCKER))
    assert (len(found(summary)), summary["complete"]) == (blockers, True)


def test_a_node_that_goes_with_a_blockers_function_leaves_the_list_incomplete():
    text = """g (float[2] x) => (float[2] y) { a = own.F(x) y = Relu(a) }
        <domain: "own", opset_import: ["": 17]> F (p) => (q) { [one] t = Tanh(p) [hidden] q = Abs(t) }"""
    summary = find_all(two_bugs, parse(text, own=1))
    assert (found(summary), summary["complete"]) == ([[["one"]]], False)
    assert "hidden" in summary["stopped"]


def test_expect_does_not_hide_a_blocker_with_another_message():
    def script(run):
        return passes("table overflow, going on") if run.has("Tanh") else run.has("Abs") and error("error: no Abs")

    summary = find_all(script, expect="table overflow")
    assert (found(summary), summary["complete"]) == ([[["step_4"]], [["step_3"]]], True)


def random_layers(rng, name, source, count):
    """Nodes of a few kinds, of which the last gives the tensor `name`."""
    lines, tensors = [], [source]
    for result in [*(f"{name}{index}" for index in range(count - 1)), name]:
        operands = f"{rng.choice(tensors[-2:])}, {rng.choice(['one', 'two', 'three'])}"
        lines.append(f"[{result}] {result} = {rng.choice(['Add', 'Mul', 'Max'])}({operands})")
        tensors.append(result)
    return " ".join(lines)


@pytest.mark.parametrize("seed", range(8))
def test_a_complete_list_has_exactly_the_nodes_that_block(seed):
    rng = random.Random(seed)
    branch = f"t () => (float[2] inner) {{ {random_layers(rng, 'inner', 'head', 3)} }}"
    constants = "<float one = {1}, float two = {2}, float three = {3}>"
    model = parse(f"""g (float[2] x, bool c) => (float[2] tail) {constants} {{
        {random_layers(rng, "head", "x", 4)}
        chosen = If(c) <then_branch = {branch}, else_branch = e () => (float[2] other) {{ other = Relu(head) }}>
        {random_layers(rng, "tail", "chosen", 4)} }}""")

    def kinds(model):
        values = {tensor.name: float(numpy_helper.to_array(tensor).ravel()[0]) for tensor in model.graph.initializer}
        nodes = (node for node in nodes_within(model.graph.node) if len(node.input) == 2)
        return {node.name: (node.op_type, values.get(node.input[1])) for node in nodes}

    bugs = rng.sample(sorted(set(kinds(model).values())), 3)

    def script(run):
        return next(
            (segfault(site=0x10 * (1 + n)) for n, bug in enumerate(bugs) if bug in kinds(run.model).values()), None
        )

    summary = find_all(script, model)
    expected = [sorted([name] for name, kind in kinds(model).items() if kind == bug) for bug in bugs]
    assert summary["complete"] and sorted(map(sorted, found(summary))) == sorted(expected)
