"""Read a text file that a user wrote, however their editor saved it."""

import codecs
import re
from pathlib import Path

from .errors import BadInput

MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def decoded(data: bytes) -> str:
    """With plain line ends. What is not UTF-8 is taken for the usual code page of Windows."""
    encoding = next((name for name, marks in MARKS.items() if data.startswith(marks)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252" if encoding == "utf-8-sig" else encoding, errors="replace")
    return re.sub(r"\r\n?", "\n", text)


def read_text(path: Path, what: str, advice: str) -> str:
    try:
        return decoded(path.read_bytes())
    except OSError as error:
        raise BadInput(f"{what} {path} cannot be read: {error.strerror}.", advice) from None
