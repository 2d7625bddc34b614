"""The search for a workaround, on converters that are Python functions or small scripts."""

import errno
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import scripted
from models import assert_valid, chain, op_types, parse, save, shapes
from onnx import numpy_helper
from running import contents
from scripted import error, passes, segfault

import bisect_onnx
from bisect_onnx.commands.workaround import Workaround
from bisect_onnx.legalize import reviser
from bisect_onnx.model.running import equivalence
from bisect_onnx.output.reports.render import terminal_lines
from bisect_onnx.rewrites import RULES
from bisect_onnx.runners import scratch
from bisect_onnx.testbed.settings import Settings

OUT = Path("out")


def work_around(script, model=None, repros=False, **settings):
    search = Workaround(Settings(**{"strategy": "quick"} | settings), scripted.Transcript(), repros)
    delivery = search.run(model if isinstance(model, Path) else save(model), scripted.setup_for(script), OUT)
    details = json.loads((OUT / "workaround.json").read_text())
    return details | {
        "summary": "\n".join(terminal_lines("workaround.txt", delivery=delivery, folder=OUT)),
        "model": onnx.load(OUT / "model.onnx"),
    }


def rejects(*operators):
    def script(run):
        found = [operator for operator in operators if run.has(operator)]
        return error(f"error: no layer for {found[0]}") if found else None

    return script


def changes(result):
    return [(change["rewrite"], [node["name"] for node in change["nodes"]]) for change in result["changes"]]


def test_each_blocker_is_cured_and_nothing_else_changes():
    model = chain("Relu", "Abs", "Exp", "Neg", "Abs")
    before = save(model).read_bytes()
    result = work_around(rejects("Abs", "Neg"), model)
    assert changes(result) == [("abs-as-max", ["step_1", "step_4"]), ("neg-as-mul", ["step_3"])]
    assert (result["status"], result["remaining"], result["max_error"]) == ("cured", [], 0)
    assert_valid(new := result["model"])
    assert (new.graph.input, new.graph.output) == (model.graph.input, model.graph.output)
    assert new.graph.node[0] == model.graph.node[0] and Path("model.onnx").read_bytes() == before
    assert "has not been run" in result["caveats"][0]


def test_a_barrier_goes_only_to_the_pair_that_is_fused():
    def fuses(run):
        made_by = {node.output[0]: node.op_type for node in run.model.graph.node}
        return (
            segfault()
            if any((made_by.get(n.input[0]), n.op_type) == ("Sin", "Cos") for n in run.model.graph.node)
            else None
        )

    result = work_around(fuses, chain("Cos", "Sin", "Cos", "Sin"))
    assert op_types(result["model"]) == ["Cos", "Sin", "Neg", "Neg", "Cos", "Sin"]


def test_an_opset_that_fails_is_lowered_as_little_as_it_takes():
    model = parse("g (float[2,3] x) => (float[2,3] y) { r = Relu(x) y = Gelu(r) }", 20, 9)
    result = work_around(lambda run: run.model.opset_import[0].version > 19 and error("error: opset too new"), model)
    assert [change["description"] for change in result["changes"]] == ["Use opset 19."]


def test_frozen_shapes_come_last_and_are_a_caveat():
    model = parse("g (float[N,3] x) => (float[N,3] y) { y = Abs(x) }")

    def is_dynamic(run):
        return "?" in shapes(run.model.graph.input)[0]

    result = work_around(lambda run: is_dynamic(run) and run.has("Abs") and segfault(), model)
    assert shapes(result["model"].graph.input) == [["?", 3]] and "other shapes" in result["samples"]
    result = work_around(lambda run: is_dynamic(run) and segfault(), model, input_shapes={"x": (5, 3)})
    assert shapes(result["model"].graph.input) == [[5, 3]] and "frozen to x:5x3" in result["caveats"][0]


def test_a_change_that_fails_on_the_users_inputs_is_no_cure():
    model = parse("g (float[4] x) => (float[4] y) <float z = {0}> { n = IsNaN(x) y = Where(n, z, x) }")
    script = rejects("IsNaN", "Not")
    assert "NaN" in work_around(script, model)["caveats"][0]
    np.save("x.npy", np.float32([1, np.nan, 2, 3]))
    result = work_around(script, model, inputs=Path("x.npy"))
    assert result["status"] == "blocked" and op_types(result["model"]) == ["IsNaN", "Where"]


def test_a_difference_that_the_outputs_hide_counts():
    text = "g (float[4] x) => (float[4] y) <float z = {{0}}> {{ a = {}(x) y = Mul(a, z) }}"
    paths = [save(parse(text.format(operator)), f"{operator}.onnx") for operator in ("Abs", "Relu")]
    samples = [equivalence.Sample("a sample", {"x": np.float32([-1, 0, 1, 2])})]
    assert equivalence.compare(*paths, [], samples, False).objection is None
    assert equivalence.compare(*paths, ["a"], samples, False).objection == "a differs by 1 on a sample"


