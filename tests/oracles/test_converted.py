"""`{converted}`, with stand-ins for tools that write another ONNX model."""

import sys
from pathlib import Path

import onnx
import pytest
from models import chain, parse, save
from running import cli, cli_json, operators, run_repro, stand_in, unzip

from bisect_onnx.errors import BadInput
from bisect_onnx.oracles.command import CommandOracle

WRITES = "open(sys.argv[2], 'wb').write({})"
UNKNOWN = "g (float[2] x) => (float[2] y) { y = acme.Warp(x) }"


def tool(body):
    return stand_in(body) + " {converted}"


def gives(model):
    return f"cp {save(model, 'result.onnx')} {{converted}} # {{model}}"


def test_wrong_values_are_reduced_and_the_bundle_shows_them():
    oracle = tool(WRITES.format("data.replace(b'Neg', b'Abs')"))
    result = cli_json(save(chain("Relu", "Neg")), "--oracle", oracle, "--compare", "--strategy=quick")
    assert (operators(result), result["signature"]["kind"]) == (["Neg"], "mismatch")
    assert "check_converted" not in Path("model.repro/report.md").read_text()  # it is no file of the user's
    done = run_repro(unzip())
    assert (done.returncode, "MISMATCH" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("pass", "wrote no converted model"),
        (WRITES.format("data.replace(b'Relu', b'Nope')"), "checker rejects the converted model"),
    ],
)
def test_exit_0_without_a_usable_model_is_a_failure(body, said):
    assert said in cli("check", save(chain("Relu")), "--oracle", tool(body), exits=1).stdout


def test_a_result_that_only_onnxruntime_rejects_is_a_failure():
    done = cli("check", save(chain("Relu")), "--oracle", gives(parse(UNKNOWN, acme=1)), exits=1)
    assert "onnxruntime rejects the converted model" in done.stdout


def test_a_check_that_the_original_fails_is_not_held_against_the_tool():
    cli("check", save(parse(UNKNOWN, acme=1)), "--oracle", "cp {model} {converted}")


def test_the_result_may_drop_an_input_change_the_precision_and_reorder_outputs():
    body = "{ y = Neg(b) z = Abs(b) }"
    original = save(parse(f"g (float[2] a, float[2] b) => (float[2] y, float[2] z) {body}"))
    result = parse(f"g (double[2] b) => (double[2] z, double[2] y) {body}")
    onnx.checker.check_model(result)
    cli("check", original, "--oracle", gives(result), "--compare")


def test_it_needs_the_model_too():
    assert "needs {model} too" in cli(save(), "--oracle", "cp model.onnx {converted}", exits=2).stderr


def test_modules_cannot_be_preloaded_for_it_on_another_machine():
    with pytest.raises(BadInput, match="--preload does not work"):
        CommandOracle(f"{sys.executable} tool.py {{model}} {{converted}}", ["onnx"], None, True, [])


def test_the_converted_model_may_be_a_link_to_a_file_that_goes_with_the_run():
    cli("check", save(chain("Relu")), "--oracle", "cp {model} kept.onnx && ln -s $PWD/kept.onnx {converted}")


def test_the_log_has_the_words_of_the_tool_and_of_the_check_and_no_path_of_the_run():
    oracle = tool("print('tool at work')\n" + WRITES.format("data[:-3] if has('Neg') else data"))
    result = cli_json(save(chain("Relu", "Neg")), "--oracle", oracle, "--strategy=quick")
    assert (operators(result), result["bundle_fails_alike"]) == (["Neg"], True)
    log = (unzip() / "log.txt").read_text()
    assert log.index("tool at work") < log.index("rejects the converted model")
    assert "/run-" not in log
