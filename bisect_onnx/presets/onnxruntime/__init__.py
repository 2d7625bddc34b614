"""The `onnxruntime` preset."""

from pathlib import Path

from packaging.version import Version

from ...oracles.preset import Preset
from ...oracles.protocol import Traits
from ..options import with_choices

PRESET = Preset(
    name="onnxruntime",
    summary="onnxruntime on the CPU: load and run, fully optimized",
    package="onnxruntime",
    driver=Path(__file__).with_name("run_onnxruntime.py"),
    options={"optimization": "none, basic, extended or all (default all)"},
    settings=lambda options: with_choices(options, optimization=("none", "basic", "extended", "all")),
    preload=("numpy", "onnxruntime"),
    # onnx reads the samples that NumPy cannot hold. Releases before 1.19 were built for NumPy 1.
    requirements=lambda version: ["onnx", *(["numpy<2"] if Version(version) < Version("1.19") else [])],
    harmless=("optimization",),
    traits=lambda settings: Traits(writes_outputs=True),
)