def test_what_alters_the_results_is_only_offered_and_what_remains_has_a_repro():
    result = work_around(rejects("Abs", "Erf"), chain("Abs", "Erf", "Relu"), repros=True)
    assert (result["status"], changes(result)) == ("blocked", [("abs-as-max", ["step_0"])])
    [left], [offer] = result["remaining"], result["offers"]
    assert "Erf" in op_types(result["model"]) and op_types(OUT / left["repro"] / "minimal.onnx") == ["Erf"]
    assert left["nodes"][0]["name"] == "step_1" and (OUT / left["repro"] / "repro.zip").exists()
    assert offer["converts"] and 1e-4 < offer["max_error"] < 1e-3 and "Erf" not in op_types(OUT / offer["model"])
    assert "Not applied" in result["summary"]


def test_it_goes_back_from_a_cure_that_leads_to_a_dead_end():
    """Sigmoid is the first cure for Tanh, and fails beside Sin. A barrier is the second."""

    def script(run):
        made_by = {node.output[0]: node.op_type for node in run.model.graph.node}
        if any((made_by.get(node.input[0]), node.op_type) == ("Cos", "Tanh") for node in run.model.graph.node):
            return segfault()
        return error("error: a loop") if run.has("Sin", "Cos", "Mul") else None

    result = work_around(script, chain("Sin", "Cos", "Tanh"))
    assert (result["status"], [rewrite for rewrite, _ in changes(result)]) == ("cured", ["barrier-after"])


def test_a_pass_by_chance_is_no_cure():
    seen = set()

    def passes_once(run):
        data = run.model.SerializeToString()
        is_new = data not in seen
        seen.add(data)
        return passes() if not run.has("Sin") or (is_new and run.has("Neg")) else segfault()

    assert work_around(passes_once, chain("Sin"))["status"] == "blocked"


def test_max_time_delivers_the_furthest_model(clock):
    def slow(run):
        return (
            error(f"error: no layer for {'Abs' if run.has('Abs') else 'Neg'}", seconds=1)
            if run.has("Abs") or run.has("Neg")
            else passes(seconds=1)
        )

    result = work_around(slow, chain("Abs", "Relu", "Neg"), max_time=4)
    assert result["status"] == "stopped" and result["remaining"] and result["seconds"] < 10


def test_bad_input_is_refused_and_leaves_nothing():
    with pytest.raises(bisect_onnx.Error, match="needs no workaround") as refusal:
        work_around(rejects("Sin"))
    assert refusal.value.exit_code == 3
    with pytest.raises(bisect_onnx.Error, match="random operators"):
        work_around(rejects("Abs"), chain("RandomNormalLike", "Abs"))
    assert not OUT.exists()
    save(name="out/model.onnx")
    with pytest.raises(bisect_onnx.Error, match="not empty"):
        work_around(rejects("Abs"))


def test_an_unchanged_script_and_external_data():
    model = parse("g (float[600] x) => (float[600] y) { a = Abs(x) y = Mul(a, w) }")
    model.graph.initializer.append(numpy_helper.from_array(weight := np.arange(600, dtype=np.float32), "w"))
    onnx.save(model, "net.onnx", save_as_external_data=True, location="net.onnx.data")
    Path("convert.sh").write_text("if grep -aq '\"\x03Abs' net.onnx; then echo 'error: no Abs'; exit 1; fi")
    result = bisect_onnx.workaround("net.onnx", "sh convert.sh", output=OUT)
    assert result.status == "cured" and (OUT / "model.onnx.data").exists()
    assert np.array_equal(numpy_helper.to_array(result.model.graph.initializer[0]), weight)


def test_a_model_that_converts_into_wrong_values_is_not_cured():
    Path("convert.py").write_text(
        "import sys\nif b'\"\\x03Neg' in open(sys.argv[1], 'rb').read(): sys.exit('error: no Neg')\n"
    )
    command = f"{sys.executable} -S convert.py {{model}} && cp {{inputs}}/input_0.npy {{outputs}}/output_0.npy"
    result = bisect_onnx.workaround(chain("Neg"), command)
    assert result.status == "blocked" and result.details["remaining"][0]["after_conversion"]


