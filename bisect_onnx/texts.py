"""Read what users write: text files, however their editor saved them, and sizes and shapes."""

import io
import re
from pathlib import Path

from .errors import BadInput

UNITS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}


def decoded(data: bytes) -> str:
    """With plain line ends. A byte order mark decides, and what is not UTF-8 is taken for Windows' usual code page."""
    from bs4 import UnicodeDammit  # most runs read no text file

    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return io.StringIO(text, newline=None).read()


def read_text(path: Path, what: str, advice: str) -> str:
    try:
        return decoded(path.read_bytes())
    except OSError as error:
        raise BadInput(f"{what} {path} cannot be read: {error.strerror}.", advice) from None


def parse_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\[?\s*(\d+(\s*[xX,]\s*\d+)*)?\s*\]?", text):
        raise ValueError(f"{text!r} is not a shape, as in 1x3x48x320")
    return tuple(map(int, re.findall(r"\d+", text)))


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())
    size = int(float(found[1]) * (1 << UNITS[found[2]])) if found else 0
    if size < 1 << 20:
        raise ValueError(f"{text!r} is not a size of 1M or more, as in 512M or 4G")
    return size
