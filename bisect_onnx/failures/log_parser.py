"""Take a log apart into lines, and say what each looks like. What they mean takes the logs of other runs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

from .masking import SOURCE_FILE, without_times

SITE_FRAMES = 3  # different aborts share a helper that throws, so one frame is too few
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
PROGRESS_BAR = re.compile(r"^.*(?:\d+%\||\b(?:it/s|s/it))[^\]]*\]?")  # a message may follow it on its line
NOISE = re.compile(r"^\W*$|bytes of output left out\]$|dumped core$")
BETWEEN_TRACEBACKS = re.compile(
    r"Traceback \(most recent call last\):$|During handling of the above|The above exception"
)
FRAME = re.compile(r'  File "(.*)", line (\d+), in ')
WARNING = re.compile(r"^W\b[ :]|\[ ?W(?::|\])|(?i:warn(?:ing)?\b)")
CHATTER = re.compile(rf"{WARNING.pattern}|^[IDV]\b[ :]|\[ ?[IDV](?::|\])|\b(?:INFO|DEBUG|TRACE|info:|note:|remark:)")
ERROR_TAG = re.compile(r"^[EF]\b[ :]|\[ ?[EF](?::|\])|\b(?:ERROR|FATAL)\b|(?i:\b(?:error|fatal)[:\[\]])")
ERROR = re.compile(
    rf"{ERROR_TAG.pattern}|what\(\)|terminate called|\w(?:Error|Exception)\b|错误|失败"
    r"|(?i:(?<![a-z_.])(?:error|exception|fatal|fail(?:ed|ure|s)?|assert(?:ion)?|abort(?:ed|ing)?|panic(?:ked)?"
    r"|unsupported|not support\w*|not implemented|unimplemented|invalid|cannot|can't|could not|unable|corrupt\w*"
    r"|double free)(?![a-z_]))"
)
STACK_FRAME = re.compile(rf"^\s+at .*\({SOURCE_FILE}:\d+\)|^\s*(?:#\d+|\d+:) +0x")


@dataclass(frozen=True)
class Printed:
    """One line of a log, without its time stamp."""

    text: str
    frames: tuple[str, ...] = ()  # for the first line of a Python exception: where it was raised, innermost first


def lines_of(log: str) -> list[str]:
    lines = (line.rstrip() for line in re.split(r"[\r\n]+", ESCAPES.sub("", log)))
    bare = (PROGRESS_BAR.sub("", line) if "%|" in line or "it/s" in line or "s/it" in line else line for line in lines)
    return [line for line in bare if not NOISE.search(line)]


def log_end(log: str, width: int | None = 300) -> list[str]:
    """The last lines, indented for a message."""
    return [f"  {line[:width]}" for line in lines_of(log)[-5:]]


def printed_lines(log: str) -> Iterator[Printed]:
    """The log's lines. Each traceback, even behind a prefix or inside another, becomes its exception's line."""
    frames: list[str] = []
    margin = 0
    for line in map(without_times, lines_of(log)):
        if frame := FRAME.search(line):
            frames.insert(0, f"{PurePath(frame[1]).name}:{frame[2]}")
            margin = frame.start()
        elif BETWEEN_TRACEBACKS.search(line):
            frames = []
        elif frames and line[margin : margin + 1].strip():
            yield Printed(line[margin:], tuple(frames[:SITE_FRAMES]))
            frames = []
        elif not frames:
            yield Printed(line)


def is_chatter(text: str) -> bool:
    """Whether the line is marked as a warning or a note before anything marks it as an error."""
    chatter, error = CHATTER.search(text), ERROR.search(text)
    is_relayed = chatter and not WARNING.search(text) and ERROR_TAG.search(text)  # a child's error, in a wrapper's log
    return bool(chatter and not (is_relayed or (error and error.start() < chatter.start())))


def looks_like_error(text: str) -> bool:
    return bool(ERROR.search(text)) and not (is_chatter(text) or STACK_FRAME.match(text))


def complaints(log: str) -> list[str]:
    """The distinct lines that are marked as errors."""
    lines = (line.text.strip() for line in printed_lines(log))
    return list(dict.fromkeys(line for line in lines if ERROR_TAG.search(line) and not is_chatter(line)))
