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
    ],
    ids=["rounding", "NaN on both sides", "random"],
)
def test_a_correct_runtime_passes(model):
    assert not check(model, "onnxruntime", compare=True).fails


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
