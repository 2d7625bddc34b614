"""Say what a file is, when it is not the ONNX model that the user takes it for."""

import re
from pathlib import Path

from ...errors import BadInput

EXPORT = "Export it to ONNX first, and pass the .onnx file."
OTHER_FORMATS = (
    (
        rb"PK\x03\x04",
        "a zip archive, such as a PyTorch or Keras checkpoint",
        f"Unpack it if it holds a model. {EXPORT}",
    ),
    (rb"\x1f\x8b", "a gzip archive", "Unpack it, and pass the .onnx file."),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a PyTorch or Paddle checkpoint", EXPORT),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model", EXPORT),
    (rb"\x93NUMPY", "a NumPy array", "Pass the model first, and sample inputs with --inputs."),
    (rb"....TFL3", "a TensorFlow Lite model", EXPORT),
    (rb"....ORTM", "a model in onnxruntime's own .ort format", "Pass the .onnx file that it was made from."),
    (rb"GGUF", "a GGUF model", EXPORT),
    (rb'....\0\0\0\0\{"', "a safetensors file", EXPORT),
    (rb"RKNN", "an RKNN model", "Pass the .onnx file that it was made from."),
    (rb"[fp]trt", "a TensorRT engine", "Pass the .onnx file that it was made from."),
    (rb"7767517", "an ncnn .param file", "Pass the .onnx file that it was made from."),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)?<(!doctype html|html|head)",
        "an HTML page",
        "Download the raw file instead.",
    ),
    (rb"\s*<\?xml", "an XML file, such as an OpenVINO model", "Pass an .onnx file."),
)


def not_a_model(path: Path) -> BadInput:
    """The error for a file that does not parse as an ONNX model."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(1024)
    if not size:
        return BadInput(f"{path} is empty (0 bytes).", "Export or download the model again.")
    if start.startswith(b"version https://git-lfs"):
        return BadInput(
            f"{path} is a Git LFS pointer ({size} bytes), not the model itself.", "Fetch it with: git lfs pull"
        )
    for pattern, kind, advice in OTHER_FORMATS:
        if re.match(pattern, start, re.DOTALL):
            return BadInput(f"{path} is {kind}, not an ONNX model.", advice)
    if re.match(rb"\x08[\x01-\x1f]([\x12\x1a\x22\x28\x32\x3a]|$)", start):
        return BadInput(
            f"{path} starts like an ONNX model, but is truncated or damaged ({size:,} bytes).",
            "Compare its size with the source, and copy or export it again.",
        )
    return BadInput(f"{path} is not an ONNX model.", f"If it is from another framework, such as TensorFlow: {EXPORT}")
