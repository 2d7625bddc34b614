"""Each row of "What matters" changes what it says and nothing else, and the words claim only what the rows prove."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import parse, save, shapes
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from scripted import Transcript, error, segfault, setup_for

import bisect_onnx
from bisect_onnx.commands.reduce import Reduction
from bisect_onnx.output.results import findings
from bisect_onnx.reduction import explain
from bisect_onnx.runners.job import MODEL_FILE, File
from bisect_onnx.testbed.settings import Settings

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("clock")]

RESIZE = """g (float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] s={1,1,2,2}>
    { [up] a = Resize<mode="cubic">(x, "", s) [last] y = Abs(a) }"""
PAIR = "g (float[2,3] x) => (float[2,3] y) { [first] a = Relu(x) [last] y = Abs(a) }"


class Explained:
    """A reduction under `script(run[, inputs])`, which returns an observation, outputs, or whether there is a crash."""

    def __init__(self, model, script, reads_inputs=False, **settings):
        jobs = []

        def scripted(run):
            files = jobs[-1].files
            inputs = [np.load(io.BytesIO(file.content)) for name, file in files.items() if name.endswith(".npy")]
            result = script(run, inputs) if reads_inputs else script(run)
            if not isinstance(result, list):
                return segfault() if isinstance(result, bool | np.bool_) and result else result
            jobs[-1].results.mkdir()
            for position, array in enumerate(result):
                np.save(jobs[-1].results / f"output_{position}.npy", array)
            return None

        setup = setup_for(scripted)
        run = setup.runner.run

        def noting_the_job(job, cancel):
            jobs.append(job)
            if isinstance(path := job.files[MODEL_FILE].content, Path):  # the user's own file
                job = replace(job, files={MODEL_FILE: File(path.read_bytes())})
            return run(job, cancel)

        setup.runner.run, setup.oracle.needs_inputs = noting_the_job, lambda _: reads_inputs
        outcome = Reduction(Settings(**settings), Transcript()).run(save(model), setup, Path("out"))
        self.explanation, self.model, self.details = outcome.explanation, outcome.best.model, outcome.details
        self.lead, self.title = findings.lead(self.explanation), findings.title_cause(self.explanation)
        self.runs, self.report = setup.runner.runs, Path("out/report.md").read_text()

    def changes(self, verdict):
        return [row["change"] for row in self.details["what_matters"] if row["verdict"] == verdict]


def settings_of(run):
    return {found.name: onnx.helper.get_attribute_value(found) for n in run.model.graph.node for found in n.attribute}


def constants_of(run):
    return [numpy_helper.to_array(t) for t in run.model.graph.initializer if not t.external_data]


def test_an_attribute_is_named_as_the_cause():
    result = Explained(parse(RESIZE), lambda run: settings_of(run).get("mode") == b"cubic")
    assert result.lead == "The failure needs mode=cubic on Resize: it goes away with mode=linear or mode=nearest."
    assert result.title == "mode=cubic on Resize"
    assert findings.workarounds(result.explanation) == [("mode=cubic on Resize (n0)", ["mode=linear", "mode=nearest"])]


def test_an_attribute_is_not_the_cause_where_another_value_fails_too():
    result = Explained(parse(RESIZE), lambda run: settings_of(run).get("mode") in (b"cubic", b"linear"))
    assert (result.lead, result.title) == (
        "The failure depends on the mode of Resize: it goes away with mode=nearest.",
        None,
    )


def test_a_wrong_declaration_makes_nothing_else_look_guilty():
    model = parse(RESIZE)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", 1, [1, 1, 7, 7]))
    result = Explained(
        model, lambda run: run.has("Resize", "Abs") and [1, 1, 7, 7] in shapes(run.model.graph.value_info)
    )
    assert set(result.changes("pass")) == {"no value_info", "taken out"}
    assert {"mode=linear", "every dimension doubled"} <= set(result.changes("same failure"))
    assert result.title == "a wrong value_info"


def test_an_output_of_unknown_size_stays_so_in_every_row():
    model = parse(RESIZE.replace("float[1,1,4,4] y", "float[?,?,?,?] y"))
    result = Explained(model, lambda run: run.has("Resize", "Abs") and "?" in shapes(run.model.graph.output)[0])
    assert set(result.changes("pass")) == {"taken out"}
    assert "mode=linear" in result.changes("same failure")
    assert (result.lead, result.title, findings.workarounds(result.explanation)) == (None, None, [])


def test_what_had_to_change_too_is_said_and_proves_nothing():
    text = """g (float[1,1,1,1] x) => (float[1,1,1,2] y) <int64[8] p={0,0,0,0,0,0,0,1}> { y = Pad(x, p) }"""
    result = Explained(parse(text), lambda run: run.has("Pad") and any(a.any() for a in constants_of(run)))
    assert "mode=reflect (with t1=[0, 0, 0, 0, 0, 0, 0, 0] to fit)" in result.changes("pass")
    assert "mode" not in str((result.lead, findings.workarounds(result.explanation)))


@pytest.mark.parametrize(("opset", "offered"), [(16, {"bilinear", "nearest"}), (20, {"linear", "nearest"})])
def test_only_values_that_the_opset_has_are_offered(opset, offered):
    text = "g (float[1,1,1,1] x, float[1,1,1,2] at) => (float[1,1,1,1] y) { y = GridSample<mode=MODE>(x, at) }"
    model = parse(text.replace("MODE", '"cubic"' if opset == 20 else '"bicubic"'), opset, 9)
    result = Explained(model, lambda run: b"cubic" in settings_of(run).get("mode", b""))
    assert {settings_of(run).get("mode", b"cubic").decode() for run in result.runs} - {"cubic", "bicubic"} == offered


@pytest.mark.parametrize("limit", [1024, 700])
def test_the_threshold_of_a_size(limit):
    def script(run):
        shape = shapes(run.model.graph.input)[0]
        return run.has("Abs") and shape[0] > limit and set(shape[1:]) == {1}

    result = Explained(parse("g (float[3840,1] x) => (float[3840,1] y) { y = Abs(x) }"), script)
    assert result.lead == f"The failure needs the size of axis 0 of t0 to be above {limit:,}."
    assert [c for c in result.changes("pass") if "rank" not in c] == [f"size {limit:,}"]  # and not "doubled"


def test_a_failure_that_needs_a_multiple_has_no_threshold():
    model = parse("g (float[16] x) => (float[16] y) { y = Abs(x) }")
    result = Explained(model, lambda run: run.has("Abs") and shapes(run.model.graph.input)[0][-1] % 16 == 0)
    assert (result.lead.partition(":")[0], result.title) == ("The failure depends on the size of axis 0 of t0", None)


def test_negative_values_are_the_cause_and_the_users_own_go():
    np.save("x.npy", np.full((2, 3), -0.37, np.float32))
    result = Explained(parse(PAIR), lambda run, x: run.has("Abs") and x[0].max() < 0, True, inputs=Path("x.npy"))
    assert (result.title, result.details["left_of_original"]) == ("negative values", [])
    assert findings.trigger_inputs(result.explanation, result.model) == ["t0: float32[1, 1] = [-1.0]"]


def test_the_threshold_of_a_value():
    np.save("x.npy", np.full((2, 3), 217, np.float32))
    result = Explained(
        parse(PAIR), lambda run, x: run.has("Abs") and abs(x[0]).max() > 88.7, True, inputs=Path("x.npy")
    )
    assert result.lead == "The failure needs large values in t0: it fails with 89, and not with 88."
    assert "t0: float32[1, 1] = [100.0]" in result.report
    assert not Path("out/passing.onnx").exists()  # it would be the same model, and fail on the bundle's inputs


def test_each_tensor_gets_noise_of_its_own():
    names = [f"w{index}" for index in range(7)]
    model = parse(f"g (float[1] x) => (float[1] y) {{ y = Sum(x, {', '.join(names)}) }}")
    model.graph.initializer.extend(numpy_helper.from_array(np.float32([3.1 + i]), w) for i, w in enumerate(names))
    result = Explained(model, lambda run: len({array.flat[0] for array in constants_of(run)}) == len(names))
    assert result.details["left_of_original"] == []
    assert [change for change in result.changes("pass") if "random" in change] == []
    assert "random values from -1 to 1" in result.changes("same failure")


def inner_is_hidden(run):
    return len(run.model.graph.output) == 1


FORMS = {
    "nodes without names": (PAIR.replace("[first]", ""), lambda run: not all(n.name for n in run.model.graph.node)),
    "a dimension of 0": (PAIR.replace("2,3", "2,0"), lambda run: 0 in shapes(run.model.graph.input)[0]),
    "an opset above 15": (PAIR, lambda run: run.model.opset_import[0].version > 15),
    "dynamic dimensions": (PAIR.replace("2,3", "N,3"), lambda run: "?" in shapes(run.model.graph.input)[0]),
    "float64 tensors": (
        PAIR.replace("float", "double"),
        lambda run: run.model.graph.input[0].type.tensor_type.elem_type == 11,
    ),
    "a tensor of rank 5": (PAIR.replace("2,3", "1,1,1,1,1"), lambda run: len(shapes(run.model.graph.input)[0]) == 5),
    "an output that a node also reads": (
        PAIR.replace("] y)", "] y, float[2,3] a)"),
        lambda run: not inner_is_hidden(run),
    ),
}


@pytest.mark.parametrize("cause", FORMS)
def test_a_cause_that_is_no_node(cause):
    text, condition = FORMS[cause]

    def script(run):
        nodes = run.model.graph.node
        return run.has("Relu", "Abs") and nodes[1].input[0] == nodes[0].output[0] and condition(run)

    assert Explained(parse(text), script).title == cause


@pytest.mark.parametrize(
    ("change", "condition"),
    [
        ("an output too", inner_is_hidden),
        ("a value_info for each", lambda run: not run.model.graph.value_info),
        ("IR version 9", lambda run: run.model.ir_version == 8),
        ("external data", lambda run: not run.model.graph.initializer or bool(constants_of(run))),
    ],
)
def test_what_most_models_have_is_a_workaround_but_no_title(change, condition):
    model = parse("g (float[1] x) => (float[1] y) <float[1] w={1}> { [first] a = Mul(x, w) [last] y = Abs(a) }")
    result = Explained(model, lambda run: run.has("Mul", "Abs") and condition(run))
    assert [changes for _, changes in findings.workarounds(result.explanation)] == [[change]]
    assert (result.lead.startswith("The failure depends on "), result.title) == (True, None)


def test_a_missing_value_info_is_the_cause_where_onnx_cannot_infer_the_type():
    model = parse(PAIR.replace("Relu", "com.microsoft.Gelu"), com_microsoft=1)
    result = Explained(model, lambda run: run.has("Gelu", "Abs") and not run.model.graph.value_info)
    assert result.title == "a Gelu whose result has no value_info"


def test_external_data_as_the_cause():
    model = parse("g (float[1] x) => (float[1] y) { [first] y = Mul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.float32([1]), "w"))
    Path("w.bin").write_bytes(model.graph.initializer[0].raw_data)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.bin")
    model.graph.initializer[0].ClearField("raw_data")
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    result = Explained(model, lambda run: run.has("Mul") and any(t.external_data for t in run.model.graph.initializer))
    assert result.title == "external data"


def constant_operand(run, slot):
    graph = run.model.graph
    return next((numpy_helper.to_array(t) for t in graph.initializer if t.name == graph.node[-1].input[slot]), None)


TOP_K = "g (float[5000] x) => (float[?] y, int64[?] at) <int64[1] k={4500}> { y, at = TopK(x, k) }"
LSTM = """g (float[1,1,1] x) => (float[1,1,1,1] y) <float[1,4,1] w={1,1,1,1}, float[1,4,1] r={1,1,1,1}>
    { y = LSTM<hidden_size=1>(x, w, r) }"""
CLIP = "g (float[2] x) => (float[2] y) <float top={6}> { y = Clip(x, '', top) }".replace("'", '"')
OPERANDS = {
    "the constant -inf as an operand of Max": (
        CLIP.replace('Clip(x, "", top)', "Max(x, top)").replace("{6}", "{-inf}"),
        lambda run: any(np.isinf(array).any() for array in constants_of(run)),
    ),
    "a computed value for the operand K of TopK": (
        """g (float[3] x, float[2] like) => (float[?] y, int64[?] at) { k = Shape(like) y, at = TopK(x, k) }""",
        lambda run: run.has("TopK") and constant_operand(run, 1) is None,
    ),
    "K of TopK above 3,840": (TOP_K, lambda run: run.has("TopK") and any(a.max() > 3840 for a in constants_of(run))),
    "kernel_shape of MaxPool above 7": (
        "g (float[1,1,13,13] x) => (float[1,1,1,1] y) { y = MaxPool<kernel_shape=[13,13]>(x) }",
        lambda run: max(settings_of(run).get("kernel_shape", [0])) > 7,
    ),
    "a 3-D MaxPool": (
        "g (float[1,1,2,2,2] x) => (float[1,1,1,1,1] y) { y = MaxPool<kernel_shape=[2,2,2]>(x) }",
        lambda run: len(settings_of(run).get("kernel_shape", ())) == 3,
    ),
    "LSTM without the optional outputs Y_h and Y_c": (
        LSTM,
        lambda run: run.has("LSTM") and len(run.model.graph.node[0].output) < 3,
    ),
    "Clip without the optional input min": (
        CLIP,
        lambda run: run.has("Clip") and not [*run.model.graph.node[0].input, ""][1],
    ),
    "the optional input max on Clip": (CLIP, lambda run: run.has("Clip") and len(run.model.graph.node[0].input) == 3),
}


@pytest.mark.parametrize("cause", OPERANDS)
def test_a_cause_in_what_a_node_is_given_opens_the_report(cause):
    text, script = OPERANDS[cause]
    result = Explained(parse(text), script)
    assert result.title == cause
    title, first, *_ = result.report.split("\n\n")
    assert cause in title and first == result.lead


@pytest.mark.parametrize(
    ("message", "advice"), [("K is {k}, and the engine takes 3840", "unsupported"), ("K is wrong", "report")]
)
def test_a_threshold_that_the_message_states_is_a_limit_and_no_bug(message, advice):
    def script(run):
        k = constant_operand(run, 1) if run.has("TopK") else None
        return k is not None and k[0] > 3840 and error(f"error: {message.format(k=k[0])}")

    assert Explained(parse(TOP_K), script).details["advice"] == advice


def test_a_message_that_only_repeats_the_change_is_the_same_failure():
    def script(run):
        kind = onnx.helper.tensor_dtype_to_np_dtype(run.model.graph.input[0].type.tensor_type.elem_type)
        return run.has("Abs") and error(f"error: cannot legalize Abs of a {kind} tensor")

    result = Explained(parse(PAIR), script)
    assert ("float16" in result.changes("same failure"), result.changes("another failure")) == (True, [])


def test_without_such_a_cause_the_converters_words_come_first():
    line = "[ERROR:0@0.031] global importer.cpp:1044 handleNode: Abs has no kernel on this device."
    result = Explained(parse(PAIR), lambda run: run.has("Abs") and error(f"{line}\nerror: the build failed"))
    title, first, *_ = result.report.split("\n\n")
    assert title.endswith("Abs has no kernel on this device.") and "ERROR" not in title
    assert first.startswith("The converter says: ") and first.endswith('on this device."')


def test_another_failure_is_named_and_scrubbed():
    def script(run):
        mode = settings_of(run).get("mode")
        return error(f"error: no kernel in {Path.cwd()}/kernels") if mode == b"linear" else mode == b"cubic"

    result = Explained(parse(RESIZE), script)
    (row,) = (row for row in result.details["what_matters"] if row["verdict"] == "another failure")
    assert (row["change"], row["failure"]) == ("mode=linear", f"exit 1: error: no kernel in {Path.cwd()}/kernels")
    assert "| fails in another way: `exit 1: error: no kernel in ./kernels` |" in result.report


def test_the_runs_are_bounded():
    text = """g (float[1,1,2,2] x) => (float[1,1,?,?] y) <float[4] s={1,1,2,2}>
        { a = Resize(x, "", s) b = Resize(a, "", s) c = Resize(b, "", s) d = Resize(c, "", s) y = Resize(d, "", s) }"""
    result = Explained(parse(text), lambda run: len(run.model.graph.node) == 5)
    assert len([row for row in result.details["what_matters"] if row["change"] != "taken out"]) == explain.BUDGET


def test_a_node_that_only_shows_an_error_is_not_said_to_cause_it():
    """Other outputs have other tolerances. Here an error shows only after Abs."""

    def script(run, inputs):
        feeds = dict(zip((value.name for value in run.model.graph.input), inputs, strict=True))
        return [array + run.has("Relu", "Abs") for array in ReferenceEvaluator(run.model).run(None, feeds)]

    result = Explained(parse(PAIR), script, True, compare=True)
    assert [row["subject"] for row in result.details["what_matters"] if row["verdict"] == "pass"] == [
        "the node Relu (n0)"
    ]
    assert "| `the node Relu (n0)` | `taken out` | is within the tolerance |" in result.report


def test_a_function_that_raises_on_a_variation_only_loses_that_row():
    def oracle(path):
        model = onnx.load(path)
        assert model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        return any(node.op_type == "Abs" for node in model.graph.node)

    changes = [row["change"] for row in bisect_onnx.reduce(parse(PAIR), oracle).details["what_matters"]]
    assert ("float16" in changes, "IR version 9" in changes) == (False, True)
