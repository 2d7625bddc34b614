from pathlib import Path

import pytest
from generated import build
from models import FIXTURES, save
from real import assert_standalone, reduce_case
from running import cli, cli_json, operators

from fixtures import make

pytestmark = pytest.mark.converter


@pytest.mark.parametrize("name", ["pnnx-magika", "pnnx-squeezenet", "pnnx-ocr-dynamic"])
def test_published_models(name):
    assert reduce_case(name)["oracle_calls"] <= 50


def test_minilm_keeps_its_crash_site():
    assert_standalone("pnnx-minilm", reduce_case("pnnx-minilm"))


def test_replay_with_the_release_that_has_the_fix():
    reduce_case("pnnx-fp16")
    cli("replay", "model.repro", exits=1)
    cli("replay", "model.repro", "--oracle", "pnnx@20261020", exits=0)


@pytest.mark.usefixtures("nothing_installed")
def test_a_managed_environment_from_first_use_to_clean():
    model = FIXTURES / "pnnx_segfault.onnx"
    assert "Installing pnnx 9999 failed" in cli(model, "--oracle", "pnnx@9999", exits=4).stderr
    cli("check", model, "--oracle", "pnnx@20261020", exits=1)
    result = cli_json(model, "--oracle", "pnnx")
    assert (operators(result), result["signature"]["ending"]) == (["Max"], "SIGSEGV")
    [installed] = cli_json("oracles")["presets"][1]["installed"]
    cli("check", model, "--oracle", "pnnx", "--oracle-python", installed["python"], exits=1)
    assert "Installing" not in cli("replay", "pnnx_segfault.repro", exits=1).stderr
    assert len(cli_json("clean")["removed"]) == 1
    cli(model, "--oracle", "pnnx", exits=4)


def test_the_latest_release_converts_an_ordinary_model():
    cli("check", save(build(["convolution"])), "--oracle", "pnnx@latest", "-O", "fp16=0")


def test_the_fixtures_are_what_their_script_makes():
    make.main(Path.cwd())
    assert {p.name: p.read_bytes() for p in Path().iterdir()} == {
        p.name: p.read_bytes() for p in FIXTURES.glob("*.onnx")
    }
