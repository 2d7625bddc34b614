import platform
from pathlib import Path

import pytest
from generated import build
from models import op_types, parse, save
from real import MODELS, TORCH
from running import cli, cli_json

from benchmarks import cases

pytestmark = pytest.mark.converter
NNPACK = ("--oracle", f"nnpack@{TORCH.partition('==')[2]}", "--compare")
PLANT = """
import contextlib, os
with contextlib.suppress(ImportError):
    import torch
    real = torch._nnpack_spatial_convolution
    torch._nnpack_spatial_convolution = lambda *given: os.abort() if given[-1] == [2, 2] else real(*given)
"""


def test_it_agrees_with_onnxruntime_on_cnns():
    save(build(["convolution", "depthwise", "pyramid", "choice"]), "zoo/blocks.onnx")
    cases.model_path(cases.CASES["ort-batchnorm"], MODELS)
    for n, attributes in enumerate(
        ['auto_pad = "SAME_LOWER", strides = [2, 2]', "dilations = [2, 2], pads = [0,1,2,3]"]
    ):
        weight = "<float[2,1,2,2] w = {1,-2,3,4,5,6,-7,8}>"
        save(
            parse(
                f"g (float[1,2,7,7] x) => (float[1,2,?,?] y) {weight} {{ y = Conv <group = 2, {attributes}> (x, w) }}"
            ),
            f"zoo/{n}.onnx",
        )
    summary = cli_json("nightly", "zoo", MODELS / "ort_batchnorm_rank1/control.onnx", *NNPACK)
    assert [model["result"] for model in summary["models"]] == ["pass"] * 4


def test_a_crash_inside_the_convolution_names_the_architecture(monkeypatch):
    """No NNPACK crash is known for this architecture, so one is put in front of the real function."""
    Path("sitecustomize.py").write_text(PLANT)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    done = cli(save(build(["activation", "depthwise", "convolution"])), *NNPACK[:2], "--strategy=quick")
    assert op_types("model.repro/minimal.onnx") == ["Conv"]
    assert f"This holds for {platform.machine()}" in done.stdout
    assert platform.machine() in Path("model.repro/report.md").read_text()
