"""Default exports of the real PyTorch, on the real converters."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from real import MODELS, TORCH
from running import cli, cli_json, operators

from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS

pytestmark = pytest.mark.converter
RKNN = ("--oracle", "rknn-build@2.5.0", "--with", TORCH, "--strategy", "quick")
EXPORT = """import torch
class Up(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.interpolate(x, scale_factor=2, mode="bicubic")
def export(name, *more, **options):
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), *more, torch.nn.Conv2d(16, 4, 3)).eval()
    torch.onnx.export(net, (torch.randn(1, 3, 16, 16),), name, **options)
export("bicubic.onnx", Up(), opset_version=18)
export("plain.onnx")
"""


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder, extra = tmp_path_factory.mktemp("exports"), MODELS / "onnxscript"
    python = environments.obtain(PRESETS["nnpack"], TORCH.partition("==")[2], (), print).python
    if not extra.exists():
        install = [sys.executable, "-m", "pip", "install", "-qq", "--no-deps", "--target", extra]
        subprocess.run([*install, "onnxscript", "onnx-ir"], check=True)
    (folder / "net.py").write_text(EXPORT)
    subprocess.run([python, "net.py"], cwd=folder, env={**os.environ, "PYTHONPATH": str(extra)}, check=True)
    return folder


def test_a_bicubic_interpolate_is_traced_to_its_line(exports):
    result = cli_json(exports / "bicubic.onnx", *RKNN)
    assert (operators(result), result["advice"], result["instances"]) == (["Resize"], "report", 1)
    assert (result["nodes"][0]["source"], result["nodes"][0]["module"]) == (f"{exports}/net.py:4", "2")
    assert result["bundle_fails_alike"] and "net.py" not in Path("bicubic.repro/report.md").read_text()


def test_opset_20_is_a_failure_of_the_whole_model(exports):
    summary = cli(exports / "plain.onnx", *RKNN).stdout
    assert "opset 19 or lower" in summary and "file this" not in summary and "Nodes left" not in summary


def test_a_default_export_with_its_data_converts_correctly_for_ncnn(exports):
    assert (exports / "plain.onnx.data").stat().st_size
    cli("check", exports / "plain.onnx", "--oracle", "ncnn@1.0.20261020", "--with", "pnnx==20261020", "--compare")
