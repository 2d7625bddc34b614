"""Shorten a converter's line to the words that tell of the cause. This is for display: nothing is compared by it."""

import re

from ...failures.masking import SOURCE_FILE

LOGGER_TAGS = re.compile(r"^(?:\s*\[[^\]]*\]|:\d+:)+\s*")  # such as "[TRT] [E]"
EXCEPTION_PATH = re.compile(r"^(?:\w+\.)+(?=\w+: )")
SOURCE_PLACE = re.compile(rf"(?:\b[Ii]n \S+ )?(?:\bat )?(?<!\S)\S*{SOURCE_FILE}:\d+[\d:]*")
PROSE = re.compile(r"[(\['\"]*(?:-?\d+:)?([A-Za-z][a-z']+|[A-Z]+)[)\]'\".,:;!]*")


def gist(line: str, most: int) -> str:
    """A long line loses its places in the source first. Then the stretch with the most words stays."""
    text = LOGGER_TAGS.sub("", line) or line
    if len(text) > most:
        text = SOURCE_PLACE.sub("...", EXCEPTION_PATH.sub("", text))
    if len(text) <= most:
        return text
    tokens, best = text.split(), (-1, 0, 0)
    for start in range(len(tokens)):
        end, length = start, 0
        while end < len(tokens) and (length := length + len(tokens[end]) + 1) <= most + 1:
            end += 1
        words = {found[1].lower() for found in map(PROSE.fullmatch, tokens[start:end]) if found}
        # Wrappers come first and causes last, so of two stretches the later one wins, unless it is only shorter.
        if len(words) > best[0] or (len(words) == best[0] and end > best[2] and PROSE.fullmatch(tokens[start])):
            best = len(words), start, end
    _, start, end = best
    kept = " ".join(tokens[start:end]) or tokens[start][:most]
    return f"{'... ' if start else ''}{kept}{' ...' if end < len(tokens) else ''}".replace("... ...", "...")
