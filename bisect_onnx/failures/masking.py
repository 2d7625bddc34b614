"""Mask what changes in a line of a log when its cause cannot have: names, sizes, times, addresses and paths.

Source files with their lines, error codes, type names and operator names stay.
"""

import re
from collections.abc import Collection, Iterable

MASK = "#"
HIDDEN = "<hidden>"  # stands for any one word, since it was private
TIMES = re.compile(
    r"(?<=\b[IWEF])\d{4}(?= \d\d:)"  # as glog writes the date
    r"|\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(?:\d\d? )?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
    r" +\d+,?(?: \d{4})?"
    r"|(?:\b\d{2,4}[-/]\d\d[-/]\d{2,4}[T _-]|\b)\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d| [AP]M)?(?: UTC)?"
    r"|\b\d{4}-\d\d-\d\d\b|^\[ *\d+\.\d+s?\]"
)
QUANTITY = re.compile(
    r"(?<![\w.])\d[\d.,]* ?(?:[mµun]?s|[KMGT]i?B|kB|B|min|h|(?:milli|micro)?sec(?:ond)?s?|minutes?|hours?|bytes?)\b"
)
SOURCE_FILE = r"[\w+-]+\.(?:c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inc|inl|mm|py|pyx|java|kt|rs|go|cs|js)"
PIECE = re.compile(
    rf"(?<![\w./<>+-])(?P<folder>(?:<\w+>)?[\w./\\+@~-]*[/\\])?(?P<file>{SOURCE_FILE})"
    r"(?:\"?,? (?:at )?line:? ?|::\w+::|: ?|(?P<bracket>\())(?P<line>\d+)(?::\d+)?(?(bracket)\)?)"
    r"|(?P<code>(?:(?i:(?:(?<![a-z])(?:code|errno|status|ret|rc|hresult)|[a-z_]*type)\W{1,3}?"
    r"|\berr(?:or)?[ \[(#=]{1,3}?)"
    r"|(?i:error|failed|returned) ?:? (?=-|\d+\W*$))"
    r"(?:0x[0-9a-fA-F]{1,8}|-?\d{1,10})\b(?! of |[/.]\d| [a-z]+s\b))"
    r"|(?P<placeholder><(?:hidden|user|host|device)>|\$[A-Z_]\w+)"
    r"|(?:<\w+>)?[\w/\\](?:(?:[\w/\\.@-]|::(?=\w))*[\w/\\])?",
    re.ASCII,
)
TYPE = re.compile(
    r"(?i:k?(?:u?int|b?float|complex|[su]?i|u|b?f|fp)(?:1|2|4|8|16|32|64|128)(?:_?e\dm\d\w*|_t)?)"
    r"|(?i:k?(?:float|double|half|bool|string))"
)
# Words whose digits are no counter: E1042, CV_32F, Conv2d and torch.atan2.
SPELT_WITH_DIGITS = re.compile(
    r"[A-Z]{1,8}-?\d{3,5}|[A-Z]+(?:_(?:[A-Z]+|[A-Z]+\d{1,2}|\d{1,2}[A-Z]+))+"
    r"|[A-Za-z_.:]+[123][dD](?:[A-Z_][A-Za-z_]*)?|[A-Za-z_]+(?:(?:\.|::)[A-Za-z_]+)+\d{1,2}p?"
)
TEMPORARY = re.compile(r"<scratch>/(?:tmp|files)|/tmp/tmp|/var/folders")
RUN_OF_MASKS = re.compile(rf"[-+]?{MASK}(?:[\s,:;.x*+-]*{MASK})*")
PLAIN_NAME = re.compile(r"[A-Za-z_]+(?:[.-][A-Za-z_]+)*")
TOKEN = re.compile(r"[\w/\\](?:(?:[\w/\\.@-]|:(?=\w))*[\w/\\])?", re.ASCII)


def without_times(line: str) -> str:
    shorter = TIMES.sub("\0", line)
    return re.sub(r"[\[(] *\0[\0 ]*[\])]:? ?|^\0[\0 :|-]*|(?<= )\0 |\0", "", shorter) if "\0" in shorter else line


def is_made_from(word: str, names: Collection[str]) -> bool:
    """Whether `word` is one of the names, or a name with a prefix or a suffix, as converters derive them."""
    cuts = list(re.finditer(r"[_.@-]|$", word))
    return any(word[: cut.start()] in names or word[cut.end() :] in names for cut in cuts)


class Masker:
    """Masks a line of a log. Names that could be words of a message stay: `statement` leaves them out later."""

    def __init__(self, names: Iterable[str], operators: Iterable[str]) -> None:
        self.operators = frozenset(operators)
        names = {name for name in names if re.search(r"\w", name)} - self.operators
        self.plain_names = frozenset(filter(PLAIN_NAME.fullmatch, names))
        self._other_names = names - self.plain_names
        is_whole = re.compile(r"[\w/\\.@-]+|[\w.@-]*/[\w/.@:-]*\d", re.ASCII).fullmatch  # masked without a search
        self._odd_names = sorted((name for name in self._other_names if not is_whole(name)), key=len, reverse=True)

    def __call__(self, line: str) -> str:
        for name in self._odd_names:
            line = line.replace(name, "0")
        return " ".join(RUN_OF_MASKS.sub(MASK, PIECE.sub(self._piece, QUANTITY.sub("0", line))).split())

    def _piece(self, piece: re.Match[str]) -> str:
        token = piece[0]
        if piece["file"]:
            return MASK if TEMPORARY.match(piece["folder"] or "") else f"{piece['file']}:{piece['line']}"
        if piece["placeholder"]:
            return HIDDEN
        if piece["code"] or token in self.operators:
            return token
        if (versioned := re.fullmatch(r"(\w+)-\d\d?", token)) and versioned[1] in self.operators:
            return versioned[1]
        if re.search(r"[/\\]|(?<![A-Za-z])tmp\w{6}", token) or is_made_from(token, self._other_names):
            return MASK
        if not re.search(r"\d", token) or SPELT_WITH_DIGITS.fullmatch(token):
            return token
        kind = re.split(r"(?<=\d)x|^x|[.:]|^[A-Za-z]+_(?=[A-Z])", token)[-1]  # as in 1x4xf32 and torch.int64
        return kind if TYPE.fullmatch(kind) else MASK
