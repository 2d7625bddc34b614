"""Real failures of converters for devices: no innocent node stays, and the report opens with the cause."""

import re
from pathlib import Path

import pytest
from real import CASES, reduce_case

from benchmarks.causes import opening

pytestmark = pytest.mark.converter


@pytest.mark.parametrize("name", ["trt-large-topk", "openvino-deform-conv", "iree-qlinear-add"])
def test_the_report_opens_with_the_cause(name):
    assert reduce_case(name)["explains_original"]
    assert re.search(CASES[name]["cause"], opening(Path("model.repro")))
