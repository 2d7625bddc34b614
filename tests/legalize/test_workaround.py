"""The search for a workaround, on converters that are Python functions or small scripts."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from curing import OUT, changes, fuses, rejects, work_around
from models import assert_valid, chain, op_types, parse, save, shapes
from onnx import numpy_helper
from scripted import error, passes, segfault

import bisect_onnx
from bisect_onnx.legalize import reviser
from bisect_onnx.rewrites import RULES
from bisect_onnx.rewrites.rule import Rule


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
    result = work_around(lambda run: fuses(run, "Exp", "Log") and segfault(), chain("Exp", "Exp", "Log", "Exp"))
    assert op_types(result["model"]) == ["Exp", "Exp", "Neg", "Neg", "Log", "Exp"]


def test_a_long_pattern_is_broken_up_too():
    def fuses_all(run):
        return error("error: cannot fuse") if op_types(run.model) == ["Exp", "Log"] * 7 else None

    result = work_around(fuses_all, chain(*["Exp", "Log"] * 7))
    assert result["status"] == "cured" and len(result["changes"]) == 1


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


def test_it_goes_back_from_a_cure_that_leads_to_a_dead_end():
    """The first barrier is made of Neg, which fails in a model with Sin and Log wherever it stands."""

    def script(run):
        if fuses(run, "Exp", "Log"):
            return segfault()
        return error("error: a loop") if run.has("Sin", "Log", "Neg") else None

    result = work_around(script, chain("Sin", "Exp", "Log"))
    assert result["status"] == "cured" and not {"Sin", "Neg"} <= set(op_types(result["model"]))


def test_an_unchanged_script_and_external_data():
    model = parse("g (float[600] x) => (float[600] y) { a = Abs(x) y = Mul(a, w) }")
    model.graph.initializer.append(numpy_helper.from_array(weight := np.arange(600, dtype=np.float32), "w"))
    onnx.save(model, "net.onnx", save_as_external_data=True, location="net.onnx.data")
    Path("convert.sh").write_text("if grep -aq '\"\x03Abs' net.onnx; then echo 'error: no Abs'; exit 1; fi")
    result = bisect_onnx.workaround("net.onnx", "sh convert.sh", output=OUT)
    assert result.status == "cured" and (OUT / "model.onnx.data").exists()
    assert np.array_equal(numpy_helper.to_array(result.model.graph.initializer[0]), weight)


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


def test_a_rewrite_that_raises_costs_one_try_and_fails_any_other_test(monkeypatch):
    def tanh_as_sigmoid(site):
        raise KeyError("a bug")

    monkeypatch.setattr(reviser.worker, "call", lambda bound, function, *arguments: function(*arguments))
    monkeypatch.setitem(RULES, "tanh-as-sigmoid", Rule(tanh_as_sigmoid, ("Tanh",)))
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


@pytest.mark.parametrize(("second", "status"), [("Neg", "cured"), ("Log", "blocked")])
def test_expect_does_not_hide_a_blocker_with_another_message(second, status):
    def script(run):
        return passes("table overflow, going on") if run.has("Tanh") else rejects(second)(run)

    result = work_around(script, chain("Relu", "Tanh", "Sigmoid", second, "Relu"), repros=True, expect="table overflow")
    assert result["status"] == status
    if status == "blocked":
        [left] = result["remaining"]
        assert op_types(OUT / left["repro"] / "minimal.onnx") == ["Log"]


def test_a_blocker_is_located_with_the_runs_that_showed_it():
    result = work_around(lambda run: fuses(run, "Exp", "Log") and segfault(), chain("Relu", "Exp", "Log"))
    models = [run.model.SerializeToString() for run in result["runs"]]
    assert (models.count(models[0]), models.count(models[1])) == (1, 1)  # the original and its control
    assert [path.name for path in OUT.rglob("*.onnx")] == ["model.onnx"]
