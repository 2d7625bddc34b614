"""Read what users write: text files, however their editor saved them, and sizes and shapes."""

import io
import re
from pathlib import Path

from .errors import BadInput

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")
UNITS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}
LONE_INPUT = ""  # the name under which a shape is kept that was given without one
SIZES = r"\d+(?:(?:\s*[xX,*\u00d7]\s*|\s+)\d+)*"
BRACKETED = rf"\[\s*(?:{SIZES}\s*,?\s*)?\]|\(\s*(?:{SIZES}\s*,?\s*)?\)"
# A name can hold any of the separators, as `input:0` does, so it is the shortest that lets the rest be a shape.
NAMED_SHAPE = re.compile(
    rf"(?P<name>.+?)(?:\s*[:=]\s*(?P<sizes>{BRACKETED}|{SIZES}|$)|(?<![,\s])\s*(?P<close>{BRACKETED}))(?:\s*[,;]\s*|\s+|$)"
)


def decoded(data: bytes) -> str:
    """The text, with plain line ends. It may be Unicode, or in Windows' usual code page."""
    import chardet  # most runs read no text file

    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)
    return io.TextIOWrapper(io.BytesIO(data), found["encoding"] or "cp1252", "replace").read()  # binary data has none


def read_text(path: Path, what: str, advice: str) -> str:
    try:
        return decoded(path.read_bytes())
    except OSError as error:
        raise BadInput(f"{what} {path} cannot be read: {error.strerror}.", advice) from None


def parse_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(rf"\s*({BRACKETED}|{SIZES})?\s*", text):
        raise ValueError(f"{text!r} is not a shape with a number for each size, as in 1x3x48x320")
    return tuple(map(int, re.findall(r"\d+", text)))


def parse_shapes(text: str) -> dict[str, tuple[int, ...]]:
    """A lone input's shape, or names with shapes as converters take them: `x:1x3,y:1`, `x=1,3` or `x[1,3]`."""
    shapes, rest = {}, text.strip()
    if re.fullmatch(f"{BRACKETED}|{SIZES}", rest):
        return {LONE_INPUT: parse_shape(rest)}
    while found := NAMED_SHAPE.match(rest):
        name = re.sub(r"""^(['"])(.+)\1$""", r"\2", found["name"])
        shapes[name], rest = parse_shape(found["sizes"] or found["close"] or ""), rest[found.end() :]
    if rest or not shapes:
        raise ValueError(
            f"{text!r} is not an input's name with a number for each size, as in x:1x3x48x320. "
            "The name can be left out if the model has one input"
        )
    return shapes


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())
    size = int(float(found[1]) * (1 << UNITS[found[2]])) if found else 0
    if size < 1 << 20:
        raise ValueError(f"{text!r} is not a size of 1M or more, as in 512M or 4G")
    return size
