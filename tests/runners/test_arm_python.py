"""Real Python packages in an emulated aarch64 machine: converters, and onnx-bisect itself. Each test takes minutes."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from generated import build
from guest_images import byte_compile
from guests import CRASHER, cross_compiled, guest
from models import ROOT, chain, save, shapes
from running import cli, operators

pytestmark = [pytest.mark.arm, pytest.mark.slow_arm, pytest.mark.converter]


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with guest(tmp_path_factory.mktemp("guest"), "arm64", "arm64", 2048, ("onnx-bisect", "torch")) as board:
        yield board


@pytest.mark.parametrize("preset", ["nnpack", "onnxruntime"])
def test_a_cnn_gives_the_same_results_there(board, preset):
    """With `--inputs` it takes one run, and so one import."""
    model = build(["convolution", "depthwise"])
    [shape] = shapes(model.graph.input)
    np.savez("inputs.npz", **{model.graph.input[0].name: np.random.default_rng(0).normal(size=shape).astype("f")})
    cli("check", save(model), "--oracle", preset, "--compare", "--inputs=inputs.npz", "--remote", "board")


def test_onnx_bisect_reduces_a_model_in_its_sandbox_there(board):
    shutil.copytree(ROOT / "bisect_onnx", "packages/bisect_onnx", ignore=shutil.ignore_patterns("__pycache__"))
    byte_compile(Path("packages").absolute())
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=tarfile.GNU_FORMAT) as archive:
        archive.add("packages")
        archive.add(save(chain("Relu", "Sigmoid")), "work/model.onnx")
        archive.add(cross_compiled("arm64", CRASHER, Path("crasher"), "-O2"), "work/crasher")
    board.shell("tar -xf -", data.getvalue())
    oracle = "echo changed >notes; ./crasher {model} Sigmoid=with_dots"
    arguments = f"model.onnx --oracle '{oracle}' --strategy quick --sandbox strict --timeout 300 --json"
    result = json.loads(board.shell(f"cd work && PYTHONPATH=~/packages python3 -m bisect_onnx {arguments}"))
    assert (operators(result), result["status"], result["architecture"]) == (["Sigmoid"], "minimal", "aarch64")
    assert (len(result["signature"]["site"]), all(result["sandbox"].values())) == (3, True)
    assert board.shell("ls work /tmp").split() == ["/tmp:", "work:", "crasher", "model.onnx", "model.repro"]
