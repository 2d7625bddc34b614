"""The user's own command, with the model's path as they typed it, is the control for a failure."""

import os
from pathlib import Path

import pytest
from hosts import HOSTS, without
from models import chain, op_types, save
from running import cli, cli_json, contents, operators, run_repro, stand_in, unzip

FULL_PATH = "if os.path.isabs(sys.argv[1]) and has('Neg'): segfault()\n"


@pytest.mark.parametrize("denied", HOSTS)
def test_a_failure_on_our_path_alone_is_none(denied):
    oracle = stand_in(FULL_PATH + "open(sys.argv[1], 'w')")
    model = save(name="my models/net.onnx")
    before = contents()
    cli("check", model, "--oracle", oracle, launcher=without(denied))
    assert contents() == before


def test_it_is_a_failure_for_a_user_who_types_the_full_path():
    cli("check", save().absolute(), "--oracle", stand_in(FULL_PATH), exits=1)


@pytest.mark.parametrize("warm", [(), ("--preload", "json")])
def test_the_failure_behind_it_is_reduced_and_its_bundle_works(warm):
    oracle = stand_in(FULL_PATH + "if has('Neg', 'Tanh'): sys.exit('error: no table')")
    result = cli_json(save(name="zorbex.onnx"), "--oracle", oracle, "--strategy", "quick", "-o", "model.repro", *warm)
    assert (operators(result), result["signature"]["kind"]) == (["Neg", "Tanh"], "error")
    assert result["bundle_fails_alike"] and "zorbex" not in Path("model.repro/report.md").read_text()
    assert "no table" in run_repro(unzip()).stderr
    cli("replay", "model.repro/repro.zip", "--yes", exits=1)


def test_a_cure_is_not_blocked_by_our_path():
    oracle = stand_in("if has('Abs'): sys.exit('error: no Abs')\n" + FULL_PATH)
    cli("workaround", save(chain("Abs", "Neg")), "--oracle", oracle)
    assert op_types("model.workaround/model.onnx") == ["Mul", "Max", "Neg"]


def test_our_path_is_no_further_blocker():
    oracle = stand_in(
        "if has('Abs'): sys.exit('error: no Abs')\n" + FULL_PATH + "if has('Sin'): sys.exit('error: no table')"
    )
    summary = cli_json(save(chain("Abs", "Neg", "Exp", "Sin")), "--oracle", oracle, "--all", "--strategy", "quick")
    assert summary["complete"] and [found["minimal"]["operators"] for found in summary["failures"]] == [
        ["Abs"],
        ["Sin"],
    ]


def test_a_file_beside_the_model_is_found():
    oracle = stand_in("open(os.path.dirname(sys.argv[1]) + '/settings.txt')\nif has('Tanh'): segfault()")
    save(name="job/net.onnx").with_name("settings.txt").touch()
    assert operators(cli_json("job/net.onnx", "--oracle", oracle, "--strategy", "quick")) == ["Tanh"]


@pytest.mark.parametrize("command", ["cd tools && {}", "cd tools; grep -aq Sigmoid {{model}} && exit 3; exit 0"])
def test_a_command_that_changes_its_folder_keeps_the_full_path(command):
    os.mkdir("tools")
    oracle = command.format(stand_in(name="tools/convert.py").replace("tools/", ""))
    assert operators(cli_json(save(), "--oracle", oracle, "--strategy", "quick")) == ["Sigmoid"]
