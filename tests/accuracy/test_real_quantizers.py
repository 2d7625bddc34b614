"""The lines that `precision` gives are run by hand, and their result is measured on samples that it never saw."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from quantizing import OUTLIER, kept, samples, save
from real import TORCH
from running import cli, cli_json

import bisect_onnx
from benchmarks import lossy_models, precision
from benchmarks.rebuilt_reports import CHANNELS, Graph, conv

pytestmark = pytest.mark.converter
RKNN = "--oracle", precision.RKNN, "--with", TORCH


def with_rknn(model, **options):
    return bisect_onnx.precision(model, precision.RKNN, with_requirements=[TORCH], **{"inputs": samples(), **options})


@pytest.mark.parametrize(
    ("name", "nodes", "budget"),
    [
        ("boxes_and_scores-static", ["head_Concat15"], 3),
        ("boxes_and_scores-rknn", ["head_Concat15"], 3),
        ("outlier_channel-static", OUTLIER, 9),
        ("outlier_channel-rknn", OUTLIER, 6),
        ("large_squares-float16", ["norm_Mul3", "norm_ReduceMean4", "norm_Sqrt5"], 6),
    ],
)
def test_the_lines_hold_by_hand(name, nodes, budget):
    options, output = SimpleNamespace(models=Path.cwd(), extras=[TORCH], max_time=None), Path("out").absolute()
    result = precision.search(*precision.CASES[name], output, options)
    assert (result.status, kept(result), result.oracle_calls <= budget) == ("found", nodes, True)
    assert (output / "report.html").read_text().count('class="curve') == 2
    before, after = (
        precision.by_hand(*precision.CASES[name], output / "precision.json", when, options)
        for when in ("before", "after")
    )
    assert before["error"] > 0.15 > 0.05 > after["error"]


def test_rknn_gets_no_tensor_whose_name_only_starts_like_a_kept_one_and_no_changed_digit():
    g = Graph()
    x = lossy_models.stem(g)
    g.enter("wide")
    model = lossy_models.features(g, g.Log(g.Add(g.Exp(g.Mul(x, g.const([2]))), g.const([1e-4]))))
    names = {node.output[0]: "1" * number for number, node in enumerate(reversed(model.graph.node), 1)}
    for node in model.graph.node:
        node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    model.graph.output[0].name = "1"
    result = with_rknn(model)
    assert [node["op_type"] for node in result.keep] == ["Exp", "Add", "Log"]
    assert {name.partition("_")[0] for name in result.details["quantizer_names"]} == {"1", "11", "111"}


def test_rknn_is_not_asked_to_keep_what_it_has_folded_into_a_constant():
    g = Graph()
    x = lossy_models.stem(g)
    g.enter("far")
    offsets = g.Sqrt(g.const(np.random.RandomState(0).uniform(800, 810, (1, CHANNELS, 12, 12)) ** 2))
    result = with_rknn(lossy_models.features(g, g.Sub(g.Abs(g.Add(x, offsets)), offsets)), max_error=0)
    assert result.details["why"] == "float misses"
    assert result.error_after < 0.05 < result.error_before


def test_rknn_calibrates_with_the_users_list_and_normalization_and_ends_where_they_say():
    Path("dataset.txt").write_text("".join(f"{number}.npy\n" for number in range(9)))
    for number, sample in enumerate(samples(9)):
        np.save(f"{number}.npy", sample["input0"] * 60 + 128)
    options = {
        "dataset": "dataset.txt",
        "mean_values": [[128] * 3],
        "std_values": [[60] * 3],
        "outputs": ["late0_Add5_out0"],
    }
    result = with_rknn(lossy_models.outlier_and_boxes(), inputs=None, oracle_options=options)
    assert (kept(result), result.details["held_out"]) == (OUTLIER, [0, 3, 6])


def beyond_float16():
    g = Graph()
    x = g.Mul(conv(g, lossy_models.stem(g), CHANNELS, CHANNELS, 1, 0), g.const(np.full((CHANNELS, 1, 1), 4)))
    return lossy_models.features(g, g.Log(g.Exp(g.Add(g.Abs(x), g.const([8])))))


def test_what_overflows_in_rknns_float16_is_not_reached_and_is_named():
    result = with_rknn(beyond_float16())
    assert (result.status, result.details["why"]) == ("unreachable", "float misses")
    assert "float16 ends at 65504" in result.details["reasons"][0]["finding"]


def test_a_comparison_on_rknn_names_this_command_only_if_float_agrees():
    arguments = *save(lossy_models.outlier_channel())[1:], *RKNN, "-O", "quantize=true", "--compare", "--max-time=1"
    assert "onnx-bisect precision model.onnx" in cli(*arguments).stdout
    onnx.save(beyond_float16(), "model.onnx")
    assert cli_json(*arguments, "-o", "other")["advice"] != "precision"
