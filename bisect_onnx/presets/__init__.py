"""One folder for each converter, with its options and its driver. Nothing outside this package names a converter.

A driver (`run_*.py`) runs in the converter's interpreter, Python 3.8 or newer, and imports nothing of ours.
It exits with 127 if the converter is not there. Every exception ends it with 126, which gives no verdict, unless it
comes out of a call through the driver's `converter` function.
"""

from . import connxr, ncnn, nnpack, onnxruntime, pnnx, rknn, trtexec

PRESETS = {m.PRESET.name: m.PRESET for m in (rknn, pnnx, onnxruntime, ncnn, trtexec, connxr, nnpack)}
