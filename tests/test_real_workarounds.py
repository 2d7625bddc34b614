"""Cures of real failures, each judged by running the converter by hand on the delivered model."""

from pathlib import Path

import pytest
from real import MODELS

import bisect_onnx
from benchmarks import cases, cure_judge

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
    assert "accuracy was not judged" in result.caveats[-1]
    assert cure_judge.works(case, MODELS, Path("out/model.onnx").absolute())
