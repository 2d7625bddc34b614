"""Cures of real failures, each judged by running the converter by hand on the delivered model."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from models import ROOT, op_types, parse, save
from real import MODELS, TORCH
from running import cli
from whole_changes import normal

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


MASKED = """g (float[1,4,8] x, float[1,1,8] keep) => (float[1,4,8] y)
    <float zero = {0}, float lowest = {-3.4e38}, float one = {1}> { %s }"""
SAMPLE = {"x": normal(1, 4, 8), "keep": np.float32([[[1, 0, 1, 1, 0, 0, 1, 0]]])}


def test_a_mask_and_operators_that_ncnn_lacks_are_cured_together():
    model = parse(MASKED % "b = Greater(keep, zero) w = Where(b, x, lowest) s = Softmax(w) y = Softsign(s)")
    result = bisect_onnx.workaround(model, "ncnn@1.0.20261020", output="out")
    assert result.status == "cured" and {"Greater", "Where"}.isdisjoint(op_types(result.model))
    python = environments.find(PRESETS["ncnn"], "1.0.20261020", ()).python
    actual, log = cure_judge.by_hand("ncnn", python, Path("out/model.onnx").absolute(), SAMPLE)
    assert actual and cure_judge.agree(cure_judge.reference(model.SerializeToString(), SAMPLE), actual, 1e-4), log


def test_a_mask_beyond_half_precision_does_not_make_add_seem_to_fail():
    model = parse(MASKED % "g = Sub(one, keep) m = Mul(g, lowest) a = Add(x, m) s = Softmax(a) y = Sinh(s)")
    np.savez("in.npz", **SAMPLE)
    oracle = "--oracle", "rknn-build@2.5.0", "--with", TORCH, "-O", "cpu_fallback=fail"
    tried = cli("workaround", save(model), *oracle, "--inputs", "in.npz", "--verbose", exits=1).stderr
    assert re.search(r"Trying alone: .*\bAdd\b", tried) and not re.search(r"^Add .* fails", tried, re.MULTILINE)
