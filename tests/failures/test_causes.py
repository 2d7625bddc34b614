"""Whether two logs tell of the same failure, and what the engine learns about noise."""

import json
from pathlib import Path

import pytest
from corpus import TOOLS, failures, pairs
from models import chain, parse
from planted_logs import TRACEBACK, outcome
from scripted import error, passes, reduce, segfault

from bisect_onnx.errors import NoFailure
from bisect_onnx.failures.reader import Reader
from bisect_onnx.failures.sameness import Rules, is_same
from bisect_onnx.failures.signature import Signature

pytestmark = pytest.mark.quick
# There, the message tells of the neighbours of the node too. Inside a finished repro, that is overlooked.
SPLIT_PAIRS = {"iree": 2, "onnx-checker": 9, "openvino": 2, "tvm": 6}


def read(run, names=("encoder/attn:0", "logits", "my tensor", "input")):
    reader = Reader(names, ["Conv", "Pad", "Gelu"])
    reader.learn_from_control(passes("loading\nlowering Pad\nerror: no GPU, going on\n"))
    return reader.failure(error(run) if isinstance(run, str) else run)


def same(first, second, **rules):
    stored = json.loads(json.dumps(read(first).signature.to_stored()))
    return is_same(Signature.from_stored(stored), read(second), Rules(**rules))


@pytest.mark.parametrize(
    ("original", "candidate"),
    [
        ("error: bad shape [1, 3, 224] for logits", "error: bad shape [7] for t3"),
        ("error: my tensor is not in /tmp/a/m.onnx", "error: encoder/attn:0 is not in /var/b.onnx"),
        ("E [10:01:02.3] failed at 0x7ffd12 in 3.5 ms", "E [23:59:59.9] failed at 0x55aa in 2 seconds"),
        ("[Mon Jan  5 10:00:00] fatal: logits_quant", "[Tue Feb 17 11:00:00] fatal: t0_quant"),
        ("E0105 10:00:00.1 77 fuse.cc:9] bad", "E1225 11:00:00.2 812 fuse.cc:9] bad"),
        ("\x1b[31merror: no kernel\x1b[0m\nloading", "W slow\nerror: no kernel\n 40%|## | 4/10 [3it/s]"),
        ("error: 3 nodes are unsupported: Conv, Gelu, Conv", "error: 1 node is unsupported: Gelu"),
        ("error: unsupported: aten::erf, aten::gelu", "error: unsupported: aten::erf"),
        ("error: cannot lower Conv\nerror: cannot lower Gelu", "error: cannot lower Conv"),
        ("error: no GPU, going on\nlowering Conv\nerror: too wide", "lowering Gelu\nerror: too wide"),
        (segfault(log="lowering Conv..."), segfault(log="planning")),
        (segfault(log="error: no cache\nload\nfuse\nplan\nbuilding"), segfault(log="building")),
    ],
)
def test_noise_makes_no_other_failure(original, candidate):
    assert same(original, candidate)


@pytest.mark.parametrize(
    ("original", "candidate"),
    [
        ("error: Conv is too wide", "error: Conv is too deep"),
        ("error: Conv is too wide", "error: Pad is too wide"),
        ("error: cannot fuse Pad with Conv", "error: cannot fuse Conv with Conv"),
        ("error: cannot cast int64 to float", "error: cannot cast float to int64"),
        ("E bad Dtype: 4", "E bad Dtype: 2"),
        ("error: no rule for Gelu-17", "error: no rule for Pad-17"),
        ("error: too wide\nerror: build failed", "error: build failed"),
        ("error: build failed", "error: too wide\nerror: build failed"),
        ("layer Gelu is missing\nerror: build failed", "error: build failed"),
        ("error: build failed\nstep: 1\nreason: overflow", "error: build failed\nstep: 1\nreason: alignment"),
        [f"{TRACEBACK.format('a', line)}KeyError\n{TRACEBACK.format('main', 9)}RuntimeError" for line in (1, 2)],
        (segfault(log="run failed: index out of bounds"), segfault(log="run failed: cannot reshape")),
        (segfault(0x10), segfault(0x14)),
    ],
)
def test_another_cause_is_another_failure(original, candidate):
    assert not same(original, candidate)


def test_a_name_that_is_also_a_word_changes_neither_the_verdict_nor_the_id():
    ours, theirs = (read("error: unsupported input rank for Conv", names) for names in (["input"], ["images"]))
    assert is_same(ours.signature, theirs, Rules()) and is_same(theirs.signature, ours, Rules())
    assert ours.signature.id == theirs.signature.id


def test_another_build_may_move_a_check_and_reword_a_little():
    words = "the rank of this operand does not fit what the fused kernel takes on that device"
    assert same(f"a.cc:12: error: x == y: {words}", f"a.cc:15: error: x == z: {words}", across_builds=True)
    assert not same(f"error: Conv: {words}", f"error: Pad: {words}", across_builds=True)


@pytest.mark.parametrize("tool", TOOLS)
def test_real_logs_of_different_failures_are_never_merged(tool):
    wrong = [(is_one, which) for is_one, taken, which in pairs(tool) if is_one != taken]
    assert [which for is_one, which in wrong if not is_one] == []
    assert len(wrong) == SPLIT_PAIRS.get(tool, 0)


