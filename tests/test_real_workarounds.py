"""Cures of real failures, each judged by running the converter by hand on the delivered model."""

from pathlib import Path

import pytest
from real import MODELS

import bisect_onnx
from benchmarks import cases, workarounds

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
    assert workarounds.works(model, Path("out/model.onnx").absolute(), case["oracle"], "")
    assert not workarounds.works(model, model, case["oracle"], "")
