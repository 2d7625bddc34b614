"""The answer is given as soon as it holds, with a whole bundle. What follows only adds to it."""

import json
import signal
import zipfile
from pathlib import Path

import pytest
from models import chain, op_types, save
from running import cli, cli_json, operators, run_repro, stand_in, start, unzip
from scripted import error, reduce, segfault

RESULT = Path("model.repro/result.json")
WAITS_AFTER_THE_ANSWER = """
    folder = os.environ['ONNX_BISECT_FOLDER']
    if os.path.exists(folder + '/model.repro/repro.zip') and os.path.exists(folder + '/wait'): time.sleep(600)
    if has('Sigmoid'): sys.exit('error: no table for Sigmoid')
"""


@pytest.mark.slow
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interruption_after_the_answer_leaves_a_whole_bundle(number, code):
    Path("wait").touch()
    arguments = (save(), "--oracle", stand_in(WAITS_AFTER_THE_ANSWER), "--timeout=600")
    with start(*arguments) as process:
        answer = next(line for line in process.stdout if line.startswith(b"Answer")) + process.stdout.readline()
        process.send_signal(number)
        summary = process.stdout.read().decode()
    assert process.returncode == code
    assert b"model.repro/minimal.onnx has 1 node" in answer and b"no table for Sigmoid" in answer
    assert ("before it knew what matters" in summary, "Next: file this" in summary) == (number == signal.SIGINT,) * 2
    result = json.loads(RESULT.read_text())
    assert (result["status"], result["bundle_fails_alike"], result["what_matters"]) == ("minimal", True, [])
    Path("wait").unlink()
    assert "no table for Sigmoid" in run_repro(unzip()).stderr
    assert Path("unpacked/report.md").read_text() == Path("model.repro/report.md").read_text()
    cli("replay", "model.repro", "--yes", exits=1)
    again = cli_json(*arguments)
    assert (operators(again), bool(again["what_matters"])) == (["Sigmoid"], True)
    assert not Path("model.repro/earlier").exists()


@pytest.mark.quick
def test_the_answer_comes_before_any_experiment(clock):
    early = []

    def script(run):
        if Path("out/repro.zip").exists():
            with zipfile.ZipFile("out/repro.zip") as bundle:
                early.append(bundle.read("minimal.onnx"))
        else:
            assert run.has("Gemm") or run.model.ir_version == chain().ir_version
        return run.has("Sigmoid") and error("error: no table")

    result = reduce(script, strategy="default")
    assert early and set(early) == {Path("out/minimal.onnx").read_bytes()}
    assert sum(line.startswith("Answer: out/minimal.onnx") for line in result.said) == 1
    assert "before it knew" not in result.summary


@pytest.mark.quick
def test_without_experiments_the_summary_is_the_answer(clock):
    assert not any("Answer" in line for line in reduce(lambda run: run.has("Sigmoid") and segfault()).said)


@pytest.mark.quick
def test_an_answer_that_a_new_process_disproves_is_taken_back_with_its_bundle(clock):
    seen = []

    def script(run):
        if Path("out/result.json").exists():
            status = json.loads(Path("out/result.json").read_text())["status"]
            seen.append((status, Path("out/repro.zip").exists(), len(op_types("out/minimal.onnx"))))
        return run.has("Sigmoid") and (run.has("Exp") or not run.warm) and segfault()

    result = reduce(script, chain("Sigmoid", "Exp"), warm=True, strategy="default")
    news = [line.partition(" and ")[0] for line in result.said if "nswer" in line]
    assert [line[-7:] for line in news] == ["2 nodes", "ls too.", " 1 node"]
    assert ("stopped", False, 2) in seen[seen.index(("minimal", True, 2)) :]
    assert (result.operators, result.status) == (["Sigmoid"], "minimal")


@pytest.mark.slow
def test_a_bundle_that_ran_early_does_not_vouch_for_an_oracle_that_has_since_lost_its_licence(tmp_path):
    """The licence goes once a model of one node is tried after the pair was renamed, which is in the closing sweep."""
    oracle = stand_in(f"""
        gone = {str(tmp_path / "gone")!r}
        if has('Sigmoid') != has('Exp') and b'step_' not in data: open(gone, 'w')
        if os.path.exists(gone) and not os.path.exists(sys.argv[1].replace('model.onnx', 'repro.sh')):
            sys.exit('error: no licence')
        if has('Sigmoid', 'Exp'): segfault()
    """)
    Path("own.toml").write_text('format = 1\nextends = "default"\nexplain = false')
    model = save(chain("Sigmoid", "Exp"))
    result = cli_json(model, "--oracle", oracle, "--sandbox=off", "--jobs=2", "--strategy=own.toml")
    assert result["status"] == "stopped"
