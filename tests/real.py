"""Reduce the real failures in benchmarks/cases.toml, with converters that are installed on first use."""

import os
from pathlib import Path

import onnx
from models import assert_valid, op_types
from running import cli_json, unzip

from benchmarks import cases
from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS

MODELS = cases.HERE / "models"
# rknn-toolkit2 runs on this torch too, and many indexes have a CPU build of it.
TORCH = os.environ.get("ONNX_BISECT_TEST_TORCH", "torch==2.13.0")


def reduce_case(name, *options):
    """The result, after checking what must hold for every case."""
    case = cases.CASES[name]
    model, oracle = cases.model_path(case, MODELS), cases.oracle_arguments(case, MODELS, [TORCH])
    result = cli_json(model, *oracle, "-o", "model.repro", *options)
    assert result["status"] == "minimal"
    assert len(op_types("model.repro/minimal.onnx")) <= case["smallest"]
    assert_valid(onnx.load("model.repro/minimal.onnx"))
    again = cli_json("check", "model.repro/minimal.onnx", *oracle[:2], *set(oracle) & {"--compare"}, exits=1)
    assert all(again["signature"][key] == result["signature"][key] for key in ("kind", "ending", "site"))
    assert case["says"] in Path("model.repro/report.md").read_text()
    if "quick" not in options:
        assert result["minimal"]["bytes"] < 4000
        assert Path("model.repro/repro.zip").stat().st_size < 20_000
    return result


def assert_standalone(name, result):
    """The bundle's script fails at the same site, in an interpreter that has the converter and no onnx-bisect."""
    preset, _, version = cases.CASES[name]["oracle"].partition("@")
    python = environments.find(PRESETS[preset], version, ()).python
    assert not list(python.parent.parent.glob("lib/*/site-packages/*bisect*"))
    folder = unzip(target="elsewhere")
    # The script is itself run as an oracle, which is how its crash site is read.
    oracle = f"PYTHON={python} bash {folder}/repro.sh # {{model}}"
    seen = cli_json("check", folder / "minimal.onnx", "--oracle", oracle, exits=1)["signature"]
    assert all(seen[key] == result["signature"][key] for key in ("kind", "ending", "site"))
    return python
