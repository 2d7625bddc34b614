"""A repro has the original's bug, whatever the reader of logs makes of the messages."""

import json
from pathlib import Path

import onnx
import pytest
from models import CHAIN, chain, op_types, parse
from planted_logs import BLINDNESS, STRATEGIES, TRACEBACK, blinded, outcome
from scripted import LOST, error, reduce, segfault

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("clock")]

CAUSES = "axis must be the last", "lookup table is too small"


@pytest.fixture(params=BLINDNESS)
def blind(request):
    with blinded(request.param):
        yield


def others():
    return sorted(op_types(path) for path in Path("out/others").glob("*/*.onnx"))


def first_sentences(result):
    return result.summary.splitlines()[0], Path("out/report.md").read_text().split("\n\n")[1]


@pytest.mark.usefixtures("blind")
@pytest.mark.parametrize("seed", range(12))
def test_a_blind_reader_ends_at_the_originals_bug(seed):
    assert outcome(seed) == "exact"


@pytest.mark.usefixtures("blind")
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_blind_reader_keeps_a_bug_that_has_another_inside_it(strategy):
    def script(run):
        return run.has("Abs") and error(f"error: {CAUSES[0] if run.has('Sigmoid') else CAUSES[1]}")

    assert reduce(script, strategy=strategy).operators == ["Sigmoid", "Abs"]


@pytest.mark.usefixtures("blind")
def test_a_blind_reader_keeps_the_attribute_that_tells_two_bugs_of_one_node_apart():
    def script(run):
        has_slope = any(node.attribute for node in run.model.graph.node)
        return run.has("LeakyRelu") and error(f"error: {CAUSES[0] if has_slope else CAUSES[1]}")

    model = parse("g (float[2] x) => (float[2] y) { a = Abs(x) y = LeakyRelu<alpha=0.3>(a) }")
    reduce(script, model, strategy="default")
    assert len(onnx.load("out/minimal.onnx").graph.node[0].attribute) == 1


STYLES = {
    "a value with a percent sign": (TRACEBACK.format("lower", 3) + "RuntimeError: CAUSE in %5 = call(%4)", *CAUSES),
    "a quoted operation": ('error: cannot legalize\n  %0 = operator "onnx.CAUSE"(%arg0)\n       ^', "Softsign", "Neg"),
    "far into a line": (json.dumps({"level": "error", "trace": "in stage.py, " * 300 + "ValueError: CAUSE"}), *CAUSES),
    "words with a slash": ("ERROR: CAUSE fusion failed", "Softsign/Reshape", "Conv/Neg"),
    "a number": ("ERROR: no builtin op CAUSE", "25", "28"),
    "a relayed line": ("[INFO] cc: error: CAUSE\n" + "[INFO] closing\n" * 6 + "[ERROR] cc has ended", *CAUSES),
    "a path": ("error: see /opt/npu/rules/CAUSE.td", "softsign", "negate"),
    "a hexadecimal code": ("error: the driver returned CAUSE", "0x8001", "0x8004"),
    "another script": ("错误: CAUSE", "轴必须是最后一个", "查找表太小"),
}


@pytest.mark.parametrize("order", [("Softsign", "Neg"), ("Neg", "Softsign")], ids="-".join)
@pytest.mark.parametrize("style", STYLES)
def test_a_cause_that_looks_like_noise_still_decides(style, order):
    log, *causes = STYLES[style]

    def script(run):
        met = [cause for operator, cause in zip(order, causes, strict=True) if run.has(operator)]
        return met and error(log.replace("CAUSE", met[0]))

    result = reduce(script)
    assert (result.operators, result.status) == ([order[0]], "minimal")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_one_trigger_explains_the_original_in_all_its_places(strategy):
    result = reduce(lambda run: run.has("Abs") and segfault(), chain("Relu", "Abs", "Neg", "Abs"), strategy=strategy)
    assert (result.details["explains_original"], others()) == (True, [])


def test_further_triggers_of_the_very_same_failure_are_kept():
    result = reduce(lambda run: (run.has("Abs") or run.has("Exp")) and segfault())
    assert sorted([result.operators, *others()]) == [["Abs"], ["Exp"]]
    assert (result.status, "1 further trigger" in result.summary) == ("minimal", True)


def test_a_failure_that_any_node_triggers_is_not_traced_to_each():
    """The log differs with the way in which the process was started, and names the model's input."""

    def script(run):
        log = f"error: {run.model.graph.input[0].name} has no fact\n  7: {'fork' if run.warm else 'run_file'}"
        return any(map(run.has, CHAIN)) and error(log)

    result = reduce(script, warm=True, strategy="default")
    assert (result.status, len(others())) == ("minimal", 2)


