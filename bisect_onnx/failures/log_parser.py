"""Find the line of a log that tells what went wrong, and mask what changes from candidate to candidate."""

import re
from collections.abc import Iterable
from pathlib import PurePath

MASK = "#"
LONGEST_LINE = 2000
NEAR = 3  # lines: how close a crash's message is to the end, and an error's lines are to each other
ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)")
SIGNAL_WORDS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Floating point exception": "SIGFPE",
    "Illegal instruction": "SIGILL",
}
SHELL_NOTICE = re.compile(rf"(?:^|: (?:line \d+: +)?\d+ +)({'|'.join(SIGNAL_WORDS)})(?: +\(core dumped\).*| {{2}}.*|$)")
QEMU_NOTICE = re.compile(r"uncaught target signal (\d+)")
NOISE = re.compile(r"\d+%\||\b(?:it/s|s/it)\]|^\W*$|bytes of output left out\]$|dumped core$")
WARNING = re.compile(r"^W\b|\[W[:\]]|(?i:warn(ing)?\b)")
ERROR = re.compile(
    r"^[EF]\d* |\[[EF][:\]]|what\(\)|terminate called|(?i:error|exception|fatal|fail(ed|ure|s)?\b|assert|abort|panic"
    r"|unsupported|not support|invalid|cannot|can't|unable|corrupt|double free)|错误|失败"
)
FRAME = re.compile(r'\s+File "(.*)", line (\d+), in (.*)')
TOKEN = re.compile(r"[\w/\\](?:(?:[\w/\\.@-]|:(?=\w))*[\w/\\])?", re.ASCII)
RUN_OF_MASKS = re.compile(rf"[-+]?{MASK}(?:[\s,:;.x*+-]*{MASK})*")
CALENDAR = re.compile(
    r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +(?=\d)"
)


def lines_of(log: str) -> list[str]:
    lines = (line[:LONGEST_LINE].rstrip() for line in re.split(r"[\r\n]+", ESCAPES.sub("", log)))
    return [line for line in lines if not NOISE.search(line)]


def log_end(log: str, width: int | None = 300) -> list[str]:
    """The last lines, indented for a message."""
    return [f"  {line[:width]}" for line in lines_of(log)[-5:]]


def python_exception(lines: list[str]) -> tuple[str, list[str]] | None:
    """The last traceback's exception line and its frames, innermost first."""
    starts = [index for index, line in enumerate(lines) if line.endswith("Traceback (most recent call last):")]
    frames: list[str] = []
    for line in lines[starts[-1] + 1 :] if starts else ():
        if frame := FRAME.match(line):
            frames.insert(0, f"{PurePath(frame[1]).name}:{frame[2]}")
        elif not line[0].isspace():
            return None if "CalledProcessError" in line else (line, frames)
    return None


def telling_line(lines: list[str], crashed: bool) -> str:
    """The first of the last group of error lines, which is the cause where the rest are consequences."""
    lines = [
        line for line in _before_aftermath(lines) if not SHELL_NOTICE.search(line) and not QEMU_NOTICE.search(line)
    ]
    errors = [index for index, line in enumerate(lines) if ERROR.search(line) and not _is_warning(line)]
    # An error long before a crash was survived.
    if not errors or (crashed and errors[-1] < len(lines) - NEAR):
        return next((line.strip() for line in reversed(lines) if not WARNING.search(line)), "")
    if "what()" in lines[errors[-1]]:
        return " ".join(line.strip() for line in lines[max(0, errors[-1] - 1) : errors[-1] + 1])
    first = errors.pop()
    while errors and first - errors[-1] < NEAR:
        first = errors.pop()
    return lines[first].strip()


def _is_warning(line: str) -> bool:
    warning, error = WARNING.search(line), ERROR.search(line)
    return bool(warning and error and warning.start() <= error.start())


def _before_aftermath(lines: list[str]) -> list[str]:
    """Leave out what a crash handler, or a Python wrapper that saw its child fail, adds at the end."""
    for index, line in enumerate(lines):
        if line.startswith("Fatal Python error:"):
            return lines[:index]
    if lines and "CalledProcessError" in lines[-1]:
        return lines[: max((i for i, line in enumerate(lines) if line.startswith("Traceback")), default=-1)]
    return lines


class Masker:
    """Masks numbers, paths, times, and the model's names with whatever a converter derives from them.

    One masker serves all candidates, so that a name which is also a word is masked in all logs or in none.
    """

    def __init__(self, names: Iterable[str], operators: Iterable[str]) -> None:
        self._operators = set(operators)
        self._names = set(names) - self._operators
        self._odd = sorted((name for name in self._names if not TOKEN.fullmatch(name) and name.strip()), key=len)[::-1]

    def __call__(self, line: str) -> str:
        for name in self._odd:
            if name in line and re.search(r"\w", name):
                line = line.replace(name, "0")
        line = TOKEN.sub(lambda token: self._mask(token[0]), CALENDAR.sub("", line.replace("<scratch>", "/")))
        return " ".join(RUN_OF_MASKS.sub(MASK, line).split())

    def _mask(self, token: str) -> str:
        if token in self._operators:
            return token
        if ":" in token and token not in self._names:
            return ":".join(map(self._mask, token.split(":")))
        cuts = list(re.finditer(r"[_.@-]|$", token))
        stems = [token[: cut.start()] for cut in cuts] + [token[cut.end() :] for cut in cuts]
        return MASK if re.search(r"[\d/\\]", token) or not self._names.isdisjoint(stems) else token
