import pytest
from generated import build
from models import op_types, save
from real import TORCH, assert_standalone, reduce_case
from running import cli, operators, run_repro, unzip

pytestmark = pytest.mark.converter
RKNN = ("--oracle", "rknn-build@2.5.0", "--with", TORCH)


def test_672_nodes_end_at_the_cubic_resize():
    result = reduce_case("rknn-resize")
    assert (result["original"]["nodes"], operators(result)) == (672, ["Resize"])
    assert result["signature"]["site"][0].startswith("librknnc.so+0x")
    assert result["oracle_calls"] <= 40
    linear = {"subject": "mode=cubic on Resize (n0)", "change": "mode=linear", "verdict": "pass"}
    assert linear in result["what_matters"]
    python = assert_standalone("rknn-resize", result)
    assert op_types("model.repro/passing.onnx") == ["Resize"]
    assert run_repro(unzip(), "passing.onnx", python=python).returncode == 0
    cli("replay", "model.repro/repro.zip", exits=1)


def test_the_gram_matrix_fails_in_one_release_and_not_the_next():
    assert operators(reduce_case("rknn-gram", "--strategy", "quick")) == ["Transpose", "MatMul"]
    cli("replay", "model.repro", *RKNN, exits=0)


def test_options_quantization_and_dynamic_shapes():
    options = ["target_platform=rk3566", "quantize=true", "mean_values=[[1,2,3]]", "std_values=[[2,2,2]]"]
    model = save(build(["convolution", "activation"], dynamic=True))
    cli("check", model, *RKNN, *(f"-O{option}" for option in options))
    assert "fails like this on any model" in cli(model, *RKNN, "-O", "target_platform=rk0000", exits=4).stderr
