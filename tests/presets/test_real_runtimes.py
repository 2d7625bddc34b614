"""Real failures of OpenCV, MNN, OpenVINO, onnxruntime's quantizer and onnxsim, with no script and no --expect."""

import sys
from pathlib import Path

import healthy
import numpy as np
import pytest
from models import parse, save
from real import CASES, MODELS, assert_no_telemetry, assert_reduces_with_preset, checker, reduce_case
from running import operators, unzip

from benchmarks import cases

pytestmark = pytest.mark.converter
QUICK = ("--strategy", "quick")


def test_opencv_crashes_on_a_gelu():
    result = assert_reduces_with_preset("opencv-gelu", None, *QUICK)
    assert (result["signature"]["ending"], set(operators(result))) == ("SIGSEGV", {"Add", "Mul", "Tanh"})


def test_mnn_gets_a_softmax_wrong():
    assert_reduces_with_preset("mnn-softmax", ["Softmax"], *QUICK)


def test_openvino_overflows():
    result = assert_reduces_with_preset("openvino-logsumexp", ["ReduceLogSumExp"], *QUICK)
    assert "NaN or infinity" in result["signature"]["message"]


def test_the_quantizer_wants_an_initializer():
    assert_reduces_with_preset("ort-quantize-constant-weights", ["Conv"], *QUICK)


def test_onnxsim_folds_a_pad_into_a_pool():
    assert operators(reduce_case("onnxsim-pad-maxpool", *QUICK)) == ["Pad", "MaxPool"]
    tools = cases.environment(CASES["onnxsim-pad-maxpool"], MODELS)  # the bundle hides this private path
    done = assert_no_telemetry(["bash", unzip() / "repro.sh"], PYTHON=sys.executable, HIDDEN_1=str(tools))
    assert "MISMATCH" in done.stdout


@pytest.mark.parametrize(
    ("oracle", "options"),
    [
        ("opencv@5.1.0.95", {"engine": "opencv"}),
        ("mnn@3.6.1", {"fp16": "true", "optimizeLevel": "2"}),
        ("openvino@2026.1.0", {"ir": "false", "static": "true", "device": "CPU"}),
        ("openvino@2026.1.0", {"compress_to_fp16": "true", "precision": "f16"}),
        ("tvm@0.27.0.post1", {"target": '{"kind": "llvm", "opt-level": 1}'}),
        ("iree@3.14.0", {"flags": "--iree-opt-level=O2 --iree-llvmcpu-target-cpu=host", "opset": "19"}),
    ],
)
def test_a_dynamic_network_gives_its_results_with_options(oracle, options):
    with checker(oracle, compare=True, usual=options) as check:
        failure, run = check(save(healthy.network("n,3,6,10")))
    assert (failure, run.code, run.warm) == (None, 0, True)


@pytest.mark.parametrize(
    ("oracle", "coarse", "fine"),
    [
        ("mnn@3.6.1", {"weightQuantBits": "2"}, {"weightQuantBits": "8"}),
        (
            "onnxruntime-quantize@1.32.0",
            {"mode": "static", "weight_type": "QInt4"},
            {
                "preprocess": "true",
                "per_channel": "true",
                "reduce_range": "true",
                "quant_format": "QOperator",
                "activation_type": "QUInt8",
            },
        ),
    ],
)
def test_the_bits_of_a_quantization_show_in_the_results(oracle, coarse, fine):
    model = healthy.network(opset=21, ir=10)
    np.savez("samples.npz", **healthy.made_up(model))
    with checker(oracle, compare=True) as check:
        found = [check(save(model), options=o, inputs=Path("samples.npz"), atol=0.03)[0] for o in (coarse, fine)]
    assert (found[0].signature.kind, found[1]) == ("mismatch", None)


@pytest.mark.parametrize(
    ("oracle", "options", "agrees"),
    [
        ("onnxruntime-quantize@1.32.0", {}, True),
        ("onnxruntime-quantize@1.32.0", {"mode": "static"}, True),
        ("mnn@3.6.1", {"weightQuantBits": "8"}, True),
        ("mnn@3.6.1", {"weightQuantBits": "2"}, False),
    ],
)
def test_compare_allows_for_eight_bits_by_itself(oracle, options, agrees):
    with checker(oracle, compare=True, usual=options) as check:
        assert (check(save(healthy.network()))[0] is None) == agrees


@pytest.mark.parametrize(("side", "verdict"), [(1, None), (640, "mismatch")])
def test_scores_that_share_an_int8_scale_with_boxes_are_wrong(side, verdict):
    model = parse(f"""g (float[1,8,8,8] x) => (float[1,10,8,8] y) <float side = {{{side}}}> {{
        a = Conv(x, A) b = Sigmoid(a) boxes = Mul(b, side) c = Conv(x, B) scores = Sigmoid(c)
        y = Concat <axis = 1> (boxes, scores) }}""")
    with checker("onnxruntime-quantize@1.32.0", compare=True, usual={"mode": "static"}) as check:
        failure, _ = check(save(healthy.with_weights(model, A=(4, 8, 1, 1), B=(6, 8, 1, 1))))
    assert (failure and failure.signature.kind) == verdict


def test_mnn_is_not_wrong_for_its_form_of_gelu():
    model = parse("g (float[1,16,64] x) => (float[1,16,64] y) { a = MatMul(x, A) b = Gelu(a) y = MatMul(b, B) }", 20, 9)
    with checker("mnn@3.6.1", compare=True) as check:
        path = save(healthy.with_weights(model, A=(64, 64), B=(64, 64)))
        assert check(path)[0] is None
        assert check(path, atol=1e-5)[0].signature.kind == "mismatch"
