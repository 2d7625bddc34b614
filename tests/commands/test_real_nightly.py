"""`nightly` and `versions` across real releases."""

import shutil
from pathlib import Path

import pytest
from generated import build
from models import save
from real import MODELS, reduce_case
from running import cli, cli_json, unzip

from benchmarks import cases

pytestmark = pytest.mark.converter
OLD, NEW = "pnnx@20260526", "pnnx@20261020"
NAMES = ("pnnx-magika", "pnnx-squeezenet", "pnnx-minilm", "pnnx-ocr-dynamic", "pnnx-fp16")


def night(oracle, exits):
    summary = cli_json("nightly", "zoo", "zoo.toml", "--oracle", oracle, "--strategy=quick", exits=exits)
    by_models = {" ".join(Path(name).stem for name in f["models"]): f["status"] for f in summary["failures"]}
    assert len(by_models) == len(summary["failures"])
    return by_models, summary["reductions"]


def test_pnnx_from_one_release_to_the_next_and_back():
    save(build(["convolution"]), "zoo/passes.onnx")
    save(build(["convolution", "residual"]), "zoo/passes-too.onnx")
    for name, copy in [*zip(NAMES, NAMES, strict=True), ("pnnx-magika", "copy-1"), ("pnnx-fp16", "copy-2")]:
        shutil.copy(cases.model_path(cases.CASES[name], MODELS), f"zoo/{copy}.onnx")
    shutil.copy("zoo/pnnx-ocr-dynamic.onnx", "passes-with-its-shape.onnx")
    Path("zoo.toml").write_text('[[models]]\npath = "passes-with-its-shape.onnx"\ninput_shapes.x = [1, 3, 48, 320]')
    fp16, both = "copy-2 pnnx-fp16", ["copy-1 pnnx-magika", "pnnx-squeezenet", "pnnx-minilm", "pnnx-ocr-dynamic"]
    known = dict.fromkeys(both, "known")
    assert night(OLD, exits=1) == (dict.fromkeys([fp16, *both], "new"), 5)
    assert night(OLD, exits=0) == (known | {fp16: "known"}, 0)
    assert night(NEW, exits=0) == (known | {fp16: "fixed"}, 0)
    assert night(OLD, exits=1) == (known | {fp16: "back"}, 0)


def test_versions_finds_the_release_of_onnxruntime_with_the_fix():
    reduce_case("ort-batchnorm")
    answer = cli_json("versions", "model.repro")
    assert answer["first_fixed"] == "1.21.0"
    cli("versions", "model.repro")
    for report in ("model.repro/report.md", "model.repro/report.html", unzip() / "report.md"):
        assert Path(report).read_text().count("It is fixed in onnxruntime 1.21.0") == 1
    cli("replay", "model.repro/repro.zip", exits=1)