@pytest.mark.parametrize("first", range(0, 6, 2))
def test_of_many_bugs_that_differ_in_a_number_the_originals_is_found(first):
    order = [*CHAIN[first:6], *CHAIN[:first]]

    def script(run):
        return next((error(f"error: no builtin op {CHAIN.index(name) + 20}") for name in order if run.has(name)), None)

    assert reduce(script).operators == [CHAIN[first]]


def test_a_position_in_the_file_is_shown_to_be_noise_without_a_second_search():
    def script(run):
        return run.has("Abs") and error(f"error: node number {op_types(run.model).index('Abs')} has no kernel")

    model = parse("g (float[2] x, float[2] z) => (float[2] b, float[2] y) { a = Neg(x) b = Exp(a) y = Abs(z) }")
    result = reduce(script, model)
    assert result.operators == ["Abs"] and not any("Looking again" in said for said in result.said)


def test_no_node_stays_only_to_keep_a_count_in_the_message():
    def script(run):
        return run.has("Abs") and error(f"error: node number {op_types(run.model).index('Abs')} has no kernel")

    assert reduce(script, chain("Neg", "Abs")).operators == ["Abs"]


def is_the_rest(run):
    return len(run.model.graph.node) == len(CHAIN) - 1 and not run.has("Abs")


@pytest.mark.parametrize(
    ("ending", "why"),
    [(LOST, "not shown to explain the original"), (error("error: slow", seconds=900), "--max-time was used up")],
    ids=["no verdict", "no time"],
)
def test_what_is_not_settled_is_said_first(ending, why):
    def script(run):
        return ending if is_the_rest(run) else run.has("Abs") and error("error: no kernel")

    result = reduce(script, max_time=60, timeout=1000)
    assert (result.operators, result.status, result.details["explains_original"]) == (["Abs"], "stopped", None)
    assert why in result.stopped
    assert all(sentence.startswith("It is not settled") for sentence in first_sentences(result))


def test_a_message_that_only_names_a_neighbour_keeps_none():
    def script(run):
        nodes = run.model.graph.node
        makers = {node.output[0]: node.op_type for node in nodes}
        fed = [makers.get(node.input[0], "Parameter") for node in nodes if node.op_type == "Abs"]
        return fed and error(f"error: no conversion rule for Abs, whose input is {fed[0]}")

    assert reduce(script, strategy="default").operators == ["Abs"]


def test_a_message_about_a_fusion_keeps_no_node_that_was_only_fused():
    def script(run):
        return run.has("Abs") and error(f"error: {'Fused' * run.has('Tanh')}Abs node: the dimensions do not match")

    assert reduce(script, strategy="default").operators == ["Abs"]


def test_a_neighbour_that_is_part_of_another_bug_stays():
    def script(run):
        return run.has("Abs") and error(f"error: Abs: {CAUSES[0] if run.has('Sigmoid') else CAUSES[1]}")

    assert reduce(script, strategy="default").operators == ["Sigmoid", "Abs"]


def test_a_site_that_moves_only_with_the_layout_of_memory_keeps_no_node():
    def script(run):
        graph = run.model.graph
        return run.has("Sigmoid") and segfault(0x10 if len(graph.node) + len(graph.initializer) > 7 else 0x20)

    assert reduce(script, strategy="default").operators == ["Sigmoid"]


@pytest.mark.parametrize(
    ("alone", "left"),
    [(segfault(), ["Abs"]), (segfault(0x20), ["Abs", "Tanh"]), (segfault(log="error: no memory"), ["Abs", "Tanh"])],
    ids=["the same site", "another site", "another error"],
)
def test_a_neighbour_goes_if_it_only_complains_before_the_very_same_crash(alone, left):
    def script(run):
        return run.has("Abs") and (segfault(log="error: cannot reshape") if run.has("Tanh") else alone)

    assert reduce(script).operators == left


def test_polishing_hides_no_cure():
    """The model lacks a value_info. Without its slope it has a second trigger, and a value_info no longer helps."""

    def script(run):
        graph = run.model.graph
        is_fed = run.has("Abs", "LeakyRelu") and graph.node[-1].input[0] == graph.node[0].output[0]
        is_fine = graph.value_info and any(node.attribute for node in graph.node)
        return is_fed and not is_fine and error("error: cannot legalize LeakyRelu")

    model = parse("g (float[2] x) => (float[2] y) { [a] a = Abs(x) [b] y = LeakyRelu<alpha=0.3>(a) }")
    result = reduce(script, model, strategy="default")
    assert "a value_info for each" in [
        row["change"] for row in result.details["what_matters"] if row["verdict"] == "pass"
    ]