@pytest.mark.parametrize(
    ("tool", "label", "cause"),
    [
        ("tensorrt-rtx", "custom Warp", "Plugin not found"),
        ("iree", "bad Reshape", "should have the same number of elements"),
        ("opencv", "custom Warp", "Unsupported operations: Warp"),
        ("openvino", "Det", "No conversion rule found for operations: Det"),
        ("rknn", "dynamic quantization", "will cause the graph to be a dynamic graph"),
        ("pnnx", "bad Reshape", "cannot be reshaped"),
    ],
)
def test_people_read_the_cause_without_time_stamps(tool, label, cause):
    lines = [failure.line for run, failure in failures(tool) if run["label"] == label]
    assert lines and all(cause in line and "2026" not in line for line in lines)


def test_a_warning_that_says_much_is_not_the_cause():
    warning = "[W] Pad supports this mode only on some devices, so it must take another that is not exact"
    assert read(f"{warning}\n[E] Assertion failed: zero point").line == "[E] Assertion failed: zero point"


@pytest.mark.parametrize("seed", range(30, 60))
def test_a_planted_cause_is_found_in_any_wrapper_and_noise(seed):
    assert outcome(seed) == "exact"


def test_a_crash_site_that_moves_with_the_names_is_no_evidence():
    result = reduce(lambda run: run.has("Sigmoid") and segfault(run.model.ByteSize()))
    assert (result.operators, result.status) == (["Sigmoid"], "minimal")
    assert "crash site moves" in Path("out/report.md").read_text()


def test_where_only_the_callers_move_the_innermost_frame_still_counts():
    def script(run):
        return run.has("Abs") and segfault(0x10 if run.has("Sigmoid") else 0x20, caller=run.model.ByteSize())

    result = reduce(script)
    assert (result.operators, result.status) == (["Sigmoid", "Abs"], "minimal")
    report = Path("out/report.md").read_text()
    assert "only its innermost frame" in report and "crash site moves" not in report
    stored = json.loads(Path("out/.state/repro.json").read_text())["signature"]
    assert Signature.from_stored(stored).callers_move  # for `replay`


def test_a_steady_site_still_tells_two_crashes_apart():
    result = reduce(lambda run: run.has("Abs") and segfault(0x10 if run.has("Sigmoid") else 0x20))
    assert result.operators == ["Sigmoid", "Abs"]
    assert "crash site moves" not in Path("out/report.md").read_text()


@pytest.mark.parametrize("model", [chain(), chain("Sigmoid")], ids=["eight nodes", "one node"])
def test_a_word_that_changes_from_run_to_run_holds_nothing_back(model):
    def script(run):
        word = "".join(chr(ord("k") + int(digit)) for digit in f"{run.number:05}")
        return run.has("Sigmoid") and error(f"error: the session {word} found no kernel")

    result = reduce(script, model)
    assert (result.operators, result.status) == (["Sigmoid"], "minimal")


def test_one_of_several_independent_errors_is_enough():
    errors = {"Neg": "error: negative strides are not there yet", "Exp": "fatal: the table overflows"}
    result = reduce(lambda run: (log := "\n".join(e for op, e in errors.items() if run.has(op))) and error(log))
    assert len(result.operators) == 1


def test_a_node_of_the_finished_repro_may_be_described_in_other_words():
    def script(run):
        return run.has("Abs") and error(f"error: Abs ({'after fusion' if run.has('Relu') else 'plain'}) has no kernel")

    assert reduce(script).operators == ["Abs"]


def test_errors_that_follow_from_the_first_hold_no_node_back():
    def script(run):
        after = [node.op_type for node in run.model.graph.node if node.op_type in ("Tanh", "Exp")]
        lines = ["InferenceError: the axis of Abs is out of range", *(f"TypeError: {op} got no input" for op in after)]
        return run.has("Abs") and error(TRACEBACK.format("checker", 9) + "\n".join(lines))

    assert reduce(script).operators == ["Abs"]


def test_a_match_of_expect_is_a_failure_with_exit_0():
    def script(run):
        return passes("building\n" + "E build: bad op" * run.has("Abs"))

    with pytest.raises(NoFailure, match="printed:\n  E build: bad op"):
        reduce(script)
    with pytest.raises(NoFailure, match="so does that of an ordinary"):
        reduce(script, expect="building")
    assert reduce(script, expect="bad op").operators == ["Abs"]


def test_a_pattern_is_its_modes_and_its_edges():
    model = parse("""g (float[4] x) => (float[4] e) <int64[2] p = {0, 0}> {
        a = Pad <mode = "edge"> (x, p) b = Abs(a) c = Pad <mode = "reflect"> (b, p) d = Abs(c) e = Abs(d) }""")

    def script(run):
        made = {node.output[0] for node in run.model.graph.node if any(a.s == b"edge" for a in node.attribute)}
        return any(node.op_type == "Abs" and node.input[0] in made for node in run.model.graph.node) and segfault()

    reduce(script, model, strategy="default")
    assert "the original without 2 nodes (3 nodes" in Path("out/.state/debug.log").read_text()
