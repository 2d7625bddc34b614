"""Turn a model's file into a proto: the binary form, or one of the text forms that `onnx.save` writes."""

import mmap
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from ...errors import BadInput
from ...runners import worker
from ...texts import decoded
from ..graph.scopes import all_tensors
from ..tensors import weights, wire
from .sniff import JSON, SYNTAX, not_a_model, text_form

MOST_BYTES = 2**31 - 1  # protobuf's own limit. External data does not count
MOST_NESTING = 24
PARSE_SECONDS, MOST_QUOTED = 600.0, 300
LEFT_FROM = 16 << 10  # bytes of a tensor that is left in a large file
ELEMENT_BYTES = {weights.RAW: 1, TensorProto.FLOAT_DATA_FIELD_NUMBER: 4, TensorProto.DOUBLE_DATA_FIELD_NUMBER: 8}


class Parsed(NamedTuple):
    proto: ModelProto
    # The values that were left in the file, with their field's number, by the `serialized_values` in their place.
    left: dict[bytes, tuple[int, wire.Span]]

    def left_of(self, tensor: TensorProto) -> tuple[int, wire.Span] | None:
        return self.left.get(weights.serialized_values(tensor)) if self.left else None


def parse(path: Path) -> Parsed:
    if path.is_dir():
        raise BadInput(f"{path} is a folder.", "Pass the .onnx file in it.")
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise BadInput(f"{path} {problem}.", "Check the path to the model.")
    try:
        if path.stat().st_size > MOST_BYTES:
            raise BadInput(
                f"{path} is over 2 GB, the limit for an ONNX file.",
                "Export it again with its weights as external data (save_as_external_data=True).",
            )
        form = text_form(path)
        parsed = None if form else _without_weights(path)
        proto, left = parsed or (ModelProto.FromString(_from_text(path, form) if form else path.read_bytes()), {})
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.", "Check its permissions.") from None
    except DecodeError as error:
        if "alloc" in str(error).lower():
            raise MemoryError from None
        raise too_deep(path) if "depth" in str(error).lower() else not_a_model(path) from None
    if not proto.HasField("graph") or not 0 < proto.ir_version < 100:
        raise _bad_text(path, form, "it lacks a graph or an ir_version") if form else not_a_model(path)
    if proto.ir_version >= 3 and not proto.opset_import:  # the opsets come last in the file
        raise BadInput(f"{path} names no opset, so it is probably truncated.", "Copy or export it again.")
    return Parsed(proto, left)


def _without_weights(path: Path) -> Parsed | None:
    """None for a small file, and for one with anything unusual, on which protobuf alone is to decide."""
    left: dict[bytes, tuple[int, wire.Span]] = {}

    def leave(field: wire.Field) -> bytes | None:
        length, marker = field.end - field.content, wire.marker(len(left))
        if field.number not in ELEMENT_BYTES or length % ELEMENT_BYTES[field.number]:
            return None
        left[wire.header(field.number, len(marker)) + marker] = field.number, wire.Span(path, field.content, length)
        return marker

    if path.stat().st_size < weights.STREAMED_FROM:
        return None
    with suppress(OSError, ValueError, RecursionError, DecodeError), path.open("rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            pieces = wire.exchanged(data, lambda field: field.end - field.content >= LEFT_FROM, leave)
        parsed = Parsed(ModelProto.FromString(bytes(wire.Content(pieces))), left)
        if sum(bool(parsed.left_of(tensor)) for tensor in all_tensors(parsed.proto)) == len(left):
            return parsed
    return None


def too_deep(path: Path) -> BadInput:
    return BadInput(
        f"{path} nests subgraphs over the limit of {MOST_NESTING} levels.", "Export the part that fails on its own."
    )


def _from_text(path: Path, form: str) -> bytes:
    text = decoded(path.read_bytes())
    try:
        if form == SYNTAX:  # its parser is native code, which deep nesting crashes
            return worker.call(worker.Bound(PARSE_SECONDS), _from_syntax, text)
        proto = json_format.Parse(text, ModelProto()) if form == JSON else text_format.Parse(text, ModelProto())
        return proto.SerializeToString()
    except RecursionError:
        raise too_deep(path) from None
    except worker.Died as death:
        raise _bad_text(path, form, f"onnx's parser did not get through it: {death}") from None
    except (json_format.ParseError, text_format.ParseError, ValueError) as error:
        raise _bad_text(path, form, str(error).partition("Available Fields")[0]) from None


def _from_syntax(text: str) -> bytes:
    try:
        return onnx.parser.parse_model(text).SerializeToString()
    except MemoryError:
        raise
    except Exception as error:  # a number that is out of range comes as whatever C++ threw
        said = error.args[0] if error.args else ""
        raise ValueError(said.decode(errors="replace") if isinstance(said, bytes) else str(error)) from None


def _bad_text(path: Path, form: str, problem: str) -> BadInput:
    problem = " ".join(problem.split())
    if len(problem) > MOST_QUOTED:  # parsers quote the line, which may hold a whole tensor
        problem = f"{problem[: MOST_QUOTED // 2]} ... {problem[-MOST_QUOTED // 2 :]}"
    return BadInput(
        f"{path} is not an ONNX model in {form}: {problem}",
        "Correct it, or pass the .onnx file. If it is from another framework, export it to ONNX first.",
    )
