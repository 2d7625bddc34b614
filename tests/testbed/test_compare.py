"""Wrong values as the failure."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from generated import build
from models import chain, op_types, parse, save
from running import cli, cli_json, operators, run_repro, unzip

from bisect_onnx import check
from bisect_onnx.model.running.allowance import allowance

RUNTIME = """
import sys, numpy as np, onnxruntime
model, inputs, outputs = sys.argv[1:]
data = open(model, "rb").read()
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
session = onnxruntime.InferenceSession({model}, options)
feeds = {{v.name: np.load(f"{{inputs}}/input_{{i}}.npy") for i, v in enumerate(session.get_inputs())}}
for i, y in enumerate(session.run(None, feeds)):
    np.save(f"{{outputs}}/output_{{i}}.npy", {result})
"""


def runtime(model="data", result="y"):
    Path("runtime.py").write_text(RUNTIME.format(model=model, result=result))
    return f"{shlex.quote(sys.executable)} runtime.py {{model}} {{inputs}} {{outputs}}"


def test_a_miscompiled_operator_is_found_with_samples_that_show_it():
    """Abs and Neg differ only on positive values, so ones of the wrong sign, and zeros, would hide it."""
    oracle = runtime(model="""data.replace(b'"\\x03Neg', b'"\\x03Abs')""")
    result = cli_json(save(chain("Tanh", "Neg", "Sin", "Softsign")), "--oracle", oracle, "--compare")
    assert (operators(result), result["signature"]["kind"]) == (["Neg"], "mismatch")
    assert np.load("model.repro/inputs/input_0.npy").max() > 0.1
    done = run_repro(unzip())
    assert (done.returncode, "MISMATCH" in done.stdout) == (1, True)
    cli("replay", "model.repro", "--yes", exits=1)
    cli("replay", "model.repro", "--oracle", "onnxruntime", exits=0)


@pytest.mark.parametrize(
    ("result", "difference"),
    [("y * np.nan", "NaN or infinity"), ("y.ravel()", "shapes"), ("y * 1.01", "values"), ("y * 1.00001", None)],
)
def test_what_counts_as_a_difference(result, difference):
    signature = check(chain("Neg"), runtime(result=result), compare=True).signature
    assert (signature and signature["message"]) == (difference and f"the outputs differ in {difference}")


def test_a_wrong_shape_is_not_taken_for_wrong_values():
    oracle = runtime(result="""y if b"Neg" not in data else y + 1 if b"Sin" in data else y.ravel()""")
    done = cli(save(chain("Neg", "Sin")), "--oracle", oracle, "--compare", "--strategy", "quick")
    assert op_types("model.repro/minimal.onnx") == ["Neg", "Sin"]
    assert "--match signal would take it" in done.stdout


def test_tolerances_can_be_set():
    assert not check(chain("Neg"), runtime(result="y * 1.01"), compare=True, rtol=0.1).fails
    assert check(chain("Neg"), runtime(result="y * 1.0001"), compare=True, rtol=1e-6, atol=0).fails


@pytest.mark.parametrize(
    "model",
    [
        build(["convolution", "attention", "quantized", "recurrent", "gate"]),
        parse("g (float[64] x) => (float[64] y) { y = Log(x) }"),
        parse("g (float[64] x) => (float[64] y) { y = RandomNormalLike(x) }"),
        parse("g (float[200000] x) => (float[200000] y) { y = RandomNormalLike(x) }"),
        parse("""g (float[9000] x) => (bool[9000] y) <float rare = {0.01}> {
            drawn = RandomUniformLike(x) y = Less(drawn, rare) }"""),
    ],
    ids=["rounding", "NaN on both sides", "random", "many random values", "rare random events"],
)
def test_a_correct_runtime_passes(model):
    assert not check(model, "onnxruntime", compare=True).fails


def test_an_error_far_beyond_a_models_own_noise_is_found():
    model = parse("g (float[64] x) => (float[64] y) { noise = RandomNormalLike <scale = 0.001> (x) y = Add(x, noise) }")
    assert not check(model, runtime(result="y"), compare=True).fails
    assert check(model, runtime(result="y + 1"), compare=True).fails


def test_the_difference_stays_clear_of_the_tolerance():
    """Each Neg adds to the error. With one left it would still be over the tolerance, but only just."""
    oracle = runtime(result="""y * (1 + 0.0012 * data.count(b'"\\x03Neg') ** 3)""")
    cli(save(chain(*["Neg"] * 4)), "--oracle", oracle, "--compare", "--strategy", "quick")
    assert op_types("model.repro/minimal.onnx") == ["Neg"] * 3


def test_a_users_tolerance_is_exact_and_rounding_does_not_stand_in_for_wrong_values():
    def message(result):
        return check(chain("Neg"), runtime(result=result), compare=True, rtol=0, atol=0).signature["message"]

    assert message("y * 1.0000002") == "the outputs differ in their last bits"
    assert message("y * 1.0001") == "the outputs differ in values"


@pytest.mark.parametrize(
    ("shape", "small"),
    [
        ((1, 10, 64), np.s_[:, 4:]),
        ((1, 100, 6), np.s_[..., 4:]),
        ((1, 640), np.s_[:, 256:]),
        ((600,), np.s_[5::6]),
    ],
    ids=["channels", "columns", "a flat tail", "flat records"],
)
def test_each_part_of_an_output_has_its_own_scale(shape, small):
    values = np.random.default_rng(0).uniform(0, 640, shape).astype(np.float32)
    values[small] /= 640
    allowed = allowance(values, [], 2.0**-7)
    assert allowed[small].max() <= 1 / 16 and np.sort(allowed, None)[allowed[small].size] > 15


def test_a_mask_does_not_widen_the_tolerance_of_its_neighbours():
    scores = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
    is_masked = np.random.default_rng(1).random(scores.shape) < 0.5
    assert allowance(np.where(is_masked, np.float32(-1e9), scores), [])[~is_masked].max() < 1e-5


def test_small_scores_beside_large_boxes_are_judged_in_half_precision():
    model = parse("""g (float16[1,4,32] x) => (float16[1,8,32] y) <float16 side = {24832}> {
        scores = Sigmoid(x) boxes = Mul(scores, side) y = Concat <axis = 1> (boxes, scores) }""")  # the bits of 640
    assert not check(model, runtime(result="y * 1.002"), compare=True).fails
    assert check(model, runtime(result="np.where(y < 1, 0, y)"), compare=True).fails


def test_rounding_inside_a_model_is_measured():
    """The inputs' last bits do not show it, since the large term comes from a constant."""
    text = "g (float[64] x) => (float[64] y) <float big = {{{}}}> {{ a = Add(x, big) y = Sub(a, big) }}"
    oracle = runtime(result="y + 4e-4")
    assert [check(parse(text.format(big)), oracle, compare=True).fails for big in (1, 1000)] == [True, False]


@pytest.mark.parametrize(("weight", "fails"), [(1, True), (0.1, False)])
def test_whole_numbers_do_not_round(weight, fails):
    """Sums of tenths do, and the last Floor makes a whole step of that."""
    model = parse(f"""g (float[8,8] x) => (float[8,8] y) <float w = {{{weight}}}, float ten = {{10}}> {{
        a = Floor(x) b = Mul(a, w) c = MatMul(b, a) d = Mul(c, ten) y = Floor(d) }}""")
    np.save("x.npy", np.random.default_rng(0).uniform(0, 3, (8, 8)).astype(np.float32))
    assert check(model, runtime(result="y - 1"), compare=True, inputs="x.npy").fails == fails


@pytest.mark.parametrize(("result", "fails"), [("y", False), ("y + 0.01", True)])
def test_the_other_form_of_gelu_is_rounding(result, fails):
    model = parse('g (float[64] x) => (float[64] y) { y = Gelu <approximate = "none"> (x) }', 20, 9)
    np.save("x.npy", np.linspace(-4, 4, 64, dtype=np.float32))
    oracle = runtime(model="""data.replace(b"none", b"tanh")""", result=result)
    assert check(model, oracle, compare=True, inputs="x.npy").fails == fails
