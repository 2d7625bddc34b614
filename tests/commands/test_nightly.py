"""`nightly`, with stand-ins for a converter that changes from night to night."""

import json
import os
import sqlite3
import time
from contextlib import closing, nullcontext
from pathlib import Path
from xml.etree import ElementTree

import pytest
from models import chain, op_types, save
from running import cli, cli_json, contents, stand_in, start, wait_until
from scripted import passes, setup_for

from bisect_onnx.commands.nightly.run import nightly
from bisect_onnx.presets.resolve import OracleRequest
from bisect_onnx.testbed.progress import Listener
from bisect_onnx.testbed.settings import Settings

pytestmark = pytest.mark.slow
CRASH, ERROR = "if has('Sigmoid'): segfault()\n", "if has('Tanh'): sys.exit('error: no Tanh')\n"
MODELS = {
    "large": ("Relu", "Neg", "Sigmoid", "Abs", "Exp"),
    "deep/small": ("Neg", "Sigmoid"),
    "other": ("Abs", "Tanh"),
    "fine": ("Relu",),
}


@pytest.fixture(autouse=True)
def zoo():
    for name, operators in MODELS.items():
        save(chain(*operators), f"zoo/{name}.onnx")


def night(converter, *arguments, exits, paths=("zoo",)):
    """The script keeps its name, so it is one oracle on every night."""
    return cli_json("nightly", *paths, "--oracle", stand_in(converter), "-o", "out", *arguments, exits=exits)


def statuses(summary):
    return {failure["signature"]["ending"]: failure["status"] for failure in summary["failures"]}


def junit():
    suites = ElementTree.parse("out/junit.xml").getroot()
    return {name: sum(int(s.get(name)) for s in suites) for name in ("tests", "failures", "errors", "skipped")}


def test_a_failure_is_new_then_known_then_fixed_then_back():
    Path("zoo/broken.onnx").write_text("<html>")
    before = contents("zoo")
    first = night(CRASH + ERROR, exits=1)
    assert first == json.loads(Path("out/summary.json").read_text())
    groups = {tuple(f["models"]): op_types(f"out/{f['repro']}/minimal.onnx") for f in first["failures"]}
    assert groups == {("zoo/deep/small.onnx", "zoo/large.onnx"): ["Sigmoid"], ("zoo/other.onnx",): ["Tanh"]}
    assert {json.loads(p.read_text())["original"]["nodes"] for p in Path("out").glob("*/*/result.json")} == {2}
    assert [model["result"] for model in first["models"]] == ["unreadable", "fail", "pass", "fail", "fail"]
    assert junit() == {"tests": 5, "failures": 3, "errors": 1, "skipped": 0}
    cli("replay", f"out/{first['failures'][0]['repro']}", "--yes", exits=1)

    second = night(CRASH + ERROR, exits=0)
    assert (statuses(second), second["reductions"]) == ({"SIGSEGV": "known", "exit 1": "known"}, 0)
    assert junit() == {"tests": 5, "failures": 0, "errors": 1, "skipped": 3}
    assert statuses(night(ERROR, exits=0)) == {"SIGSEGV": "fixed", "exit 1": "known"}
    back = night(CRASH + ERROR, exits=1)
    assert (statuses(back), back["reductions"]) == ({"SIGSEGV": "back", "exit 1": "known"}, 0)
    assert contents("zoo") == before


def test_fixed_needs_both_the_repro_and_the_models_to_pass():
    night(CRASH, exits=1)
    assert statuses(night("if has('Sigmoid') and not has('Neg'): segfault()", exits=0)) == {"SIGSEGV": "known"}
    models_only = night("if has('Sigmoid', 'Neg'): segfault()", exits=0)
    assert (statuses(models_only), models_only["failures"][0]["minimal"]["nodes"]) == ({"SIGSEGV": "known"}, 2)
    assert statuses(night("", exits=0, paths=["zoo/fine.onnx"])) == {"SIGSEGV": "known"}
    assert statuses(night("", exits=0)) == {"SIGSEGV": "fixed"}


@pytest.mark.parametrize(
    ("converter", "paths", "options", "exits"),
    [
        ("", ["nowhere/*.onnx"], [], 2),
        ("sys.exit(127)", ["zoo"], [], 4),
        ("os.abort()", ["zoo"], [], 4),
        ("time.sleep(600)", ["zoo"], ["--max-time=1"], 2),
    ],
)
def test_a_night_that_judged_nothing_is_not_green_and_fixes_nothing(converter, paths, options, exits):
    night(CRASH, "--strategy=quick", exits=1)
    summary = night(converter, *options, paths=paths, exits=exits)
    assert (summary["judged"], statuses(summary)) == (0, {"SIGSEGV": "known"})
    assert junit()["errors"]


