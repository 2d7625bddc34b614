"""The engine on a scripted runner: converters that are flaky, slow, lost, or not the same warm as cold."""

import random
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import chain, op_types, parse, save
from scripted import LOST, error, passes, reduce, segfault

import bisect_onnx
from bisect_onnx.errors import NoFailure, UnusableOracle
from bisect_onnx.model.running import validity
from bisect_onnx.runners.worker import Exhausted

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("clock")]


def crashes_on_sigmoid(run):
    return run.has("Sigmoid") and segfault()


def test_a_steady_failure_costs_one_bisection():
    result = reduce(crashes_on_sigmoid)
    assert (result.operators, result.status) == (["Sigmoid"], "minimal")
    assert result.details["oracle_calls"] == len(result.runs) <= 8


def test_the_debug_log_says_why_each_candidate_was_kept_or_not():
    reduce(lambda run: segfault() if run.has("Sigmoid", "Abs") else run.has("Abs") and error("error: no input"))
    reasons = {line.split(": ")[1] for line in Path("out/.state/debug.log").read_text().splitlines()}
    assert reasons >= {"it passes", "it fails in the same way", "it fails in another way"}


@pytest.mark.parametrize("seed", range(4))
def test_a_flaky_failure_leaves_no_needless_node(seed):
    chance = random.Random(seed)
    result = reduce(lambda run: run.has("Sigmoid") and chance.random() < 0.5 and segfault())
    assert result.operators == ["Sigmoid"]
    assert result.details["reproduced"]["failed"] < result.details["reproduced"]["runs"]


def test_a_failure_that_never_comes_again_is_not_minimal():
    result = reduce(lambda run: run.number == 1 and segfault())
    assert (result.status, len(result.operators)) == ("stopped", 8)


def test_a_slow_candidate_gets_more_time_before_its_node_stays():
    def slow_alone(run):
        return run.has("Sigmoid") and segfault(seconds=1 if run.has("Abs") else 30)

    result = reduce(slow_alone)
    assert (result.operators, result.status) == (["Sigmoid"], "minimal")


@pytest.mark.parametrize("ending", [passes(seconds=1e6), LOST], ids=["hangs", "lost"])
def test_a_node_without_a_verdict_stays_unresolved(ending):
    result = reduce(lambda run: run.has("Sigmoid") and (segfault() if run.has("Abs") else ending))
    assert (result.operators, result.status) == (["Sigmoid", "Abs"], "stopped")
    assert result.details["unresolved_nodes"] == ["step_3"]


def test_a_failure_of_warm_runs_alone_is_not_reported():
    with pytest.raises(NoFailure):
        reduce(lambda run: run.warm and crashes_on_sigmoid(run), warm=True)
    assert not Path("out").exists()


def test_a_failure_of_cold_runs_alone_is_reduced_cold():
    assert reduce(lambda run: not run.warm and crashes_on_sigmoid(run), warm=True).operators == ["Sigmoid"]


def test_a_result_that_fails_only_warm_is_made_again_cold():
    result = reduce(lambda run: (run.warm or run.has("Exp")) and crashes_on_sigmoid(run), warm=True)
    assert (result.operators, result.status) == (["Sigmoid", "Exp"], "minimal")
    again = reduce(lambda run: (run.warm or run.has("Exp")) and crashes_on_sigmoid(run), warm=True)
    assert not any(run.warm for run in again.runs)


def test_out_of_time_it_delivers_the_best_so_far_and_goes_on_later():
    def slow(run):
        return segfault(seconds=100) if run.has("Sigmoid") else passes(seconds=100)

    first = reduce(slow, max_time=350)
    assert first.stopped == "--max-time was used up"
    assert "Sigmoid" in op_types("out/minimal.onnx") and 1 < len(first.operators) < 8
    second = reduce(slow)
    assert (second.operators, second.status) == (["Sigmoid"], "minimal")


