"""The `opencv` preset."""

from pathlib import Path

from packaging.version import Version

from ...oracles.preset import Preset
from ...oracles.protocol import Traits
from ..options import with_choices

PRESET = Preset(
    name="opencv",
    summary="OpenCV's dnn module on the CPU: load and run",
    options={"engine": "one that the release has: auto, classic, new, opencv or ort (default auto)"},
    settings=lambda options: with_choices(options, engine=("auto", "classic", "new", "opencv", "ort")),
    harmless=("engine",),
    package="opencv-python-headless",
    aliases=("opencv-python", "opencv-contrib-python", "opencv-contrib-python-headless", "opencv"),
    driver=Path(__file__).with_name("run_opencv.py"),
    preload=("run_opencv",),
    # Releases before 4.10.0.84 were built for NumPy 1, and do not say so.
    requirements=lambda version: ["onnx", *(["numpy<2"] if Version(version) < Version("4.10.0.84") else [])],
    traits=lambda settings: Traits(writes_outputs=True),
)
