"""`precision` with the user's own script, and how a search ends."""

import json
import signal
from pathlib import Path

import pytest
from quantizing import OUTLIER, black_box, chain, kept, save, script
from running import cli, cli_json, start, wait_until

from benchmarks import lossy_models

pytestmark = pytest.mark.slow
QUANTIZE = """
import glob, os, sys, numpy as np, onnxruntime as ort
from onnxruntime.quantization import quantize_static
model, inputs, keep, result = sys.argv[1:5]
class Reader:
    left = ({"input0": np.load(path)} for path in sorted(glob.glob(inputs + PATTERN)))
    def get_next(self): return next(self.left, None)
def quantize(path):
    quantize_static(model, path, Reader(), nodes_to_exclude=open(keep).read().splitlines())
    return ort.InferenceSession(path)
"""
FORMS = {
    "converted": ("'/*.npy'", "quantize(result)", "{converted}"),
    "held out": (
        "'/*.npy'",
        "session = quantize('q.onnx')\n"
        "for name in os.listdir(sys.argv[5]):\n"
        "    np.savez(f'{result}/{name}', *session.run(None, dict(np.load(f'{sys.argv[5]}/{name}'))))",
        "{outputs} {held_out}",
    ),
    "one sample": (
        "'/sample_*.npy'",
        "[output] = quantize('q.onnx').run(None, {'input0': np.load(inputs + '/input_0.npy')})\n"
        "np.save(result + '/output_0.npy', output)",
        "{outputs}",
    ),
}
TWO_PLACES = "error = 0 if {'n7', 'n8', 'n40'} <= keep else 0.5"


@pytest.mark.parametrize("form", FORMS)
def test_a_script_gives_a_model_or_its_results(form):
    pattern, ending, arguments = FORMS[form]
    oracle = script(QUANTIZE.replace("PATTERN", pattern) + ending, "{model} {inputs} {keep} " + arguments)
    result = cli_json(*save(lossy_models.outlier_channel()), "--oracle", oracle)
    assert (kept(result), result["confirmed"], result["lines"]) == (OUTLIER, True, None)
    assert (len(result["held_out"]), bool(result["caveats"])) == ((1, True) if form == "one sample" else (3, False))
    assert result["oracle_calls"] <= 9


def test_a_loss_that_nothing_in_the_model_shows_is_found_by_asking():
    result = cli_json(*chain(100), "--oracle", black_box(TWO_PLACES))
    assert (kept(result), result["reasons"]) == (["n7", "n8", "n40"], [])
    assert result["oracle_calls"] <= 24


def test_what_a_quantized_run_shows_inside_ranks_the_nodes():
    oracle = script(
        """
        import sys, onnx
        model = onnx.load(sys.argv[1])
        if "n170" not in open(sys.argv[3]).read().split():
            model.graph.node[170].op_type = "Neg"
        onnx.save(model, sys.argv[2])
        """,
        "{model} {converted} {keep}",
    )
    result = cli_json(*chain(300), "--oracle", oracle)
    assert (kept(result), result["oracle_calls"] <= 7) == (["n170"], True)


@pytest.mark.parametrize(
    ("body", "words"), [("error = 0.5 - len(keep) / 100", "something else"), ("error = 0.3", "heeds the list")]
)
def test_it_says_when_even_float_misses(body, words):
    summary = cli(*chain(20), "--oracle", black_box(body), exits=1).stdout
    assert ("even with every node in float, the error is 0.3." in summary, words in summary) == (True, True)
    assert json.loads(Path("model.precision/precision.json").read_text())["status"] == "unreachable"


def test_a_node_without_which_the_quantizer_fails_stays():
    body = "assert 'n3' not in keep or 'n2' in keep\nerror = 0 if 'n3' in keep else 0.5"
    result = cli_json(*chain(8), "--oracle", black_box(body))
    assert [(node["name"], node["error_without"]) for node in result["keep"]] == [("n2", None), ("n3", 0.5)]


def test_a_run_without_a_verdict_supports_no_claim():
    body = "if keep == {'n3'}: sys.exit(126)\nerror = 0 if 'n3' in keep else 0.5"
    result = cli_json(*chain(8), "--oracle", black_box(body), exits=1)
    assert (result["status"], result["why"], len(result["keep"])) == ("stopped", "no verdict", 2)


def test_an_answer_that_its_last_run_does_not_show_is_not_found():
    body = "error = 0 if 'n1' in keep and not (held_out.parent / 'probes.json').exists() else 0.5"
    result = cli_json(*chain(4), "--oracle", black_box(body), exits=1)
    assert (result["status"], result["confirmed"]) == ("stopped", False)


def test_an_interrupted_search_delivers_its_best_set_and_goes_on_from_there(tmp_path):
    (gate := tmp_path / "gate").touch()
    body = f"import os, time\nwhile 0 < len(keep) < 20 and os.path.exists({str(gate)!r}): time.sleep(0.05)"
    arguments = *chain(100), "--oracle", black_box(f"{body}\n{TWO_PLACES}")
    process, log = start(*arguments), Path("model.precision/.state/observations.jsonl")
    wait_until(lambda: log.exists() and log.read_text().count("\n") >= 4)
    process.send_signal(signal.SIGINT)
    assert (b"Run the same command again" in process.communicate()[0], process.returncode) == (True, 130)
    stopped = json.loads(Path("model.precision/precision.json").read_text())
    assert (stopped["status"], stopped["error_after"]) == ("stopped", 0)
    gate.unlink()
    resumed = cli_json(*arguments)
    whole = cli_json(*arguments, "-o", "anew")
    assert (kept(resumed), resumed["oracle_calls"] <= whole["oracle_calls"] - 4) == (kept(whole), True)
    assert cli_json(*arguments)["oracle_calls"] == 1
    assert not Path("model.precision/earlier").exists()


def test_max_time_delivers_the_best_set_with_its_last_run():
    oracle = black_box(f"import time\nif 0 < len(keep) < 50: time.sleep(600)\n{TWO_PLACES}")
    result = cli_json(*chain(100), "--oracle", oracle, "--max-time=12", exits=1)
    assert (result["status"], len(result["keep"]), result["confirmed"]) == ("stopped", 50, True)


def test_the_folder_keeps_an_earlier_answer_and_refuses_another_model():
    arguments = *chain(6), "--oracle", black_box("error = 0.2 * ('n1' not in keep) + 0.1 * ('n4' not in keep)")
    assert kept(cli_json(*arguments)) == ["n1", "n4"]
    assert kept(cli_json(*arguments, "--max-error=0.15")) == ["n1"]
    Path("model.precision/keep.txt").write_text("my own\n")
    cli(*arguments, "--max-error=0.15")
    earlier = [path.read_text() for path in sorted(Path().glob("model.precision/earlier/*/keep.txt"))]
    assert earlier == ["n1\nn4\n", "my own\n"]
    chain(7)
    assert "another model" in cli(*arguments, exits=2).stderr


def test_a_metric_file_gets_the_samples_number_and_a_changed_one_measures_anew():
    arguments = *chain(6), "--oracle", black_box("error = 0.2 * ('n1' not in keep) + 0.1 * ('n4' not in keep)")
    metric = "def gap(expected, actual, number):\n    return abs(expected[0] - actual[0]).max() * FACTOR + number"
    Path("metric.py").write_text(metric.replace("FACTOR", "1"))
    assert kept(cli_json(*arguments, "--metric=metric.py:gap")) == ["n1", "n4"]
    Path("metric.py").write_text(metric.replace("FACTOR", "0.4"))
    assert kept(cli_json(*arguments, "--metric=metric.py:gap")) == ["n1"]
