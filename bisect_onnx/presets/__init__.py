"""One folder for each converter, with its options and its driver. Nothing outside this package names a converter.

A driver (`run_*.py`) runs in the converter's interpreter, Python 3.8 or newer, and imports nothing of ours but
`shared/driving.py`, which ships beside it in bundles. It exits with 127 if the converter is not there. Every exception
ends it with 126, which gives no verdict, unless it comes out of a call through the `converter` function.
"""

from . import (
    connxr,
    iree,
    mnn,
    ncnn,
    nnpack,
    onnx2tf,
    onnxruntime,
    onnxruntime_quantize,
    opencv,
    openvino,
    pnnx,
    rknn,
    tensorrt,
    trtexec,
    tvm,
)

PRESETS = {
    module.PRESET.name: module.PRESET
    for module in (
        *(rknn, pnnx, onnxruntime, ncnn, tensorrt, trtexec, connxr, nnpack),
        *(mnn, opencv, openvino, tvm, iree, onnx2tf, onnxruntime_quantize),
    )
}
