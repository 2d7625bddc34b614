"""The `nnpack` preset."""

from pathlib import Path

from ...oracles.preset import Preset
from ...oracles.protocol import Traits

PRESET = Preset(
    name="nnpack",
    summary="a model's convolutions through the NNPACK in PyTorch, and the rest through onnxruntime",
    advice="Its usual build has CUDA and takes several GB. A CPU build that you have serves too: --oracle-python.",
    package="torch",
    driver=Path(__file__).with_name("run_nnpack.py"),
    preload=("torch", "onnx", "onnxruntime"),
    requirements=lambda version: ["numpy", "onnx", "onnxruntime"],
    traits=lambda settings: Traits(by_architecture=True, writes_outputs=True),
)