@pytest.mark.parametrize(("further", "status"), [(0, "cured"), (reviser.FURTHER_SAMPLES, "blocked")])
def test_a_cure_of_wrong_values_must_hold_on_further_samples(further, status, monkeypatch):
    """Every other spelling of Neg is wrong too, but only on some inputs."""
    Path("convert.py").write_text(
        "import sys, numpy as np\n"
        "model, x = open(sys.argv[1], 'rb').read(), np.load(sys.argv[2] + '/input_0.npy')\n"
        "if b'Gemm' in model or b'Conv' in model: sys.exit('error: no such layer')\n"
        "is_wrong = b'\"\\x03Neg' in model or x.argmax() == 1\n"
        "np.save(sys.argv[3] + '/output_0.npy', x + 1 if is_wrong else -x)\n"
    )
    monkeypatch.setattr(reviser, "FURTHER_SAMPLES", further)
    oracle = f"{sys.executable} convert.py {{model}} {{inputs}} {{outputs}}"
    assert bisect_onnx.workaround(chain("Neg"), oracle, compare=True, strategy="quick").status == status


def test_a_change_to_the_whole_model_takes_the_place_of_earlier_ones():
    def script(run):
        is_half = run.model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
        return is_half and (segfault() if run.has("Abs") else error("error: half precision"))

    result = work_around(script, parse("g (float16[4] x) => (float16[4] y) { a = Abs(x) y = Sin(a) }"))
    assert changes(result) == [("float32-interface", [])] and "float32 now" in result["caveats"][0]


def test_a_blocker_inside_a_loop_is_cured_there():
    model = parse("""g (float[3] x) => (float[3] y) <int64 rounds = {2}, bool go = {1}> {
        y = Loop(rounds, go, x) <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w) {
            d = Identity(c) s = Sin(v) [culprit] w = Abs(s)
        }>
    }""")
    result = work_around(lambda run: b'"\x03Abs' in run.model.SerializeToString() and error("error: no Abs"), model)
    assert (result["status"], changes(result)) == ("cured", [("abs-as-max", ["culprit"])])
    assert_valid(result["model"])


def test_a_finished_result_is_kept_when_another_takes_its_place():
    model = chain("Abs", "Sin")
    first = work_around(rejects("Abs"), model)
    assert "is kept in" not in work_around(rejects("Abs"), model)["summary"] and not (OUT / "earlier").exists()
    second = work_around(rejects("Sin"), model, repros=True)
    assert second["status"] == "blocked" and f"is kept in {OUT}/earlier/1" in second["summary"]
    assert onnx.load(OUT / "earlier/1/model.onnx") == first["model"]
    assert json.loads((OUT / "earlier/1/workaround.json").read_text())["status"] == "cured"
    assert work_around(rejects("Abs"), model)["status"] == "cured" and not (OUT / "failures").exists()
    assert (OUT / "earlier/2" / second["remaining"][0]["repro"] / "repro.zip").exists()


def test_a_full_disk_leaves_the_earlier_result_as_it_was(monkeypatch):
    def need_room(folder, size=0):
        if folder.is_relative_to(OUT) and folder.name == "next":
            raise OSError(errno.ENOSPC, "No space left on device")

    def result():
        return {name: entry for name, entry in contents(OUT).items() if ".state" not in name}

    work_around(rejects("Abs"))
    before = result()
    monkeypatch.setattr(scratch, "RESERVE", 0)  # so that a small model asks for room too
    monkeypatch.setattr(scratch, "need_room", need_room)
    with pytest.raises(bisect_onnx.Error, match="The disk is full"):
        work_around(rejects("Neg"))
    assert result() == before and len(before) == 2


def test_a_rewrite_that_raises_costs_one_try_and_fails_any_other_test(monkeypatch):
    def call(bound, function, *arguments):
        if "tanh-as-sigmoid" in arguments:
            raise KeyError("a bug")
        return function(*arguments)

    monkeypatch.setattr(reviser.worker, "call", call)
    with pytest.raises(RuntimeWarning, match="tanh-as-sigmoid raised KeyError"):
        work_around(rejects("Tanh"), chain("Tanh"))
    with pytest.warns(RuntimeWarning, match="tanh-as-sigmoid raised KeyError"):
        assert changes(work_around(rejects("Tanh"), chain("Tanh"))) == [("tanh-by-formula", ["step_0"])]


@pytest.mark.parametrize(("hangs_on", "status"), [("Sigmoid", "cured"), ("Mul", "blocked")])
def test_a_rewrite_that_hangs_the_converter_costs_one_try(clock, hangs_on, status):
    def script(run):
        return rejects("Tanh")(run) or passes(seconds=3000 if run.has(hangs_on, "Sin") else 0.1)

    result = work_around(script, chain("Tanh", "Sin"))
    assert result["status"] == status and clock.skipped < 100
    assert ("run this again with a --timeout" in result["summary"]) == (status == "blocked")


