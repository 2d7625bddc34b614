"""What `precision` finds with onnxruntime's quantizer, and what it says of it."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from quantizing import OUTLIER, STATIC, kept, quantized, samples, save
from running import cli, cli_json, contents

import bisect_onnx
from benchmarks import lossy_models
from benchmarks.lossy_models import features, layers, stem
from benchmarks.rebuilt_reports import CHANNELS, SIDE, Graph


def reasons(result):
    return " ".join(f"{reason['finding']}. {reason['better']}" for reason in result.details["reasons"])


def around(fault):
    g = Graph()
    x = stem(g)
    g.enter("fault")
    return features(g, layers(g, fault(g, x), 2, "late"))


def far_from_zero(g, x):
    return g.Sub(g.Add(x, g.const([900])), g.const([900]))


def masked(g, x):
    return g.Softmax(g.Add(x, g.const(np.triu(np.full((SIDE, SIDE), -1e4), 1))), axis=-1)


def one_large_pixel(g, x):
    factors = np.where(np.arange(SIDE * SIDE).reshape(SIDE, SIDE) == 40, 400, 1)
    return g.Div(g.Mul(x, g.const(factors)), g.const(factors))


def large_weights_for_zeros(g, x):
    weight = np.c_[np.random.RandomState(1).uniform(-0.2, 0.2, (CHANNELS, CHANNELS)), np.full(CHANNELS, 150)]
    return g.Conv(g.Pad(x, g.ints(0, 0, 0, 0, 0, 1, 0, 0)), g.const(weight[..., None, None]), kernel_shape=[1, 1])


def test_boxes_and_scores_need_only_their_concat():
    result = quantized(lossy_models.boxes_and_scores())
    assert (result.status, kept(result), result.oracle_calls) == ("found", ["head_Concat15"], 3)
    assert result.error_before > 0.5 > 0.03 > result.error_after
    assert re.search("up to 640 with values of up to 1 .*separate outputs", reasons(result))


def test_culprits_that_help_only_together_are_found_together():
    result = quantized(lossy_models.outlier_and_boxes())
    assert kept(result) == [*OUTLIER, "head_Concat15"]
    assert all(node["error_without"] > 0.2 for node in result.keep)
    assert re.search(r"channel \(position 0 of axis 1\) that is (2[6-9]0|3[0-3]0) times", reasons(result))
    assert result.oracle_calls <= 12


@pytest.mark.parametrize(
    ("fault", "operators", "reason"),
    [
        (far_from_zero, ["Add"], "around 900"),
        (masked, ["Add", "Softmax"], "holds -10000, as a mask does"),
        (one_large_pixel, ["Mul"], "a few values that span"),
        (large_weights_for_zeros, ["Conv"], "(position 16 of axis 1)"),
    ],
)
def test_other_faults_are_found_and_explained(fault, operators, reason):
    result = quantized(around(fault))
    assert [(node["name"][:5], node["op_type"]) for node in result.keep] == [("fault", op) for op in operators]
    assert reason in reasons(result)
    assert result.oracle_calls <= 7


def test_float16_keeps_what_overflows_though_onnxruntime_would_hide_that():
    result = quantized(lossy_models.large_squares(), "float16", inputs=samples(1))
    assert kept(result) == ["norm_Mul3", "norm_ReduceMean4", "norm_Sqrt5"]
    assert "float16 ends at 65504" in reasons(result)


def test_a_gemm_is_excluded_under_the_name_that_dynamic_quantization_gives_it():
    g = Graph()
    x = g.Reshape(g.input(1, 3, SIDE, SIDE), g.ints(-1, SIDE))
    x = g.Mul(g.Gemm(x, g.weight(SIDE, SIDE), g.weight(SIDE)), g.const([900] + [1] * (SIDE - 1)))
    g.enter("back")
    x = g.Gemm(x, g.const(np.diag([1 / 900] + [1] * (SIDE - 1))), g.weight(SIDE))
    result = quantized(g.model(x, 3 * SIDE, SIDE), "dynamic")
    assert kept(result) == ["back_Gemm3"]
    assert "back_Gemm3_MatMul" in result.details["quantizer_names"]


def test_the_answer_has_modules_and_source_lines_and_its_names_stay_text():
    model, hostile = lossy_models.boxes_and_scores(), "/head/<script>'\"\x1b[2J é/Concat"
    model.graph.node[-1].name, model.graph.node[-1].doc_string = hostile, 'File "net.py", line 7'
    arguments = save(model)
    before, done = contents("given"), cli(*arguments, *STATIC)
    page = Path("model.precision/report.html").read_text()
    assert re.search(r"\(Concat\) in head\..* at net.py:7: without it, 0.6", done.stdout)
    assert ("\x1b" in done.stdout + done.stderr + page, "<script>" in page) == (False, False)
    assert [page.count(f'class="curve {when}"') for when in ("before", "after")] == [1, 1]
    assert (Path("model.precision/keep.txt").read_text(), contents("given")) == (f"{hostile}\n", before)
    scope = {}
    exec("\n".join(line[4:] for line in re.search(r"    keep = \[.*?\n    ]", done.stdout, re.S)[0].split("\n")), scope)
    assert scope["keep"] == [hostile]


def test_nodes_without_names_get_them_in_a_copy():
    model = lossy_models.outlier_channel()
    for node in model.graph.node:
        node.name = "conv" if node.op_type == "Conv" else ""
    result = cli_json(*save(model), *STATIC)
    assert kept(result) == ["conv#13", "#14", "conv#15"]
    assert [node.name for node in onnx.load("model.precision/model.onnx").graph.node[13:16]] == kept(result)
    assert "'model.precision/model.onnx'" in result["lines"]


def test_a_model_with_external_data_is_searched_too():
    arguments = save(model := lossy_models.outlier_channel())
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin")
    result = cli_json(*arguments, *STATIC)
    assert (kept(result), bool(result["reasons"])) == (OUTLIER, True)


def test_an_accurate_model_leaves_no_folder():
    done = cli(*save(around(lambda g, x: x)), *STATIC, exits=3)
    assert ("accurate as it is" in done.stderr, Path("model.precision").exists()) == (True, False)


def test_a_bound_that_takes_most_of_the_model_is_not_reached():
    result = quantized(around(lambda g, x: x), max_error=0.0005)
    assert (result.status, result.details["why"]) == ("unreachable", "most of the model")
    assert (result.error_after <= 0.0005, result.oracle_calls <= 20) == (True, True)


def test_a_metric_decides_what_counts():
    def of_boxes(expected, actual):
        return np.abs(expected[0] - actual[0])[:, :4].mean()

    assert kept(quantized(lossy_models.outlier_and_boxes(), metric=of_boxes, max_error=15)) == OUTLIER
    with pytest.raises(bisect_onnx.Error, match="accurate as it is"):
        quantized(lossy_models.boxes_and_scores(), metric=of_boxes, max_error=15)


def test_a_comparison_that_fails_only_under_quantization_names_this_command_and_no_layer():
    arguments = save(lossy_models.outlier_channel())[1:]
    summary = cli(*arguments, *STATIC, "--compare", "--strategy=quick").stdout
    assert "only under quantization" in summary
    assert not re.search("Conv|Tanh|Relu|Add", summary)
    assert kept(cli_json(*re.search("onnx-bisect (precision .*)", summary)[1].split())) == OUTLIER
