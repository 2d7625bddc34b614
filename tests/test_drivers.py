"""What every driver must do when it, and not the converter, goes wrong. Stand-ins take the converters' places."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from models import chain, save

from bisect_onnx.presets import PRESETS

RKNN = """
class RKNN:
    def config(self, target_platform=None): pass
    def load_onnx(self, model, outputs): return 0
    def build(self, do_quantization, dataset, rknn_batch_size=None, novelty=None):
        print("E build: Traceback (most recent call last):\\nE build: KeyError:", rknn_batch_size, novelty)
        return -1 if novelty else {}["inside"]
"""
STAND_INS = {
    "torch.py": "_nnpack_available = lambda: True",
    "rknn/api.py": RKNN,
    **dict.fromkeys(["tensorrt.py", "cv2.py", "MNN.py", "openvino.py", "iree/runtime.py"], ""),
    "_tools.py": "mnnconvert = lambda argv: True",
    "iree/compiler/tools/binaries.py": "find_tool = None",
    "iree/compiler/tools/import_onnx/__main__.py": "",
    "tvm/relax/frontend/onnx.py": "from_onnx = None",
    "onnx2tf/onnx2tf.py": "import sys; convert = lambda *arguments, **keywords: sys.exit()",
    "ai_edge_litert/interpreter.py": "Interpreter = None",
}


def drive(preset, options):
    for name, text in STAND_INS.items():
        Path("packages", name).parent.mkdir(parents=True, exist_ok=True)
        Path("packages", name).write_text(text)
    Path("pnnx").touch(0o755)
    environment = {**os.environ, "PYTHONPATH": "packages", "PATH": str(Path.cwd())}
    command = [sys.executable, PRESETS[preset].driver, save(chain("Relu")), options]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("preset", [name for name, preset in PRESETS.items() if preset.driver])
def test_its_own_exception_gives_no_verdict(preset):
    """The options are not JSON, and the samples are missing."""
    done = drive(preset, "{")
    assert (done.returncode, "not the converter's" in done.stderr) == (126, True)


def test_the_converters_exception_is_the_failure_and_has_no_line_of_the_driver():
    done = drive("rknn-build", "{}")
    assert (done.returncode, "KeyError: 'inside'" in done.stderr, "run_rknn" in done.stderr) == (1, True, False)


@pytest.mark.parametrize(("preset", "said"), [("mnn", "wrote no model"), ("onnx2tf", "before it was done")])
def test_a_converter_that_claims_success_without_a_result_has_failed(preset, said):
    done = drive(preset, "{}")
    assert (done.returncode, said in done.stderr) == (1, True)


def test_a_call_that_the_release_does_not_take_gives_no_verdict():
    assert drive("rknn-build", '{"later_option": 1}').returncode == 126


def test_builds_own_options_reach_it_and_its_log_keeps_the_last_error():
    done = drive("rknn-build", '{"rknn_batch_size": 4, "novelty": 1}')
    assert (done.returncode, done.stderr) == (1, "build returned -1\n")
    assert done.stdout.endswith("KeyError: 4 1\n")
