"""Reduce the real failures of benchmarks/cases.py, with converters that are installed on first use."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import onnx
from models import assert_valid, op_types
from running import cli_json, operators, unzip

from benchmarks import cases
from bisect_onnx.commands.setup import set_up
from bisect_onnx.model.analysis import Analysis
from bisect_onnx.model.editing.edits import edited
from bisect_onnx.model.files.load import load
from bisect_onnx.model.files.render import render
from bisect_onnx.model.graph.scopes import MAIN
from bisect_onnx.oracles import environments
from bisect_onnx.passes.node_sets import NodeSets
from bisect_onnx.presets import PRESETS
from bisect_onnx.presets.resolve import Circumstances, OracleRequest, resolve
from bisect_onnx.testbed.examination import reader_for
from bisect_onnx.testbed.first_run import first_run
from bisect_onnx.testbed.policy import PATIENT, Policy
from bisect_onnx.testbed.progress import Listener
from bisect_onnx.testbed.settings import Settings

CASES = cases.ALL_CASES
MODELS = cases.HERE / "models"
# rknn-toolkit2 runs on this torch too, and many indexes have a CPU build of it.
TORCH = os.environ.get("ONNX_BISECT_TEST_TORCH", "torch==2.13.0")
NO_SOCKETS = """
import sys
def refuse(event, arguments):
    if event.startswith(("socket.connect", "socket.send", "socket.getaddrinfo", "socket.gethostby")):
        open({home!r} + "/" + event, "w").close()
        raise OSError(event)
open({home!r} + "/hooked", "w").close()
sys.addaudithook(refuse)
"""


@contextmanager
def checker(spec, extras=(), compare=False, usual=None):
    """Gives a function that runs the converter warm, on a model's file or on a cut of it. It returns how that ended.

    `usual` are the options of a run that has none of its own.
    """

    def check(path, cut=None, options=None, **more):
        """`cut` makes a candidate from the loaded model."""
        settings, folder = Settings(compare=compare, **more), Path(tempfile.mkdtemp(dir=scratch))
        oracle = resolve(replace(request, options=options), Circumstances(print, str, compare)) if options else None
        with replace(setup, oracle=oracle or setup.oracle).open_testbed(settings, folder) as testbed:
            model, policy = load(Path(path), folder), Policy.of(settings, shortcuts=True)
            if not cut:
                first = first_run(testbed, model, policy, Listener(), PATIENT)
                return first.failure, first.observation
            model = testbed.oracle.prepare(model, settings.input_shapes)[0]
            run = testbed.run(render(cut(model)), policy, PATIENT)
            return reader_for(model, settings).failure(run), run

    scratch, request = Path(tempfile.mkdtemp()), OracleRequest(spec, usual or {}, extras=extras)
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
    case = CASES[name]
    model, oracle = cases.model_path(case, MODELS), cases.oracle_arguments(case, MODELS, [TORCH])
    result = cli_json(model, *oracle, "-o", "model.repro", *options)
    assert result["status"] == "minimal"
    assert len(op_types("model.repro/minimal.onnx")) <= case["smallest"]
    assert_valid(onnx.load("model.repro/minimal.onnx"))
    flags = ["--compare"] * ("--compare" in oracle) + ["--inputs=model.repro/inputs"] * ("inputs" in case)
    again = cli_json("check", "model.repro/minimal.onnx", *oracle[:2], *flags, exits=1)
    assert all(again["signature"][key] == result["signature"][key] for key in ("kind", "ending", "site"))
    assert ("wrong output" if "--compare" in oracle else case["says"]) in Path("model.repro/report.md").read_text()
    if "quick" not in options:
        assert result["minimal"]["bytes"] < 4000
        assert Path("model.repro/repro.zip").stat().st_size < 20_000
    return result


def assert_no_telemetry(command, **variables):
    """Outside the sandbox, it neither uses a socket nor keeps an id in the home folder. Returns how it ended."""
    hooks, home = Path("hooks").absolute(), Path(tempfile.mkdtemp())
    hooks.mkdir()
    (hooks / "sitecustomize.py").write_text(NO_SOCKETS.format(home=str(home)))
    switches = ("CI", "ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "XDG_CACHE_HOME")
    environment = {key: value for key, value in os.environ.items() if key not in switches}
    environment |= {"HOME": str(home), "PYTHONPATH": str(hooks), **variables}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
    assert os.listdir(home) == ["hooked"]
    return done


def assert_standalone(name, result):
    """The bundle's script fails at the same site, in an interpreter that has the converter and no onnx-bisect."""
    preset, _, version = CASES[name]["oracle"].partition("@")
    python = environments.find(PRESETS[preset], version, ()).python
    assert not list(python.parent.parent.glob("lib/*/site-packages/*bisect*"))
    folder = unzip(target="elsewhere")
    # The script is itself run as an oracle, which is how its crash site is read.
    oracle = f"PYTHON={python} bash {folder}/repro.sh # {{model}}"
    seen = cli_json("check", folder / "minimal.onnx", "--oracle", oracle, exits=1)["signature"]
    assert all(seen[key] == result["signature"][key] for key in ("kind", "ending", "site"))
    return python


def assert_reduces_with_preset(name, expected, *options):
    """It ends at these operators, if any are given. The bundle's script shows the failure with the converter alone."""
    result, case = reduce_case(name, *options), CASES[name]
    assert expected in (None, operators(result))
    preset, _, version = case["oracle"].partition("@")
    python = environments.find(PRESETS[preset], version, ()).python
    done = assert_no_telemetry(["bash", unzip() / "repro.sh"], PYTHON=str(python))
    assert done.returncode == (139 if case["ends"] == "SIGSEGV" else 1)
    assert ("MISMATCH" if case["ends"] == "mismatch" else case["says"]) in done.stdout + done.stderr
    return result
