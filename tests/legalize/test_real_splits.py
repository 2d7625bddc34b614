"""Splits for real converters, each judged by running the converter by hand on the device stages."""

from pathlib import Path

import pytest
from models import op_types
from real import MODELS, TORCH

import bisect_onnx
from benchmarks import cases, split_judge
from benchmarks.workarounds import SPLIT_CASES

pytestmark = pytest.mark.converter


@pytest.mark.parametrize(
    ("name", "sides"),
    [("nms-detector-on-rknn", ["device", "host"]), ("ncnn-topk", ["device", "host", "device"])],
)
def test_a_split_holds_by_hand_and_has_every_convolution_on_the_device(name, sides):
    case, folder = SPLIT_CASES[name], Path("out").absolute()
    extras = [TORCH] if name.endswith("rknn") else []
    result = bisect_onnx.workaround(
        cases.model_path(case, MODELS), case["oracle"], output=folder, with_requirements=extras, strategy="quick"
    )
    split = result.details["split"]
    assert (result.status, [stage["on"] for stage in split["stages"]], split["compared"]) == ("blocked", sides, True)
    assert "Conv" not in op_types(folder / split["stages"][1]["model"])
    assert split_judge.objection(case, MODELS, folder, split) is None

    # The judge can object: to a device stage that has the blocker, and to a chain that lacks a stage.
    on_device = [stage | {"on": "device"} for stage in split["stages"]]
    assert "the converter fails" in split_judge.objection(case, MODELS, folder, split | {"stages": on_device})
    assert "does not run" in split_judge.objection(case, MODELS, folder, split | {"stages": split["stages"][1:]})
