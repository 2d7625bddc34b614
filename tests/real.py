"""Reduce the real failures in benchmarks/cases.toml, with converters that are installed on first use."""

import os
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import onnx
from models import assert_valid, op_types
from running import cli_json, unzip

from benchmarks import cases
from bisect_onnx.commands.setup import set_up
from bisect_onnx.engine.first_run import first_run, reader_for
from bisect_onnx.engine.policy import PATIENT, Policy
from bisect_onnx.engine.progress import Listener
from bisect_onnx.engine.settings import Settings
from bisect_onnx.model.analysis import Analysis
from bisect_onnx.model.editing.edits import edited
from bisect_onnx.model.files.load import load
from bisect_onnx.model.files.render import render
from bisect_onnx.model.graph.scopes import MAIN
from bisect_onnx.oracles import environments
from bisect_onnx.passes.node_sets import NodeSets
from bisect_onnx.presets import PRESETS
from bisect_onnx.presets.resolve import Circumstances, OracleRequest, resolve

MODELS = cases.HERE / "models"
# rknn-toolkit2 runs on this torch too, and many indexes have a CPU build of it.
TORCH = os.environ.get("ONNX_BISECT_TEST_TORCH", "torch==2.13.0")


@contextmanager
def checker(spec, extras=(), compare=False):
    """Gives a function that runs the converter warm, on a model's file or on a cut of it. It returns how that ended."""

    def check(path, cut=None, options=None, **more):
        """`cut` makes a candidate from the loaded model."""
        settings, folder = Settings(compare=compare, **more), Path(tempfile.mkdtemp(dir=scratch))
        oracle = resolve(replace(request, options=options), Circumstances(print, str, compare)) if options else None
        with replace(setup, oracle=oracle or setup.oracle).open_testbed(settings, folder) as testbed:
            model, policy = load(Path(path), folder), Policy.of(settings, shortcuts=True)
            if not cut:
                first = first_run(testbed, model, policy, Listener(), PATIENT, with_control=False)
                return first.failure, first.observation
            model = testbed.oracle.prepare(model, settings.input_shapes)[0]
            run = testbed.run(render(cut(model)), policy, PATIENT)
            return reader_for(model, settings).failure(run), run

    scratch, request = Path(tempfile.mkdtemp()), OracleRequest(spec, extras=extras)
    with set_up(request, Settings(compare=compare), scratch, print) as setup:
        yield check


def keeping(*numbers, samples):
    """A `cut` that keeps the nodes at these places."""

    def cut(model):
        analysis = Analysis(replace(model, samples=samples))
        sets = NodeSets(analysis, analysis.topology.scopes[MAIN], attach=True)
        return edited(analysis, sets.keeping(sets.order[number] for number in numbers))

    return cut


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
