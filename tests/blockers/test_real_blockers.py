"""`--all` on the real pnnx and ncnn."""

import json
from pathlib import Path

import pytest
from models import parse, save
from real import MODELS
from running import cli_json

from benchmarks import cases

pytestmark = pytest.mark.converter
NCNN = ("--oracle", "ncnn@1.0.20261020", "--with", "pnnx==20261020", "--all", "--strategy", "quick")


def operators(summary):
    return [[node["op_type"] for place in failure["places"] for node in place] for failure in summary["failures"]]


def test_magika_has_two_blockers_behind_its_crash():
    """Cutting its Equal out leaves a bool input, on which pnnx crashes too. That is not the model's failure."""
    summary = cli_json(cases.model_path(cases.CASES["pnnx-magika"], MODELS), *NCNN)
    assert operators(summary) == [["Max"], ["Equal"], ["Cast"]]
    [[crashing]] = summary["failures"][0]["places"]  # by hand, pnnx takes the two Max nodes of the LayerNorms
    assert crashing["original_name"] == "jax2tf_get_logits_/pjit_get_logits_/Maximum"
    assert [failure["advice"] for failure in summary["failures"]] == ["report", "unsupported", "unsupported"]
    assert summary["complete"]


def test_the_options_for_the_original_are_fitted_to_the_rest():
    text = """g (float[1,3,n] x) => (float[1,3,n] y) {
        a = Relu(x) b = Hardmax(a) c = Sigmoid(b) d = Softsign(c) y = Tanh(d)
    }"""
    summary = cli_json(save(parse(text)), *NCNN, "-O", "inputshape=[1,3,8]")
    assert (operators(summary), summary["complete"]) == ([["Hardmax"], ["Softsign"]], True)
    for failure in summary["failures"]:
        assert json.loads(Path("model.repro", failure["repro"], "result.json").read_bytes())["bundle_fails_alike"]