def test_failures_of_which_nothing_can_be_read_are_one_only_if_their_logs_are():
    summary = night("if has('Sigmoid'): sys.exit('17')\nif has('Tanh'): sys.exit('18')", exits=1)
    assert sorted(len(failure["models"]) for failure in summary["failures"]) == [1, 2]


def test_several_oracles_and_globs():
    oracles = ("--oracle", stand_in(ERROR, "other.py"), "--oracle", "onnxruntime")
    summary = night(CRASH, *oracles, "--strategy=quick", paths=["zoo/**/[so]*.onnx"], exits=1)
    assert (summary["judged"], len({failure["oracle"] for failure in summary["failures"]})) == (6, 2)


def test_repros_inside_the_models_folder_are_not_taken_for_models():
    arguments = "nightly", ".", "--oracle", stand_in(CRASH), "--strategy=quick"
    assert cli_json(*arguments, exits=1)["judged"] == cli_json(*arguments)["judged"] == len(MODELS)


def test_with_little_time_tomorrow_goes_on_where_tonight_stopped(clock, monkeypatch):
    slow, judged = setup_for(lambda run: passes(seconds=200)), set()
    monkeypatch.setattr("bisect_onnx.commands.nightly.night.set_up", lambda *_: nullcontext(slow))
    for _ in MODELS:
        summary = nightly(["zoo"], ["slow"], OracleRequest(""), Settings(max_time=390), Path("out"), Listener())
        tonight = {model.model for model in summary.models if model.result == "pass"}
        assert len(tonight - judged) == 1
        judged |= tonight


@pytest.mark.parametrize("moment", ["has('Sigmoid', 'Exp')", "has('Sigmoid') and not has('Neg')"])
def test_a_killed_night_loses_nothing(moment, tmp_path):
    runs, gate = tmp_path / "runs", tmp_path / "gate"
    gate.touch()
    converter = f"""
print(len(data), has('Relu') and not has('Neg'), {moment}, file=open({str(runs)!r}, 'a'), flush=True)
while {moment} and os.path.exists({str(gate)!r}): time.sleep(0.05)
{CRASH}"""
    options = "--sandbox=off", "--strategy=quick"
    arguments = "nightly", "zoo/fine.onnx", "zoo", "--oracle", stand_in(converter), "-o", "out", *options
    with start(*arguments) as process:
        wait_until(lambda: runs.exists() and "True\n" in runs.read_text())
        process.kill()
    gate.unlink()
    summary = cli_json(*arguments, exits=1)
    assert (statuses(summary), summary["failures"][0]["minimal"]["operators"]) == ({"SIGSEGV": "new"}, ["Sigmoid"])
    assert runs.read_text().count(" True False") == 1  # the model that had passed


def test_nights_add_no_files_and_old_fixed_failures_lose_their_folders():
    night(CRASH, exits=1)
    files = set(contents("out"))
    night("", exits=0)
    assert set(contents("out")) == files
    with closing(sqlite3.connect("out/history.sqlite")) as history, history:
        history.execute("UPDATE failures SET record = json_set(record, '$.last_seen', ?)", [time.time() - 100 * 86400])
    assert (night("", exits=0)["failures"], os.listdir("out/failures")) == ([], [])
    assert statuses(night(CRASH, exits=1)) == {"SIGSEGV": "back"}


def test_names_and_logs_stay_text_in_every_report():
    name = "<b>x|y` $(z) \x1b[31m\udcff"
    save(chain("Tanh"), f"zoo/{name}.onnx")
    night("if has('Tanh'): sys.exit('error: <script>alert()</script> | \\x01 ](x)')", "--strategy=quick", exits=1)
    page = Path("out/index.html").read_text()
    assert "<script" not in page and "<b>" not in page and "&lt;b&gt;" in page
    assert "\x1b" not in page + Path("out/summary.md").read_text()
    assert junit()["failures"] == 2


def test_a_folder_that_is_not_its_own_is_refused():
    arguments = "nightly", "zoo", "--oracle", stand_in(""), "-o"
    assert "holds no nightly history" in cli(*arguments, "zoo", exits=2).stderr
    cli(*arguments, "out")
    with closing(sqlite3.connect("out/history.sqlite")) as history:
        history.execute("PRAGMA user_version = 3")
    assert "newer onnx-bisect" in cli(*arguments, "out", exits=2).stderr
    Path("out/history.sqlite").write_text("not a database, and long enough to have a header" * 3)
    assert "cannot be used" in cli(*arguments, "out", exits=2).stderr
