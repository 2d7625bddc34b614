"""A serialized model in pieces, so that it can be read and written without all its weights being in memory.

Protobuf does the parsing and serializing, on a model that has a short marker in place of each tensor's values.
Here markers and values are exchanged, and the lengths of the messages around them are put right.
"""

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from mmap import mmap
from pathlib import Path
from typing import Any, NamedTuple

from onnx import ModelProto, TensorProto

CHUNK = 8 << 20
VARINT, DELIMITED, FIXED_SIZES = 0, 2, {1: 8, 5: 4}
# Hex digits are valid in every field of a tensor: as bytes, as packed integers, and as floats that are not NaN.
MARK = os.urandom(12).hex().encode()


def marker(number: int) -> bytes:
    return b"%s%08x" % (MARK, number)


def read_range(path: Path, offset: int, length: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        for start in range(0, length, CHUNK):
            yield file.read(min(CHUNK, length - start))


@dataclass(frozen=True)
class Span:
    """Bytes that stay in a file."""

    path: Path
    offset: int
    length: int

    def __len__(self) -> int:
        return self.length

    def chunks(self) -> Iterator[bytes]:
        return read_range(self.path, self.offset, self.length)


class Content:
    """The bytes of a model's file."""

    def __init__(self, pieces: Sequence[bytes | Span]) -> None:
        self.pieces, self.size = pieces, sum(map(len, pieces))
        self.in_memory = not any(isinstance(piece, Span) for piece in pieces)

    @classmethod
    def of_file(cls, path: Path) -> "Content":
        return cls([Span(path, 0, path.stat().st_size)])

    def __bytes__(self) -> bytes:
        if self.in_memory:
            return b"".join(self.chunks())
        buffer = io.BytesIO()  # joining would hold it twice
        buffer.writelines(self.chunks())
        return buffer.getvalue()

    def chunks(self) -> Iterator[bytes]:
        for piece in self.pieces:
            yield from piece.chunks() if isinstance(piece, Span) else [piece]

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self.chunks())

    def is_in(self, path: Path) -> bool:
        with path.open("rb") as file:
            return path.stat().st_size == self.size and all(file.read(len(part)) == part for part in self.chunks())

    def digest(self, suffix: bytes = b"") -> str:
        """SHA-256, of these bytes and the suffix."""
        state = self._hashed.copy()
        state.update(suffix)
        return str(state.hexdigest())

    @cached_property
    def _hashed(self) -> Any:
        return hashed(self.chunks())


def hashed(chunks: Iterable[bytes]) -> Any:
    state = hashlib.sha256()
    for chunk in chunks:
        state.update(chunk)
    return state


class Field(NamedTuple):
    number: int
    start: int  # of its tag
    content: int  # where the content of a delimited field starts. Any other has none
    end: int


def header(number: int, length: int) -> bytes:
    """What precedes the content of a delimited field."""
    return _varint(number << 3 | DELIMITED) + _varint(length)


def fields(data: bytes | mmap, start: int, end: int) -> Iterator[Field]:
    """Raises ValueError if the message is damaged, or has a group, which ONNX does not use."""
    while start < end:
        tag, content = _read_varint(data, start, end)
        if tag & 7 == DELIMITED:
            length, content = _read_varint(data, content, end)
        elif tag & 7 == VARINT:
            length, content = 0, _read_varint(data, content, end)[1]
        elif tag & 7 in FIXED_SIZES:
            length, content = 0, content + FIXED_SIZES[tag & 7]
        else:
            raise ValueError("a field of an unknown kind")
        if content + length > end:
            raise ValueError("a field reaches beyond its message")
        yield Field(tag >> 3, start, content, content + length)
        start = content + length


def exchanged(
    data: bytes | mmap, matters: Callable[[Field], bool], instead: Callable[[Field], bytes | Span | None]
) -> list[bytes | Span]:
    """The model, with what `instead` gives as the content of tensors' fields. Only fields that matter are entered."""

    def visit(kind: Any, start: int, end: int) -> list[bytes | Span]:
        pieces: list[bytes | Span] = []
        for field in filter(matters, fields(data, start, end)):
            known = kind.fields_by_number.get(field.number)
            if known and known.message_type:
                inner = visit(known.message_type, field.content, field.end)
            elif kind is TensorProto.DESCRIPTOR and (content := instead(field)):
                inner = [content]
            else:
                continue
            pieces += [data[start : field.start] + header(field.number, sum(map(len, inner))), *inner]
            start = field.end
        return [*pieces, data[start:end]]

    return visit(ModelProto.DESCRIPTOR, 0, len(data))


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _read_varint(data: bytes | mmap, start: int, end: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = 0
    for position in range(start, min(end, start + 10)):
        value |= (data[position] & 0x7F) << 7 * (position - start)
        if data[position] < 0x80:
            return value, position + 1
    raise ValueError("a number has no end")