def test_a_converter_that_is_slow_on_every_model_is_not_taken_to_hang(clock):
    assert work_around(lambda run: rejects("Abs")(run) or passes(seconds=300), chain("Abs"))["status"] == "cured"


def test_a_rewrite_for_finite_values_comes_after_the_exact_ones_and_says_so():
    model = parse("g (float[2,3] x) => (float[2,3] y) <int64 a = {1}> { s = CumSum(x, a) y = Sin(s) }")

    def fuses(run):
        return op_types(run.model)[:2] == ["CumSum", "Sin"] and segfault()

    assert list(RULES).index("cumsum-as-matmul") < list(RULES).index("barrier-after")
    assert [rewrite for rewrite, _ in changes(work_around(fuses, model))] == ["barrier-after"]
    result = work_around(rejects("CumSum"), model)
    assert result["caveats"][0] == "The rewritten CumSum gives other results where an operand is infinite or NaN."


FOLDS_EQUAL = """
import sys, numpy as np, onnx, onnxruntime
model = onnx.load(sys.argv[1])
for node in model.graph.node:
    if node.op_type in sys.argv[4:]: sys.exit(f"error: no layer for {node.op_type}")
session = onnxruntime.InferenceSession(sys.argv[1])
feeds = {v.name: np.load(f"{sys.argv[2]}/input_{i}.npy") for i, v in enumerate(session.get_inputs())}
if any(node.op_type == "Equal" for node in model.graph.node):  # as if x == x had been folded
    feeds = {name: np.nan_to_num(value) for name, value in feeds.items()}
np.save(f"{sys.argv[3]}/output_0.npy", session.run(None, feeds)[0])
"""


@pytest.mark.parametrize(
    ("lacks", "rewrite", "said"),
    [("IsNaN", "isnan-as-bound", []), ("IsNaN GreaterOrEqual Or", "isnan-as-inequality", ["an operand is NaN."])],
)
def test_the_rewritten_place_goes_through_the_converter_on_edge_values(lacks, rewrite, said):
    Path("convert.py").write_text(FOLDS_EQUAL)
    oracle = f"{sys.executable} convert.py {{model}} {{inputs}} {{outputs}} {lacks}"
    model = parse("g (float[8] x) => (float[8] y) <float z = {0}> { n = IsNaN(x) y = Where(n, z, x) }")
    result = bisect_onnx.workaround(model, oracle, preload=["onnx", "onnxruntime"])
    assert [change["rewrite"] for change in result.changes] == [rewrite] and result.details["compared"]
    assert [caveat.rpartition(" where ")[2] for caveat in result.caveats] == said


def test_a_repro_of_a_changed_model_hides_what_the_users_own_had():
    model = parse(
        "g (float[4] x) => (float[4] y) <float[4] zorbex = {1.3, 2.9, 3.1, 4.7}> { a = Sub(x, zorbex) y = Sin(a) }"
    )

    def script(run):
        found = rejects("Sub", "Sin")(run)
        return found and error(f"reading clients/quuxco/falcon_v3.onnx, with the mean from zorbex\n{found.log}")

    result = work_around(script, save(model, "clients/quuxco/falcon_v3.onnx"), repros=True, strategy="default")
    assert changes(result) == [("sub-as-add", ["#0"])]
    with zipfile.ZipFile(OUT / result["remaining"][0]["repro"] / "repro.zip") as bundle:
        shared = b"".join(map(bundle.read, bundle.namelist()))
    assert b"with the mean from" in shared
    assert [word for word in (b"zorbex", b"quuxco", b"falcon") if word in shared] == []


@pytest.mark.parametrize(("second", "status"), [("Neg", "cured"), ("Sin", "blocked")])
def test_expect_does_not_hide_a_blocker_with_another_message(second, status):
    def script(run):
        return passes("table overflow, going on") if run.has("Tanh") else rejects(second)(run)

    result = work_around(script, chain("Relu", "Tanh", second, "Relu"), repros=True, expect="table overflow")
    assert result["status"] == status
    if status == "blocked":
        [left] = result["remaining"]
        assert op_types(OUT / left["repro"] / "minimal.onnx") == ["Sin"]


def test_a_blocker_is_located_with_the_runs_that_showed_it():
    setup = scripted.setup_for(rejects("Abs"))
    Workaround(Settings(), scripted.Transcript(), repros=False).run(save(chain("Relu", "Abs", "Exp")), setup, OUT)
    models = [op_types(run.model) for run in setup.runner.runs]
    assert (models.count(["Relu", "Abs", "Exp"]), models.count(models[1])) == (1, 1)  # the original and its control
    assert [path.name for path in OUT.rglob("*.onnx")] == ["model.onnx"]
