"""Whatever ends a run, `minimal.onnx` is whole and fails, and the next run goes on from it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from generated import build
from models import chain, op_types, save
from running import PROGRAM, cli, cli_json, need, operators, stand_in, start, wait_until

from bisect_onnx import Error, reduce

pytestmark = pytest.mark.slow
MINIMAL = Path("model.repro/minimal.onnx")
OFF = ("--sandbox", "off")  # so that the stand-in can tell the test what it was given
LOGGED = """
    import hashlib
    calls = os.environ['ONNX_BISECT_FOLDER'] + '/../calls'
    open(calls, 'a').write(hashlib.sha256(data).hexdigest() + '\\n')
    if os.path.getsize(calls) == 65 * 6: time.sleep(600)
    if has('Sigmoid', 'Tanh'): segfault()
"""


def calls():
    return Path("../calls").read_text().split() if Path("../calls").exists() else []


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_is_resumed_without_repeating_itself(number, code):
    arguments = (save(), "--oracle", stand_in(LOGGED), "--strategy", "quick", "--timeout", "600", *OFF)
    with start(*arguments) as process:
        wait_until(lambda: len(calls()) == 6)
        assert "Another run of onnx-bisect is using" in cli(*arguments, exits=2).stderr
        process.send_signal(number)
        assert b"Traceback" not in process.communicate()[0]
    assert process.returncode == code
    assert {"Sigmoid", "Tanh"} <= set(op_types(MINIMAL))
    assert len(op_types(MINIMAL)) < 8
    assert json.loads(Path("model.repro/result.json").read_text())["status"] == "stopped"
    result = cli_json(*arguments)
    assert (operators(result), result["status"]) == (["Sigmoid", "Tanh"], "minimal")
    finished, resumed = calls()[:5], calls()[6:]
    assert [digest in finished for digest in resumed] == [True] + [False] * (len(resumed) - 1)
    assert result["oracle_calls"] == len(resumed) + 1  # the bundle's script writes into a throwaway folder
    assert [node["original_name"] for node in result["nodes"]] == ["step_2", "step_4"]


def test_a_finished_run_is_rechecked_once():
    oracle = stand_in()
    first = cli_json(save(), "--oracle", oracle)
    report = Path("model.repro/report.md").read_text()
    second = cli_json(save(), "--oracle", oracle)
    assert second["oracle_calls"] == 2  # the result, and the script of its new bundle
    assert all(second[key] == first[key] for key in ("nodes", "original_tensor_names", "what_matters", "signature"))
    assert Path("model.repro/report.md").read_text() == report


def test_keep_names_brings_back_what_an_earlier_run_renamed():
    oracle = stand_in()
    assert cli_json(save(), "--oracle", oracle)["nodes"][0]["name"] == "n0"
    assert cli_json(save(), "--oracle", oracle, "--keep-names")["nodes"][0]["name"] == "step_2"


@pytest.mark.parametrize("changed", ["script", "imported module", "variable"])
def test_a_changed_oracle_gets_no_old_observations(changed, monkeypatch):
    Path("rules.py").write_text("BAD = 'Sigmoid'")
    oracle = stand_in("import rules\nif has(os.environ.get('BAD', rules.BAD)): segfault()")
    assert operators(cli_json(save(), "--oracle", oracle, "--strategy", "quick")) == ["Sigmoid"]
    if changed == "script":
        stand_in("if has('Exp'): segfault()")
    elif changed == "imported module":
        Path("rules.py").write_text("BAD = 'Exp'")
    else:
        monkeypatch.setenv("BAD", "Exp")
    assert operators(cli_json(save(), "--oracle", oracle, "--strategy", "quick")) == ["Exp"]


def test_max_time_delivers_the_best_so_far():
    oracle = stand_in("if has('Relu', 'Floor'): segfault()\nif not has('Gemm'): time.sleep(600)")
    result = cli_json(save(), "--oracle", oracle, "--max-time", "1")
    assert (result["status"], result["unresolved_nodes"]) == ("stopped", [])
    assert {"Relu", "Floor"} <= set(op_types(MINIMAL))
    assert Path("model.repro/repro.zip").exists()


def test_a_folder_of_another_model_or_a_newer_release_is_refused():
    reduce(chain(), lambda path: "Abs" in op_types(path), output="out", strategy="quick")
    kept = Path("out/minimal.onnx").read_bytes()
    with pytest.raises(Error, match="another model"):
        reduce(chain("Abs", "Neg"), lambda path: True, output="out")
    marker = Path("out/.state/run.json")
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"format": 2}))
    with pytest.raises(Error, match="newer onnx-bisect"):
        reduce(chain(), lambda path: True, output="out")
    assert Path("out/minimal.onnx").read_bytes() == kept


def test_an_oracle_function_that_raises_keeps_the_best_so_far():
    def oracle(path):
        if len(op_types(path)) == 1 and "Gemm" not in op_types(path):
            raise ZeroDivisionError
        return {"Neg", "Sigmoid"} <= set(op_types(path))

    with pytest.raises(ZeroDivisionError):
        reduce(chain(), oracle, output="out")
    assert {"Neg", "Sigmoid"} <= set(op_types("out/minimal.onnx"))


@pytest.mark.parametrize("disk", ["output", "scratch"])
def test_a_disk_that_fills_up(disk):
    """A small disk of the test's own fills up at the oracle's fifth run, and is emptied for a second run."""
    unshare = ["unshare", "--mount", *([] if os.getuid() == 0 else ["--map-root-user"])]
    need(sys.platform == "linux" and subprocess.run([*unshare, "true"], check=False).returncode == 0, "namespaces")
    oracle = stand_in("""
        here = os.environ['ONNX_BISECT_FOLDER']
        open(here + '/calls', 'a').write('.')
        if os.path.getsize(here + '/calls') == 5: os.system(f'cat /dev/zero > "{here}/small/filler"')
        if has('Gemm', 'Unsqueeze'): segfault()
    """)
    output, scratch = ("small/out", "$TMPDIR") if disk == "output" else ("out", "$PWD/small")
    script = f"""
        mkdir small && mount -t tmpfs -o size=80m none small && export TMPDIR="{scratch}"
        "$@" -o {output}; echo "first: $?"; cp {output}/minimal.onnx kept.onnx
        rm small/filler; "$@" -o {output}; echo "second: $?"
    """
    model = save(build(["convolution", "gate", "attention", "gate"]))
    command = [*unshare, "sh", "-c", script, "sh", *PROGRAM, model, "--oracle", oracle, *OFF]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "first: 255" in done.stdout
    assert "The disk is full" in done.stderr
    assert {"Gemm", "Unsqueeze"} <= set(op_types("kept.onnx"))
    assert "-> 2 nodes" in done.stdout.partition("first: ")[2]
    assert "second: 0" in done.stdout
