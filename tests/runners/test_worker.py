"""Our own work on models, side by side."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from models import chain, op_types, save

from bisect_onnx import reduce
from bisect_onnx.model.running import validity
from bisect_onnx.runners import resources, worker
from bisect_onnx.testbed import validator

BOUND = worker.Bound(60)


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(resources, "usable_cores", lambda: 2)


def meet(folder):
    """Returns only once another process has come too."""
    (folder / str(os.getpid())).touch()
    while len(os.listdir(folder)) < 2:
        time.sleep(0.01)
    return os.getpid()


def needs_all_memory(folder):
    if not (folder / "tried").exists():
        meet(folder)
        (folder / "tried").touch()
        raise MemoryError
    return "done"


def test_calls_run_side_by_side(tmp_path):
    (folder := tmp_path / "meeting").mkdir()
    with ThreadPoolExecutor(5) as pool:
        assert len(set(pool.map(lambda _: worker.call(BOUND, meet, folder), range(5)))) >= 2


def test_a_call_that_lacks_memory_beside_another_is_made_again_alone(tmp_path):
    (folder := tmp_path / "meeting").mkdir()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(worker.call, BOUND, meet, folder)
        assert worker.call(BOUND, needs_all_memory, folder) == "done"
    (folder / "tried").unlink()
    with pytest.raises(worker.Exhausted, match="out of memory"):
        worker.call(BOUND, needs_all_memory, folder)


def test_slow_checks_run_side_by_side_and_change_no_result(monkeypatch):
    running, most = [], []

    def objection(*arguments, usual=validity.objection):
        running.append(None)
        time.sleep(0.05)
        most.append(len(running))
        running.pop()
        return usual(*arguments)

    save(chain("Relu", "Neg", "Sigmoid", "Abs", "Exp", "Tanh", "Cos"))
    oracle = "! (grep -aq Sigmoid {model} && grep -aq Tanh {model})"
    monkeypatch.setattr(validator, "SLOW_SECONDS", float("inf"))
    plain = reduce("model.onnx", oracle, output="a", jobs=32, strategy="quick")
    monkeypatch.setattr(validator, "SLOW_SECONDS", 0)
    monkeypatch.setattr(validity, "objection", objection)
    ahead = reduce("model.onnx", oracle, output="b", jobs=32, strategy="quick")
    assert max(most) > 1 and op_types(ahead.model) == ["Sigmoid", "Tanh"]
    assert Path("a/minimal.onnx").read_bytes() == Path("b/minimal.onnx").read_bytes()
    assert ahead.oracle_calls == plain.oracle_calls


def test_a_call_runs_in_the_callers_present_folder(tmp_path, monkeypatch):
    for name in ("first", "second"):
        (folder := tmp_path.resolve() / name).mkdir()
        monkeypatch.chdir(folder)
        assert worker.call(worker.Bound(10), os.getcwd) == str(folder)
        folder.rmdir()