def test_a_converter_that_fails_on_anything_is_no_bug_of_the_model():
    with pytest.raises(UnusableOracle, match="on any model"):
        reduce(lambda run: error("error: no licence"))


@pytest.mark.parametrize("busy", [range(3, 5), range(3, 12), range(5, 9), range(4, 10**6)], ids=str)
def test_an_outage_of_the_oracle_never_makes_a_result_minimal(busy):
    result = reduce(lambda run: error("error: no licence") if run.number in busy else crashes_on_sigmoid(run))
    assert result.operators == ["Sigmoid"] or result.status == "stopped"
    later = reduce(crashes_on_sigmoid)
    assert (later.operators, later.status) == (["Sigmoid"], "minimal")


def with_data_beside_it():
    """A model whose copy is not the user's file, so that both are run."""
    model = chain()
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), "weight"))
    onnx.save(model, "given.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    return Path("given.onnx")


def test_an_outage_while_our_copy_runs_is_waited_out():
    def converter(run):
        return error("error: no licence") if 3 <= run.number < 12 else crashes_on_sigmoid(run)

    model = with_data_beside_it()
    for script in (converter, crashes_on_sigmoid):  # the second goes on from what the first has stored
        result = reduce(script, model)
        assert (result.operators, result.status) == (["Sigmoid"], "minimal")


def test_an_outage_that_lasts_is_not_blamed_on_our_copy():
    model = with_data_beside_it()
    with pytest.raises(UnusableOracle, match=r"failed at first, but now .*no licence"):
        reduce(lambda run: error("error: no licence") if run.number >= 3 else crashes_on_sigmoid(run), model)
    assert reduce(crashes_on_sigmoid, model).operators == ["Sigmoid"]


def test_a_check_of_ours_that_times_out_is_unknown(monkeypatch):
    def objection(check, path, *arguments, usual=validity.objection):
        if len(op_types(path)) < 5:
            raise Exhausted("it took over 5 s")
        return usual(check, path, *arguments)

    monkeypatch.setattr(validity, "objection", objection)
    result = reduce(crashes_on_sigmoid, chain("Relu", "Neg", "Sigmoid", "Abs", "Exp"))
    assert (len(result.operators), result.status) == (5, "stopped")
    assert "our own check did not finish" in result.stopped


def test_a_strategy_that_takes_out_no_node_does_not_claim_that_none_can_go():
    Path("names.toml").write_text('format = 1\n[[stages]]\nsteps = [{ pass = "rename", search = "halves" }]\n')
    result = reduce(crashes_on_sigmoid, strategy="names.toml")
    assert (len(result.operators), result.status) == (8, "stopped")


def test_a_finished_repro_is_kept_when_another_failure_takes_its_folder():
    reduce(crashes_on_sigmoid)
    reduce(lambda run: run.has("Exp") and error("error: no Exp"))
    assert (op_types("out/minimal.onnx"), op_types("out/earlier/1/minimal.onnx")) == (["Exp"], ["Sigmoid"])
    assert Path("out/earlier/1/repro.zip").exists()


def test_a_function_is_not_run_again_for_being_slower_than_the_timeout():
    calls = []

    def slow(path):
        calls.append(path.read_bytes())
        time.monotonic.skipped += 2
        return "Sigmoid" in op_types(path)

    assert op_types(bisect_onnx.reduce(save(), slow, timeout=0.1, strategy="quick").model) == ["Sigmoid"]
    assert max(map(calls.count, calls)) <= 2


def test_a_loop_that_an_edit_makes_endless_is_given_up():
    model = parse("""g (float[4] x) => (float[4] y) <int64 count = {3}, bool always = {1}> {
        y = Loop(count, always, x) <body = b (int64 turn, bool go, float[4] state) => (bool go, float[4] next) {
            next = Neg(state) }> }""")
    result = reduce(lambda run: run.has("Loop") and segfault(), model, strategy="default")
    assert result.operators == ["Loop"]
