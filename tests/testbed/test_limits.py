"""The user's limits hold for our own runs of a model, and for an oracle that is a Python function."""

import threading
import time
import zipfile

import pytest
from models import chain, op_types, parse, save
from running import cli, stand_in

import bisect_onnx

# Each takes a few hundred bytes on disk.
HUNGRY = """g (float[1,1] x) => (float[1,1] y) <int64[2] shape = {16000, 16000}> {
    big = Expand(x, shape) other = Neg(big) y = ReduceMax(other) }"""
ENDLESS = """g (float[1] x) => (float[1] y) <bool go = {1}> {
    y = Loop("", go, x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) { d = Identity(c) w = Neg(v) }>
}"""


@pytest.mark.parametrize(
    ("text", "limit", "said"),
    [(HUNGRY, "--memory-limit=200M", "it went over --memory-limit"), (ENDLESS, "--timeout=1", "it took over 5 s")],
    ids=["memory", "time"],
)
def test_onnxruntime_is_under_them(text, limit, said):
    assert said in cli("check", save(parse(text)), "--oracle", "true {model} {inputs}", limit).stderr


@pytest.mark.parametrize(("oracle", "is_run"), [("true {model}", False), ("true {model} {inputs}", True)])
def test_a_replay_runs_the_model_only_for_an_oracle_that_takes_values(oracle, is_run):
    cli(
        save(parse(HUNGRY.replace("16000", "1"))), "--oracle", stand_in("if has('Neg'): segfault()"), "--strategy=quick"
    )
    with zipfile.ZipFile("model.repro/repro.zip") as ours, zipfile.ZipFile("heavy.zip", "w") as theirs:
        for name in ours.namelist():
            theirs.writestr(name, parse(HUNGRY).SerializeToString() if name == "minimal.onnx" else ours.read(name))
    done = cli("replay", "heavy.zip", "--oracle", oracle, "--memory-limit=200M")
    assert ("it went over --memory-limit" in done.stderr) == is_run


@pytest.fixture
def hangs_without_relu():
    released = threading.Event()

    def fails(path):
        if "Tanh" in op_types(path) and "Relu" not in op_types(path):
            released.wait()
        return "Tanh" in op_types(path)

    yield fails
    released.set()


def test_a_function_that_hangs_is_left_at_its_timeout(hangs_without_relu):
    result = bisect_onnx.reduce(chain("Relu", "Tanh"), hangs_without_relu, timeout=0.5, strategy="quick")
    assert (op_types(result.model), result.details["unresolved_nodes"]) == (["Relu", "Tanh"], ["step_0"])


def test_a_function_that_hangs_is_left_at_max_time(hangs_without_relu):
    result = bisect_onnx.reduce(chain("Relu", "Tanh"), hangs_without_relu, max_time=2)
    assert (op_types(result.model), result.status) == (["Relu", "Tanh"], "stopped")


def test_a_timed_function_raises_as_any_other():
    with pytest.raises(ZeroDivisionError):
        bisect_onnx.check(chain(), lambda path: 1 / 0, timeout=60)
    assert bisect_onnx.check(chain(), lambda path: time.sleep(2), timeout=0.1).signature["kind"] == "timeout"


def test_a_memory_limit_for_a_function_is_refused():
    with pytest.raises(bisect_onnx.Error, match="give a command"):
        bisect_onnx.check(chain(), bool, memory_limit=1 << 30)
