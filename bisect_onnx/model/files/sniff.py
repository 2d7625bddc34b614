"""Say what a file is, when it is not a binary ONNX model."""

import re
from pathlib import Path

from ...errors import BadInput
from ...texts import decoded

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
JSON, PROTOBUF_TEXT, SYNTAX = "JSON", "protobuf's text format", "ONNX's own syntax"
# The suffixes by which `onnx.save` chooses a form. It writes any form under any name, if told to.
TEXT_SUFFIXES = {
    JSON: (".json", ".onnxjson"),
    PROTOBUF_TEXT: (".txtpb", ".textproto", ".prototxt", ".pbtxt"),
    SYNTAX: (".onnxtxt", ".onnxtext"),
}
TEXT_STARTS = {
    JSON: r'\{\s*"(ir_?[vV]ersion|graph|opset_?[iI]mport|producer_?[nN]ame)"',
    PROTOBUF_TEXT: r"(ir_version|producer_name)\s*:|(graph|opset_import)\s*:?\s*\{",
    SYNTAX: r"<\s*(ir_version|opset_import|producer_name)\s*:",
}
BINARY = rb"[\x01-\x08]"  # a binary model starts with one of these, and no text has any
LFS_START = b"version https://git-lfs"


def text_form(path: Path) -> str | None:
    """The text form that the file's start shows, or else its suffix. None for a binary model, and for other things."""
    with path.open("rb") as file:
        start = file.read(1 << 14)
    if not start or start.startswith(LFS_START) or re.search(BINARY, start) or _other_format(start):
        return None
    text = re.sub(r"(?m)^\s*#.*", "", decoded(start)).lstrip()
    shown = (form for form, pattern in TEXT_STARTS.items() if re.match(pattern, text))
    named = (form for form, suffixes in TEXT_SUFFIXES.items() if path.suffix.lower() in suffixes)
    return next(shown, None) or next(named, None)


def _other_format(start: bytes) -> tuple[str, str] | None:
    return next(
        ((kind, advice) for pattern, kind, advice in OTHER_FORMATS if re.match(pattern, start, re.DOTALL)), None
    )


def not_a_model(path: Path) -> BadInput:
    """The error for a file that does not parse as an ONNX model."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(1024)
    if not size:
        return BadInput(f"{path} is empty (0 bytes).", "Export or download the model again.")
    if start.startswith(LFS_START):
        return BadInput(
            f"{path} is a Git LFS pointer ({size} bytes), not the model itself.", "Fetch it with: git lfs pull"
        )
    if other := _other_format(start):
        return BadInput(f"{path} is {other[0]}, not an ONNX model.", other[1])
    if re.match(rb"\x08[\x01-\x1f]([\x12\x1a\x22\x28\x32\x3a]|$)", start):
        return BadInput(
            f"{path} starts like an ONNX model, but is truncated or damaged ({size:,} bytes).",
            "Compare its size with the source, and copy or export it again.",
        )
    return BadInput(f"{path} is not an ONNX model.", f"If it is from another framework, such as TensorFlow: {EXPORT}")
