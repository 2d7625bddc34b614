"""What one call can do for several, and what is known before any. The results must be those of the slow way."""

import itertools
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from models import chain, op_types, parse, save, shapes
from scripted import Transcript, error, passes, reduce, segfault, setup_for

from bisect_onnx.commands import reduce as command
from bisect_onnx.reduction import explain
from bisect_onnx.runners.isolation import Isolation
from bisect_onnx.testbed.settings import Settings

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("clock")]

CONV = """g (float[1,2,4,4] x) => (float[1,2,4,4] y) <float[2,2,1,1] w={1,2,3,4}, float[2] b={5,6}>
    { [first] a = Relu(x) [conv] c = Conv(a, w, b) [last] y = Abs(c) }"""
FILLERS = ("Relu", "Neg", "Abs", "Tanh", "Exp", "Floor", "Ceil", "Sin", "Cos", "Erf", "Sign", "Softsign")


def rows(result):
    return {(row["subject"], row["change"]): row["verdict"] for row in result.details["what_matters"]}


def has_setting(run, name):
    return any(found.name == name for node in run.model.graph.node for found in node.attribute)


CONDITIONS = {
    "nothing matters": lambda run: True,
    "the IR version": lambda run: run.model.ir_version == parse(CONV).ir_version,
    "the type": lambda run: run.model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT,
    "an attribute and the names": lambda run: not has_setting(run, "auto_pad") and run.model.graph.node[0].name,
    "the storage": lambda run: not any(tensor.external_data for tensor in run.model.graph.initializer),
}


@pytest.mark.parametrize("condition", CONDITIONS.values(), ids=CONDITIONS)
def test_groups_give_the_rows_of_one_change_at_a_time(condition, monkeypatch):
    def script(run):
        return run.has("Conv") and bool(condition(run)) and segfault()

    grouped = reduce(script, parse(CONV), strategy="default")
    Path("out").rename("grouped")
    monkeypatch.setattr(explain, "_try_in_groups", lambda *_: None)
    single = reduce(script, parse(CONV), strategy="default")
    assert rows(grouped) == rows(single) and len(rows(single)) > 10
    assert len(grouped.runs) <= len(single.runs) - (7 if condition is CONDITIONS["nothing matters"] else 0)
    shared = [row for row in grouped.details["what_matters"] if row.get("with_others")]
    assert {row["verdict"] for row in shared} == {"same failure"}
    assert Path("grouped/report.md").read_text().count("the same way, tried with others") == len(shared)


def test_no_row_beside_a_cure_stems_from_a_group():
    def script(run):
        is_valid = any(found.s == b"VALID" for node in run.model.graph.node for found in node.attribute)
        return run.has("Conv") and not is_valid and segfault()

    found = reduce(script, parse(CONV), strategy="default").details["what_matters"]
    pads = {row["change"]: (row["verdict"], row.get("with_others")) for row in found if "auto_pad" in row["change"]}
    assert pads == {"auto_pad=VALID": ("pass", None), "auto_pad=SAME_UPPER": ("same failure", None)}


def resize(mode):
    return parse(f"""g (float[1,1,1,1] x) => (float[1,1,2,2] y) <float[4] s={{1,1,2,2}}>
        {{ [up] y = Resize<mode="{mode}">(x, "", s) }}""")


def modes(run):
    return {found.s for node in run.model.graph.node for found in node.attribute if found.name == "mode"}


@pytest.mark.parametrize("crashes_at_the_end", [False, True])
def test_passes_share_a_new_process_unless_one_of_them_fails_there(crashes_at_the_end):
    def script(run):
        if crashes_at_the_end and not run.warm and b"nearest" in modes(run):
            return segfault(site=0x99)
        is_small = all(size == 1 for shape in shapes(run.model.graph.input) for size in shape)
        return b"cubic" in modes(run) and is_small and segfault()

    result = reduce(script, resize("cubic"), warm=True, strategy="default")
    verdicts = {change: verdict for (_, change), verdict in rows(result).items()}
    assert verdicts["mode=nearest"] == ("another failure" if crashes_at_the_end else "pass")
    assert (verdicts["mode=linear"], verdicts["every dimension doubled"]) == ("pass", "pass")
    passing = list(rows(result).values()).count("pass") + crashes_at_the_end
    cold = [run for run in result.runs if not run.warm]
    assert passing > 3 and len(cold) == 3 + (passing - 1) * crashes_at_the_end  # the result, passing.onnx, the others


def test_an_import_that_is_refused_the_network_leaves_runs_warm(tmp_path):
    (package := tmp_path / "site-packages" / "converter.py").parent.mkdir()
    package.touch()

    def script(run):
        seen = segfault() if run.has("Sigmoid") else passes()
        return replace(seen, read=(str(package),), refused=() if run.warm else ("a network connection",))

    setup, said = setup_for(script, warm=True), Transcript()
    setup.oracle.template = replace(setup.oracle.template, warm=replace(setup.oracle.template.warm, learns=True))
    setup.runner.isolation = Isolation(frozenset({"ptrace", "net-namespace"}))
    outcome = command.Reduction(Settings(strategy="quick"), said).run(save(), setup, Path("out"))
    assert outcome.status == "minimal" and not any("Starting again" in line for line in said.said)
    assert sum(not run.warm for run in setup.runner.runs) == 3  # the original, a control and the result


