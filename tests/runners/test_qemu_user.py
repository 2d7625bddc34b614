"""A converter that was built for aarch64, run here under qemu-user. ptrace does not reach into that."""

from pathlib import Path

import pytest
from generated import build
from guests import CRASHER, cross_compiled
from models import save
from running import cli, cli_json, operators, program

pytestmark = pytest.mark.arm


@pytest.fixture
def emulated():
    cross_compiled("arm64", CRASHER, "crasher", "-O2", "-static")
    return f"{program('qemu-aarch64')} ./crasher {{model}}"


def test_a_crash_reduces_and_is_said_to_have_no_site(emulated):
    result = cli_json(save(), "--oracle", f"{emulated} Sigmoid=large_frame Tanh=with_dots", "--strategy=quick")
    assert (operators(result), result["signature"]["ending"]) == (["Sigmoid"], "SIGSEGV")
    assert result["signature"]["site"] == []
    assert "The crash site could not be read" in Path("model.repro/report.md").read_text()


def test_a_crash_on_any_model_with_weights_is_the_environments(emulated):
    oracle = f"{emulated} Conv=large_frame Gemm=large_frame"
    assert "it's your environment" in cli(save(build(["convolution", "gate"])), "--oracle", oracle, exits=4).stderr
