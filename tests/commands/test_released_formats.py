"""What users stored with a release opens in this one. fixtures/released/make.sh made each archive."""

import json
import tarfile
from pathlib import Path

import pytest
from models import FIXTURES, op_types
from running import cli, cli_json, contents

ORACLE = ("--oracle", "bash convert.sh {model}")


@pytest.fixture(autouse=True, params=sorted(FIXTURES.glob("released/*.tar.gz")), ids=lambda path: path.name)
def release(request):
    with tarfile.open(request.param) as archive:
        archive.extractall(filter="data")


def test_an_output_folder_is_resumed():
    before = json.loads(Path("tanh.repro/result.json").read_text())
    done = cli("zoo/tanh.onnx", *ORACLE, "-o", "tanh.repro", "--json")
    assert "Going on from the earlier result" in done.stderr
    [node], [earlier] = json.loads(done.stdout)["nodes"], before["nodes"]
    assert node.items() >= earlier.items()
    assert not Path("tanh.repro/earlier").exists()


@pytest.mark.parametrize("repro", ["tanh.repro", "tanh.repro/repro.zip"])
def test_a_repro_is_replayed_and_told_from_another_failure(repro):
    cli("replay", repro, "--yes", exits=1)
    cli("replay", repro, "--oracle", "echo 'error: the disk is on fire'; false {model}", exits=125)


def test_the_failures_of_a_nightly_history_stay_known_under_their_ids():
    before = json.loads(Path("night/summary.json").read_text())
    tonight = cli_json("nightly", "zoo.toml", *ORACLE, "--strategy", "strategy.toml", "-o", "night")
    assert {failure["status"] for failure in tonight["failures"]} == {"known"}
    repros = {failure["id"]: op_types(f"night/{failure['repro']}/minimal.onnx") for failure in tonight["failures"]}
    assert all(repros[failure["id"]] == failure["minimal"]["operators"] for failure in before["failures"])


def test_a_group_that_one_line_had_merged_splits_without_becoming_new():
    arguments = "nightly", "zoo.toml", *ORACLE, "--strategy", "strategy.toml", "-o", "night"
    merged = 5 - len(json.loads(Path("night/summary.json").read_text())["failures"])
    for reductions in (merged, 0):
        tonight = cli_json(*arguments)
        assert ([len(failure["models"]) for failure in tonight["failures"]], tonight["reductions"]) == (
            [1] * 5,
            reductions,
        )


def test_a_workaround_folder_is_taken_up_and_its_result_is_kept():
    if not Path("tanh.workaround").exists():
        pytest.skip("this release had no workaround")
    before = {name: data[0] for name, data in contents("tanh.workaround").items() if data and ".state" not in name}
    cli("workaround", "zoo/tanh.onnx", "--oracle", "! grep -aq Neg {model}", "-o", "tanh.workaround")
    kept = {name: Path(name.replace("/", "/earlier/1/", 1)).read_bytes() for name in before}
    assert kept == before and "tanh.workaround/model.onnx" in before