def test_polishing_takes_one_call_where_nothing_of_it_matters():
    Path("own.toml").write_text('format = 1\nextends = "default"\nexplain = false')
    result = reduce(lambda run: run.has("Sigmoid") and segfault(), chain("Sigmoid"), strategy="own.toml")
    graph = onnx.load("out/minimal.onnx").graph
    assert (graph.node[0].name, set(shapes(graph.input)[0]), result.details["left_of_original"]) == ("n0", {1}, [])
    assert sum(run.has("Sigmoid") for run in result.runs) == 3  # with the original and the confirmation


def calls_to_find(result, operator):
    """Without the original's and the control's."""
    return next(run.number for run in result.runs if op_types(run.model) == [operator]) - 2


@pytest.mark.parametrize("place", [3, 500, 990])
def test_one_node_in_a_thousand_takes_a_few_calls(place):
    operators = list(itertools.islice(itertools.cycle(FILLERS), 999))
    operators.insert(place, "Sigmoid")
    assert calls_to_find(reduce(lambda run: run.has("Sigmoid") and segfault(), chain(*operators)), "Sigmoid") <= 5


@pytest.mark.parametrize(("refused", "most"), [("Sign", 1), ("Tanh", 7)], ids=["true", "stale"])
def test_a_kind_that_is_known_to_be_refused_is_tried_first(refused, most, monkeypatch):
    def known(testbed, model):
        return {number: node.op_type != refused for number, node in zip(model.ids, model.nodes, strict=True)}

    monkeypatch.setattr(command, "known_kinds", known)
    result = reduce(lambda run: run.has("Sign") and segfault(), chain(*FILLERS * 4))
    assert (result.operators, result.status) == (["Sign"], "minimal")
    assert calls_to_find(result, "Sign") <= most


def test_a_node_that_needs_a_computed_shape_does_not_bring_all_that_computes_it():
    steps = " ".join(f"s{n + 1} = {('Abs', 'Identity')[n % 2]}(s{n})" for n in range(10))
    model = parse(f"g (float[2,3,4] x) => (float[2,3,4] y) {{ a = Relu(x) s0 = Shape(a) {steps} y = Reshape(a, s10) }}")

    def script(run):
        stored = {tensor.name for tensor in run.model.graph.initializer}
        return any(n.op_type == "Reshape" and n.input[1] not in stored for n in run.model.graph.node) and error("no")

    result = reduce(script, model, strategy="default")
    assert calls_to_find(result, "Reshape") <= 6
    assert shapes(onnx.load("out/minimal.onnx").graph.output) == [[1]]


def test_a_node_is_not_blamed_for_a_failure_that_only_an_input_in_the_place_of_its_constant_gives():
    model = parse("""g (float[2,3] x) => (float[2,3] y) { k = Constant<value_ints=[2,3]>() [sound] a = Reshape(x, k)
        b = Relu(a) c = Neg(b) s = Shape(c) t = Abs(s) [guilty] d = Reshape(c, t) y = Tanh(d) }""")

    def script(run):
        graph = run.model.graph
        stored = {t.name for t in graph.initializer} | {n.output[0] for n in graph.node if n.op_type == "Constant"}
        is_computed = any(n.op_type == "Reshape" and n.input[1] not in stored for n in graph.node)
        return is_computed and error("error: Reshape needs a constant")

    assert [node["original_name"] for node in reduce(script, model).details["nodes"]] == ["guilty"]


def test_a_large_branch_is_lifted_before_it_is_searched():
    def branch(letter, operators):
        names = ["x", *(f"{letter}{n}" for n in range(len(operators)))]
        body = " ".join(f"{new} = {op}({old})" for op, old, new in zip(operators, names, names[1:], strict=False))
        return f"{letter} () => (float[2] {names[-1]}) {{ {body} }}"

    branches = branch("t", FILLERS * 2), branch("e", [*FILLERS, "Sigmoid", *FILLERS])
    model = parse("g (bool c, float[2] x) => (float[2] y) { y = If<then_branch=%s, else_branch=%s>(c) }" % branches)  # noqa: UP031
    assert calls_to_find(reduce(lambda run: run.has("Sigmoid") and segfault(), model), "Sigmoid") <= 7


def test_a_loop_that_nothing_else_would_end_keeps_its_count():
    model = parse("""g (float[2] x) => (float[2] y) <int64 count={3}, bool go={1}> { y = Loop(count, go, x) <body =
        b (int64 i, bool c, float[2] v) => (bool d, float[2] w) { d = Identity(c) w = Neg(v) }> }""")
    result = reduce(lambda run: run.has("Loop") and segfault(), model, strategy="default")
    assert result.operators == ["Loop"]
    assert "did not finish" not in Path("out/.state/debug.log").read_text()
