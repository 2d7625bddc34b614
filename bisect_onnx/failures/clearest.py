"""Choose the words of a failure that tell a person most about its cause."""

import itertools
import re
from collections.abc import Sequence

from .log_parser import is_chatter, looks_like_error
from .masking import SOURCE_FILE
from .signature import Line
from .statements import Vocabulary, statement

# They say that something went wrong, but not what.
EMPTY_WORDS = re.compile(
    r"(?i)error|fatal|fail(ed|ure)?|exception|abort(ed|ing)?|conver(t|ted|sion)|build|model|the|to|be|in|of|for|with"
    r"|while|can|not|cannot|could|please|see|e|\w*CalledProcessError"
)
# They say where it went wrong.
PLACE_WORDS = re.compile(
    r"(?i)(convert|process|pars|validat|runn|throw)ing|during|after|at|from|on|an?|and|is|was|node|op(erator)?|name"
    r"|(in|out)puts?|shapes?|function|check|status|code|message|global|load|onnx|called|terminate|instance|returned"
)
# They say what the converter wanted.
REASON = re.compile(
    r"(?i)(?<!could )(?<!can )\bnot\b|n't (?:support|have|exist|match)|what\(\)|\b(?:no|must|only|needs?|should|has to"
    r"|too|unknown|unsupported|illegal|missing|require[sd]|expect(?:s|ed)|exceeds?|mismatch|incompatible|out of)"
    r"(?![a-z])"
)
PROSE = re.compile(r"[(\['\"]*(?:[\w-]+:)?([A-Za-z][a-z']*|[A-Z]+|[^\x00-\x7f]+)[)\]'\".,:;!?]*")
ENOUGH_WORDS, REASON_WEIGHT, NEARLY_AS_CLEAR = 10, 4, 0.8
FEW_WORDS = 3  # they complete the line that announces them

SHORT_LINE = 150  # characters: it is shown with all that it has
LOGGER_TAGS = re.compile(r"^(?:\s*\[[^\]]*\]|:\d+:)+\s*")  # such as "[TRT] [E]"
EXCEPTION_PATH = re.compile(r"^(?:\w+\.)+(?=\w+: )")
SOURCE_PLACE = re.compile(rf"(?:\b[Ii]n \S+ )?(?:\bat )?(?<!\S)\S*{SOURCE_FILE}:\d+[\d:]*")


def clearest_lines(lines: Sequence[Line], vocabulary: Vocabulary) -> Sequence[Line]:
    """The first line that says nearly as much as any other, with the next line if a colon leads to a short one.

    A wrapper's line is mostly empty words, and a footer neither looks like an error nor names an operator. A warning
    may say much, but the converter went on after it. So it is chosen only where the errors say next to nothing.
    """

    def weight(part: Sequence[Line]) -> float:
        first, said = part[0], [word for line in part for word in statement(line.masked, vocabulary).words]
        names_node = any(map(vocabulary.describes_node, said))
        is_wrapper = part[-1].masked.endswith(":") or "CalledProcessError" in first.masked
        is_footer = not (names_node or first.frames or looks_like_error(first.text or first.masked))
        is_warning = first.role != "cause" and is_chatter(first.text or first.masked)
        penalty = 1 + (2 if is_wrapper else 0) + (1 if is_footer else 0) + (7 if is_warning else 0)
        tokens = [token for line in part for token in line.masked.split()]
        return (_weight(tokens, ENOUGH_WORDS) + (1 if names_node else 0) + (1 if first.frames else 0)) / penalty

    def completes(line: Line, after: Line) -> bool:
        return line.masked.endswith(":") and not after.masked.endswith(":") and len(after.masked.split()) <= FEW_WORDS

    pairs = itertools.zip_longest(lines, lines[1:])
    parts = [[line, after] if after and completes(line, after) else [line] for line, after in pairs]
    most = max(map(weight, parts), default=0)
    return next((part for part in parts if weight(part) >= NEARLY_AS_CLEAR * most), [])


def as_text(lines: Sequence[Line]) -> str:
    return " ".join(line.text.lstrip(" \t>-") for line in lines)


def gist(line: str, most: int) -> str:
    """About `most` characters of the line. A long one loses its places in the source, and keeps its clearest part."""
    text = LOGGER_TAGS.sub("", line) or line
    if len(text) > SHORT_LINE:
        text = re.sub(r"(?:\.\.\. )+\.\.\.", "...", SOURCE_PLACE.sub("...", EXCEPTION_PATH.sub("", text)))
    if len(text) <= most:
        return text
    tokens = text.split()

    def end_from(start: int) -> int:
        lengths = itertools.accumulate(len(token) + 1 for token in tokens[start : start + most])
        return start + max(1, sum(length <= most + 1 for length in lengths))

    def merit(start: int) -> tuple[int, bool, int]:
        """Wrappers come first and causes last. So of two stretches that say as much, the later one is better."""
        starts_clause = start == 0 or tokens[start - 1].endswith((":", "."))
        return _weight(tokens[start : end_from(start)], most), starts_clause, end_from(start)

    end = end_from(start := max(range(len(tokens)), key=merit))
    kept = " ".join(tokens[start:end])[:most].strip(". ")
    return f"{'... ' if start else ''}{kept}{' ...' if end < len(tokens) else ''}"


def _weight(tokens: Sequence[str], enough: int) -> int:
    """Words count, and code does not."""
    words = {found[1].lower() for found in map(PROSE.fullmatch, tokens) if found}
    telling = [word for word in words if not (EMPTY_WORDS.fullmatch(word) or PLACE_WORDS.fullmatch(word))]
    return min(len(telling), enough) + (REASON_WEIGHT if REASON.search(" ".join(tokens)) else 0)
