"""Keep names and logs text, wherever they are shown."""

import math
import re
import unicodedata
from collections.abc import Sequence

from ..failures.log_parser import ESCAPES

INVISIBLE = ("Cc", "Cf", "Cs", "Zl", "Zp")  # controls, direction overrides, undecodable bytes, separators


def printable(text: str, keep: str = "") -> str:
    """The text, with whatever could move a terminal's cursor or reorder a line written as an escape."""
    return "".join(
        character.encode("unicode_escape").decode()
        if character not in keep and unicodedata.category(character) in INVISIBLE
        else character
        for character in text
    )


def clean_log(log: str) -> str:
    """A log as a terminal would have left it: without colours, and without lines that were written over."""
    lines = (line.rstrip("\r").rpartition("\r")[2].rstrip() for line in ESCAPES.sub("", log).split("\n"))
    return "".join(printable(line, keep="\t") + "\n" for line in lines if line)


def shortened(text: str, most: int) -> str:
    """The text without its middle, if it is too long. Messages tend to end with their point."""
    return text if len(text) <= most else f"{text[: most // 3]} ... {text[-(most * 2 // 3) :]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return "under 0.1%" if 0 < share < 0.001 else f"{math.floor(round(1000 * share, 6)) / 10:g}%"


def code(text: str) -> str:
    """A Markdown code span."""
    if not (text := printable(text)):
        return ""
    ticks = "`" * (_longest_ticks(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def fenced(text: str, language: str = "text") -> str:
    """A Markdown code block that nothing in `text` can close."""
    ticks = "`" * max(3, _longest_ticks(text) + 1)
    return f"{ticks}{language}\n{printable(text, keep=chr(10) + chr(9)).rstrip()}\n{ticks}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def cell(text: object) -> str:
    """The content of a cell in a Markdown table."""
    return str(text).replace("|", "\\|")


def plain(text: str) -> str:
    """Markdown text outside code. Operator names come from the model too. An underscore inside a word is no markup."""
    markup = r"[\\`*\[\]<>&#@!|~$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, lambda found: f"&#{ord(found[0])};", printable(text))


def listed(items: Sequence[str], most: int = 6) -> str:
    """As in "Mul, Sigmoid and Sub"."""
    *first, last = [*items[: most - 1], f"{len(items) - most + 1} more"] if len(items) > most else items
    return f"{', '.join(first)} and {last}" if first else last


def first_few(items: Sequence[str], most: int = 5) -> list[str]:
    return [*items[:most], f"and {len(items) - most:,} more"] if len(items) > most else list(items)
