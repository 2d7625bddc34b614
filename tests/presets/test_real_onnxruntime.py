import pytest
from real import assert_standalone, reduce_case
from running import cli, operators, run_repro, unzip

pytestmark = pytest.mark.converter


def test_a_fusion_that_raises():
    result = reduce_case("ort-matmul-bn")
    assert operators(result) == ["MatMul", "BatchNormalization"]
    assert (
        "First input does not have rank 2"
        in run_repro(unzip(), python=assert_standalone("ort-matmul-bn", result)).stderr
    )


def test_a_fusion_that_changes_the_values():
    assert operators(reduce_case("ort-pad-pool")) == ["Pad", "AveragePool"]
    cli("replay", "model.repro", exits=1)
    cli("replay", "model.repro", "--oracle", "onnxruntime", exits=0)


@pytest.mark.parametrize("name", ["ort-batchnorm", "onnx-onehot"])
def test_crashes(name):
    assert reduce_case(name)["signature"]["kind"] == "signal"
