"""One folder for each converter, with its options and its driver. Nothing outside this package names a converter.

A driver (`run_*.py`) runs in the converter's interpreter, Python 3.8 or newer, and imports nothing of ours.
"""

from . import connxr, ncnn, nnpack, onnxruntime, pnnx, rknn, trtexec

PRESETS = {m.PRESET.name: m.PRESET for m in (rknn, pnnx, onnxruntime, ncnn, trtexec, connxr, nnpack)}
