"""What `workaround` delivers: its folder, its report, and the blockers that remain."""

import errno
import json
import zipfile
from dataclasses import replace

import onnx
import pytest
from curing import OUT, changes, fuses, rejects, remaining, work_around
from models import chain, op_types, parse, save
from running import contents
from scripted import error, passes, segfault

import bisect_onnx
from bisect_onnx.commands import workaround
from bisect_onnx.reduction import baseline
from bisect_onnx.runners import scratch


def test_what_alters_the_results_is_only_offered_and_what_remains_has_a_repro():
    result = work_around(rejects("Abs", "Erf", "Exp"), chain("Abs", "Erf", "Relu"), repros=True)
    assert (result["status"], changes(result)) == ("blocked", [("abs-as-max", ["step_0"])])
    [left], [offer] = result["remaining"], result["offers"]
    assert "Erf" in op_types(result["model"]) and op_types(OUT / left["repro"] / "minimal.onnx") == ["Erf"]
    assert left["nodes"][0]["name"] == "step_1" and (OUT / left["repro"] / "repro.zip").exists()
    assert offer["converts"] and 1e-4 < offer["max_error"] < 1e-3 and "Erf" not in op_types(OUT / offer["model"])
    assert "Not applied" in result["summary"]


def test_max_time_delivers_the_furthest_model(clock):
    def slow(run):
        return (
            error(f"error: no layer for {'Abs' if run.has('Abs') else 'Neg'}", seconds=1)
            if run.has("Abs") or run.has("Neg")
            else passes(seconds=1)
        )

    result = work_around(slow, chain("Abs", "Relu", "Neg"), max_time=4)
    assert result["status"] == "stopped" and result["remaining"] and result["seconds"] < 10


def test_a_model_that_passed_just_before_the_end_is_delivered_but_not_called_cured(clock):
    def slow_once_cured(run):
        if run.has("Abs"):
            return error("error: no layer for Abs")
        return passes(seconds=6 if run.has("Exp") and run.has("Log") else 0)

    result = work_around(slow_once_cured, chain("Exp", "Abs", "Log"), max_time=10)
    assert (result["status"], result["remaining"], result["run_by"]) == ("stopped", [], [])
    assert "Abs" not in op_types(result["model"]) and "last checks were not finished" in result["summary"]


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


def test_a_finished_result_is_kept_when_another_takes_its_place():
    model = chain("Abs", "Exp")
    first = work_around(rejects("Abs"), model)
    assert "is kept in" not in work_around(rejects("Abs"), model)["summary"] and not (OUT / "earlier").exists()
    second = work_around(rejects("Exp"), model, repros=True)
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
    assert result() == before and len(before) == 3


def test_a_repro_of_a_changed_model_hides_what_the_users_own_had():
    model = parse(
        "g (float[4] x) => (float[4] y) <float[4] zorbex = {1.3, 2.9, 3.1, 4.7}> { a = Sub(x, zorbex) y = Exp(a) }"
    )

    def script(run):
        found = rejects("Sub", "Exp")(run)
        return found and error(f"reading clients/quuxco/falcon_v3.onnx, with the mean from zorbex\n{found.log}")

    result = work_around(script, save(model, "clients/quuxco/falcon_v3.onnx"), repros=True, strategy="default")
    assert changes(result) == [("sub-as-add", ["#0"])]
    with zipfile.ZipFile(OUT / result["remaining"][0]["repro"] / "repro.zip") as bundle:
        shared = b"".join(map(bundle.read, bundle.namelist()))
    assert b"with the mean from" in shared
    assert [word for word in (b"zorbex", b"quuxco", b"falcon") if word in shared] == []


def test_every_blocker_that_remains_is_listed_and_the_others_are_cured():
    def script(run):
        return rejects("Exp", "Abs", "Log")(run) or (fuses(run, "Sigmoid", "Relu") and segfault())

    result = work_around(script, chain("Exp", "Abs", "Sigmoid", "Relu", "Sigmoid", "Log", "Exp"), repros=True)
    assert (result["status"], remaining(result)) == ("blocked", [["step_0", "step_6"], ["step_5"]])
    assert "Abs" not in op_types(result["model"]) and len(result["changes"]) == 2
    assert result["all_listed"] and "the rest of the model passes" in result["summary"]
    assert [op_types(OUT / left["repro"] / "minimal.onnx") for left in result["remaining"]] == [["Exp"], ["Log"]]


def test_a_model_in_which_nothing_was_cured_is_delivered_as_it_was():
    model = parse("g (float[3] x) => (float[3] y) <float k = {2}> { s = Sqrt(k) m = Mul(x, s) y = Exp(m) }")
    result = work_around(rejects("Exp"), model)
    assert (result["status"], result["changes"], result["model"]) == ("blocked", [], model)


def test_a_failure_that_only_the_cut_brings_is_not_listed():
    def script(run):
        has_new_input = len(run.model.graph.input) > 1 and run.has("Add", "Relu")
        return rejects("Exp")(run) or (has_new_input and segfault())

    model = parse("g (float[3] x) => (float[3] y) { r = Relu(x) [bad] e = Exp(r) y = Add(e, r) }")
    result = work_around(script, model)
    assert (remaining(result), result["all_listed"], result["changes"]) == ([["bad"]], False, [])
    assert "There may be more" in result["summary"]


def test_the_summary_and_the_report_tell_each_change_with_its_place_and_cost():
    model = chain("Tanh", "Relu", "Tanh")
    model.graph.node[0].name = "<script>first"
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value='File "net.py", line 7, in forward')
    result = work_around(rejects("Tanh"), model)
    assert "Replaced 2 Tanh nodes by Mul, Sigmoid and Sub: " in result["summary"]
    [change] = result["changes"]
    assert change["written"] == {"Mul": 4, "Sigmoid": 2, "Sub": 2}
    assert (change["added_operations"], change["added_bytes"]) == (2 * 3 * 6, 2 * 3 * 4)
    page = (OUT / "report.html").read_text()
    assert all(text in page for text in ("no layer for Tanh", "at net.py:7", "Operations: +36", "Bytes: +24"))
    assert "&lt;script&gt;first" in page and "<script" not in page


def test_a_repro_goes_on_cold_if_a_warm_run_no_longer_fails(monkeypatch):
    """The blocker was located with a script's imports preloaded, and its repro starts from that policy."""
    tries, write_repro = [], workaround.write_repro

    def with_preload(reduction, blocker, *others):
        obstacle = replace(blocker.obstacle, policy=replace(blocker.obstacle.policy, auto_preload=True))
        return write_repro(reduction, replace(blocker, obstacle=obstacle, reduced=None), *others)

    def fails_warm(*_):
        tries.append(None)
        assert len(tries) == 1
        return False

    monkeypatch.setattr(workaround, "write_repro", with_preload)
    monkeypatch.setattr(baseline, "_fails_warm", fails_warm)
    [left] = work_around(rejects("Exp"), chain("Relu", "Exp"), repros=True)["remaining"]
    assert (len(tries), op_types(OUT / left["repro"] / "minimal.onnx")) == (1, ["Exp"])
