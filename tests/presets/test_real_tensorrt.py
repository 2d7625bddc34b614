"""TensorRT-RTX parses and builds without a GPU. No test runs an engine."""

import ctypes.util
import re
from pathlib import Path

import pytest
from models import FIXTURES, chain, parse, save
from real import assert_reduces_with_preset, checker
from running import cli, cli_json, on_path, operators

from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS

pytestmark = pytest.mark.converter
RELEASE = "1.7.1.116"
ORACLE = f"tensorrt@{RELEASE}"
# The wheels have no trtexec. This one has the real parser, and trtexec's way to print what that logs.
TRTEXEC = """
import sys, tensorrt_rtx_bindings as trt
class Logger(trt.ILogger):
    def log(self, severity, text):
        print(f"[01/02/2026-03:04:05] [{severity.name[0]}] [TRT] {text}", flush=True)
logger = Logger()
builder = trt.Builder(logger)
network = builder.create_network(0)
parser = trt.OnnxParser(network, logger)
if not parser.parse_from_file(sys.argv[1].removeprefix("--onnx=")):
    print("[01/02/2026-03:04:05] [E] Failed to parse onnx file\\n[01/02/2026-03:04:05] [E] Engine set up failed")
    sys.exit("&&&& FAILED TensorRT.trtexec [TensorRT v101600] # trtexec " + " ".join(sys.argv[1:]))
"""


def test_a_zero_point():
    result = assert_reduces_with_preset("trt-zero-point", ["Gather", "DequantizeLinear"], "--strategy", "quick")
    assert result["advice"] == "unsupported"


def test_the_reverse_sequence_fixture_builds():
    cli("check", FIXTURES / "tensorrt_pattern.onnx", "--oracle", ORACLE)


def test_sizes_that_we_make_up_leave_a_pool_room():
    model = save(
        parse("""g (float[1,1,h,32] x) => (float[1] y) <float[1,1,1,1] k = {2}, int64[1] one = {1}> {
            small = Conv <strides = [16, 16]> (x, k)
            pooled = AveragePool <kernel_shape = [3, 2], strides = [3, 2]> (small)
            y = Reshape (pooled, one)
        }""")
    )
    cli("check", model, "--oracle", ORACLE)
    cli("check", model, "--oracle", ORACLE, "--input-shape=1x1x32x32", exits=1)  # which onnxruntime runs
    cli("check", model, "--oracle", "onnxruntime", "--input-shape=1x1x32x32")


def test_the_profile_and_the_flags_reach_the_builder():
    model = save(parse("g (float[n,3] x) => (float[2,3] y) <int64[2] s = {2, 3}> { y = Reshape(x, s) }"))
    with checker(ORACLE) as check:
        assert check(model, options={"optShapes": "x:2x3", "flags": "refit", "optimization_level": "0"})[0] is None
        assert "volume" in check(model, options={"optShapes": "x:5x3"})[1].log
    assert "has no FP7" in cli("check", model, "--oracle", ORACLE, "-O", "flags=fp7", exits=125).stderr
    assert "libnone.so" in cli("check", model, "--oracle", ORACLE, "-O", "plugins=libnone.so", exits=125).stderr


@pytest.mark.skipif(ctypes.util.find_library("cuda") is not None, reason="this machine has NVIDIA's driver")
def test_compare_says_that_it_needs_a_gpu():
    assert "needs an NVIDIA GPU" in cli("check", save(), "--oracle", ORACLE, "--compare", exits=125).stderr


def test_trtexec_reads_the_real_parsers_log(monkeypatch):
    python = environments.obtain(PRESETS["tensorrt"], RELEASE, (), print).python
    program = on_path(monkeypatch, "trtexec", "")
    program.write_text(f"#!{python}\nimport sys\nif '--help' in sys.argv: sys.exit(){TRTEXEC}")
    model = chain(*["Relu"] * 30)
    model.graph.node[17].op_type = "Softmax"
    model.graph.node[17].attribute.add(name="axis", type="INT", i=5)
    run = cli_json(save(model), "--oracle", "trtexec", "--strategy=quick")
    assert (operators(run), run["oracle_calls"] <= 8) == (["Softmax"], True)
    assert "Axis must be in the range" in run["signature"]["message"]
    at_hand = re.findall(PRESETS["trtexec"].traits({}).names_node, Path("model.repro/report.md").read_text())
    assert at_hand[-1] == "step_17"
