"""The benchmarks' judge rejects what only looks like a cure."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from models import parse
from onnx import helper, numpy_helper

from benchmarks import cases, cure_judge
from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS

MODELS = Path("models")
CASE = {"model": "m.onnx", "oracle": "onnxruntime@1.32.0", "ends": ""}


@pytest.mark.parametrize(
    ("node", "objection"), [("Neg", "results differ in onnxruntime"), ("Unheard", "does not run in onnxruntime")]
)
def test_another_model_is_no_cure(node, objection):
    MODELS.mkdir()
    onnx.save(model := parse("g (float[4] x) => (float[4] y) { y = Abs(x) }"), MODELS / "m.onnx")
    model.graph.node[0].op_type = node
    onnx.save(model, "changed.onnx")
    assert objection in cure_judge.objection(CASE, MODELS, Path("changed.onnx"))


def test_a_crash_by_hand_is_a_failure_of_the_converter():
    (python := Path("python").absolute()).write_text("#!/bin/sh\nkill -SEGV $$\n")
    python.chmod(0o755)
    assert cure_judge.by_hand("mnn", python, Path("m.onnx").absolute(), {}) == (None, "")


@pytest.mark.converter
@pytest.mark.parametrize(
    ("comparison", "objection"),
    [("GreaterOrEqual", None), ("Equal", "the converted guard lets NaN through, or changes other values")],
)
def test_a_guard_that_mnn_folds_away_is_no_cure(comparison, objection):
    environments.obtain(PRESETS["mnn"], "3.6.1", (), print)
    case = cases.DEVICE_CASES["mnn-isnan"]
    model = onnx.load(cases.model_path(case, MODELS))
    model.graph.initializer.append(numpy_helper.from_array(np.float32([-np.inf]), "lowest"))
    place, test = next((place, node) for place, node in enumerate(model.graph.node) if node.op_type == "IsNaN")
    operands = [test.input[0], test.input[0] if comparison == "Equal" else "lowest"]
    test.op_type, test.input[0] = "Not", "is_number"
    model.graph.node.insert(place, helper.make_node(comparison, operands, ["is_number"]))
    onnx.save(model, "changed.onnx")
    assert cure_judge.objection(case, MODELS, Path("changed.onnx")) == objection
