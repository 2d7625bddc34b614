"""The split that is made while the search for cures takes long."""

from curing import OUT, fuses, rejects, work_around
from models import op_types
from scripted import error, passes
from splitting import assert_chain_equals, layout, network

from bisect_onnx.legalize.split import timing


def test_a_search_that_runs_out_of_time_still_leaves_a_split(clock):
    def slow(run):
        is_hard = run.has("Exp") or (run.has("Sigmoid") and fuses(run, "Sigmoid", "Sin"))
        return (
            error("error: no layer for Exp" if run.has("Exp") else "error: fused", seconds=5) if is_hard else passes()
        )

    model = network("a = MatMul(x, w) e = Exp(a) s = Sigmoid(e) y = Sin(s)")
    result = work_around(slow, model, max_time=28)
    assert (result["status"], layout(result)[0]) == ("stopped", ("device", ["MatMul"])) and result["seconds"] < 30
    assert_chain_equals(result, model)


def test_with_no_culprit_found_in_time_the_cheap_end_is_tried_on_the_host(clock):
    def script(run):
        return (error("error: too much", seconds=4) if run.has("Sin", "Cos", "Atan") else None) or passes(seconds=1)

    model = network("a = MatMul(x, w) s = Sin(a) c = Cos(s) y = Atan(c)")
    result = work_around(script, model, max_time=24)
    assert layout(result) == [("device", ["MatMul"]), ("host", ["Sin", "Cos", "Atan"])]
    assert result["status"] == "stopped" and "at nodes that were not found" in result["summary"]
    assert_chain_equals(result, model)


def test_a_long_search_ends_once_the_split_has_the_work(monkeypatch):
    model = network("a = MatMul(x, w) e = Exp(a) l = Log(e) f = Abs(l) y = Exp(f)")
    thorough = work_around(rejects("Exp", "Log", "Abs"), model)
    monkeypatch.setattr(timing, "CALLS_FOR_CURES", 0)
    monkeypatch.setattr(timing, "MOST_CALLS", 0)
    result = work_around(rejects("Exp", "Log", "Abs"), model)
    assert (result["status"], layout(result)) == ("blocked", layout(thorough))
    assert (thorough["all_listed"], result["all_listed"]) == (True, False) and "took long" in result["caveats"][0]
    assert result["oracle_calls"] < thorough["oracle_calls"]


def test_an_early_split_does_not_stand_in_the_way_of_a_cure(monkeypatch):
    monkeypatch.setattr(timing, "CALLS_FOR_CURES", 0)
    result = work_around(rejects("Abs"), network("a = MatMul(x, w) y = Abs(a)"))
    assert ["MatMul"] in [op_types(run.model) for run in result["runs"] if run.model.graph.output[0].name == "a"]
    assert (result["status"], result["split"], (OUT / "split").exists()) == ("cured", None, False)
