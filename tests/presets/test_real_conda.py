"""Every driver, with its real converter, in a conda environment that has Python 3.8."""

import subprocess
from pathlib import Path

import pytest
from generated import build
from models import FIXTURES, op_types, parse, save
from real import MODELS
from running import cli, cli_json, operators, program

pytestmark = pytest.mark.converter
CONDA = ("python=3.8", "pip", "pytorch=2.4.0=cpu*")
BARE = ("rknn-toolkit2==2.5.0", "ncnn==1.0.20260114", "pnnx==20261020")
THEIR_NEEDS = (
    *("protobuf<=4.25.4", "psutil", "ruamel.yaml", "scipy", "tqdm", "opencv-python-headless", "fast-histogram"),
    *("numpy<=1.26.4", "onnx<=1.18.0", "onnxruntime"),
)


@pytest.fixture
def activated(monkeypatch):
    prefix = MODELS / "conda-3.8"
    if not (prefix / "ready").exists():
        create = [program("micromamba"), "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge"]
        subprocess.run([*create, *CONDA], check=True)
        for packages in (THEIR_NEEDS, ("--no-deps", *BARE)):
            subprocess.run([prefix / "bin/python", "-m", "pip", "install", "--quiet", *packages], check=True)
        (prefix / "ready").touch()
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setenv("CONDA_PREFIX", str(prefix))
    monkeypatch.setenv("PATH", str(prefix / "bin"), prepend=":")


@pytest.mark.usefixtures("activated", "nothing_installed")
def test_rknn_is_found_and_runs_warm():
    model = parse("""g (float[1,3,8,8] x) => (float[1,3,16,16] z) <float[4] s = {1,1,2,2}> {
        a = Sigmoid(x) b = Resize <mode = "cubic"> (a, "", s) z = Relu(b) }""")
    done = cli(save(model), "--oracle", "rknn-build", "--strategy=quick")
    assert op_types("model.repro/minimal.onnx") == ["Resize"]
    assert "Starting again" not in done.stderr
    assert '"warm": false' not in Path("model.repro/.state/observations.jsonl").read_text()
    assert '"bundle_fails_alike": true' in Path("model.repro/result.json").read_text()  # the one cold run
    assert "3.8." in Path("model.repro/report.md").read_text()


@pytest.mark.usefixtures("activated", "nothing_installed")
def test_the_other_drivers():
    model = save(build(["convolution", "residual"]))
    for preset in ("onnxruntime", "ncnn", "nnpack"):
        cli("check", model, "--oracle", preset, "--oracle-python", MODELS / "conda-3.8", "--compare")
    assert operators(cli_json(FIXTURES / "pnnx_segfault.onnx", "--oracle", "pnnx", "--strategy=quick")) == ["Max"]
