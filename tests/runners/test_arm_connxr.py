"""The real cONNXr on an emulated 32-bit board with 256 MB. It is in no registry, so the user names their build."""

import os

import numpy as np
import pytest
from guests import guest
from models import chain, parse, save
from onnx import numpy_helper
from running import cli_json, operators

BINARY = os.environ.get("ONNX_BISECT_TEST_CONNXR_ARMHF")
pytestmark = [pytest.mark.arm, pytest.mark.slow_arm, pytest.mark.skipif(not BINARY, reason="needs cONNXr for armhf")]
CONNXR = ("--oracle", "connxr", "--remote", "board", "--strategy=quick", "--timeout=600")


@pytest.fixture(scope="module", autouse=True)
def board(tmp_path_factory):
    with guest(tmp_path_factory.mktemp("guest"), "armhf", "armhf", 256) as board:
        board.put(BINARY, "/usr/local/bin/connxr")
        yield board


def test_the_kernels_kill_reduces_to_a_memory_repro(board):
    """The input and the output of the Relu take 128 MB each. Our own limit is out of the way."""
    model = parse("g (float[4096,1] x) => (float[4096,8192] y) { a = Sigmoid(x) b = MatMul(a, w) y = Relu(b) }", 12)
    model.graph.initializer.append(numpy_helper.from_array(np.ones((1, 8192), np.float32), "w"))
    result = cli_json(save(model), *CONNXR, "--memory-limit=2G")
    assert (operators(result), result["signature"]["kind"]) == (["Relu"], "memory")
    assert "(connxr) total-vm" in (board.folder / "console").read_text(errors="replace")  # the kernel's notice


def test_a_segfault_in_plain_c_has_its_site():
    signature = cli_json("check", save(chain("Relu", "Tanh")), *CONNXR[:4], exits=1)["signature"]
    assert signature["ending"] == "SIGSEGV"
    assert signature["site"] and all(frame.startswith("connxr+") for frame in signature["site"])
