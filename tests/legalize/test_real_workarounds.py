"""Cures of real failures, each judged by running the converter by hand on the delivered model."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from models import ROOT, parse
from real import MODELS
from running import cli

import bisect_onnx
from benchmarks import cases, cure_judge
from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS

pytestmark = pytest.mark.converter


@pytest.mark.parametrize(
    ("name", "rewrites"),
    [
        ("ort-matmul-bn", ["batch-norm-as-affine"]),
        # pnnx takes the model after the first change. Only ncnn's results show that it needs the second.
        ("pnnx-squeezenet", ["ir-version", "write-defaults"]),
    ],
)
def test_a_cure_holds_by_hand(name, rewrites):
    case = cases.CASES[name]
    model = cases.model_path(case, MODELS)
    result = bisect_onnx.workaround(model, case["oracle"], output="out")
    assert (result.status, [change["rewrite"] for change in result.changes]) == ("cured", rewrites)
    assert cure_judge.works(case, MODELS, Path("out/model.onnx").absolute())
    assert not cure_judge.works(case, MODELS, model)


def test_the_rounding_of_a_quantizer_is_no_blocker():
    case = cases.MORE_CASES["ort-quantize-constant-weights"]
    result = bisect_onnx.workaround(cases.model_path(case, MODELS), case["oracle"], output="out")
    assert (result.status, len(result.changes)) == ("cured", 1)
    assert "accuracy was not judged" in result.caveats[-1] and not result.details["compared"]
    assert cure_judge.works(case, MODELS, Path("out/model.onnx").absolute())


def test_a_quantized_result_is_said_to_agree_only_if_it_was_compared():
    model = cases.model_path(case := cases.MORE_CASES["ort-quantize-constant-weights"], MODELS)
    said = cli("workaround", model, "--oracle", case["oracle"]).stdout
    assert ("loads and runs" in said, "loads and agrees" in said) == (True, False)


def test_a_guard_against_nan_still_guards_in_mnn():
    """MNN folds Not(Equal(x, x)) away."""
    model = parse("g (float[1,8] x) => (float[1,8] y) <float z = {0}> { r = Neg(x) n = IsNaN(r) y = Where(n, z, r) }")
    result = bisect_onnx.workaround(model, "mnn@3.6.1", output="out")
    assert (result.status, result.caveats) == ("cured", [])
    np.save("out/x0.npy", np.float32([[1, np.nan, -2, np.inf, -np.inf, 0, np.nan, 3]]))
    python = environments.find(PRESETS["mnn"], "3.6.1", ()).python
    subprocess.run([python, ROOT / "tests/support/by_hand.py", "mnn", Path("out/model.onnx").absolute()], check=True)
    assert np.load("out/y0.npy").tolist() == [[-1, 0, 2, -np.inf, np.inf, 0, 0, -3]]
