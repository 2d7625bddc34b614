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
TENSORRT = """
import os
from unittest.mock import MagicMock
class Tensor:
    dynamic_range, is_shape_tensor, shape, name = None, False, (1,), ""
    def set_dynamic_range(self, *limits): self.dynamic_range = limits
tensors = [Tensor() for _ in range(3)]
layers = [MagicMock(num_inputs=2, num_outputs=1) for _ in range(2)]
for number, (layer, kind) in enumerate(zip(layers, os.environ.get("LAYERS", "A B").split())):
    layer.type.name, layer.get_input.side_effect = kind, [tensors[number], None]
    layer.get_output.return_value = tensors[number + 1]
network = MagicMock(num_layers=2, num_inputs=0, num_outputs=0, get_layer=layers.__getitem__)
Logger, OnnxParser, Builder = MagicMock(), MagicMock(), MagicMock()
Builder().create_network.return_value = network
Builder().build_serialized_network = lambda *_: print([t.dynamic_range and t.dynamic_range[1] for t in tensors]) or b""
class BuilderFlag: __members__ = {"INT8": 1, "FP16": 0}
class NetworkDefinitionCreationFlag: __members__ = {}
"""
STAND_INS = {
    "torch.py": "_nnpack_available = lambda: True",
    "rknn/api.py": RKNN,
    "tensorrt.py": TENSORRT,
    **dict.fromkeys(["cv2.py", "MNN.py", "openvino.py", "iree/runtime.py"], ""),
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


@pytest.mark.parametrize(
    ("flag", "layers", "ranges"),
    [
        ("INT8", "CONVOLUTION POOLING", [2.0, 4.0, 2.0]),
        ("INT8", "QUANTIZE DEQUANTIZE", [None] * 3),
        ("FP16", "CONVOLUTION POOLING", [None] * 3),
    ],
)
def test_tensorrt_gets_ranges_for_int8_unless_the_model_has_quantizers(flag, layers, ranges, monkeypatch):
    monkeypatch.setenv("LAYERS", layers)
    done = drive("tensorrt", f'{{"flags": ["{flag}"]}}')
    assert (done.returncode, done.stdout) == (0, f"{ranges}\n")
