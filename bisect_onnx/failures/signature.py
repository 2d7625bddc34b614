"""What makes a failure this failure. Everything here is a pure function of observations."""

import difflib
import hashlib
import re
import signal
from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal, get_args

from ..runners.job import Observation
from .log_parser import (
    ESCAPES,
    NEAR,
    QEMU_NOTICE,
    SHELL_NOTICE,
    SIGNAL_WORDS,
    Masker,
    lines_of,
    python_exception,
    telling_line,
)

Match = Literal["site", "message", "signal"]
MATCHES: tuple[Match, ...] = get_args(Match)
SITE_FRAMES = 3  # different aborts share a helper that throws, so one frame is too few
SAME_WORDS = 0.9  # the share of a message that another build must keep
RUNTIME_MODULES = re.compile(r"(libc|libstdc\+\+|libgcc_s|libpthread|libc\+\+|libc\+\+abi|libunwind|ld-musl\S*)[-.]")
SIGNAL_EXITS = {128 + signal.Signals[name]: name for name in SIGNAL_WORDS.values()} | {256 - signal.SIGSEGV: "SIGSEGV"}
CUT_SHORT = ("timeout", "memory", "disk", "broken", "lost")  # the run ended before it could show anything
STAGE = re.compile(r"^== onnx-bisect stage: (\w+)\r?$", re.MULTILINE)  # a driver says this as it starts each


class Verdict(Enum):
    SAME = "same failure"
    OTHER = "another failure"
    PASS = "pass"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Signature:
    kind: str  # signal, error, timeout, memory or mismatch
    ending: str  # such as "SIGSEGV" or "exit 1"
    message: str = ""
    site: tuple[str, ...] = ()  # "module+0xoffset" for a crash, "file:line" for a Python exception
    build: str = ""  # of the module that crashed
    stage: str = ""  # of a pipeline

    @property
    def id(self) -> str:
        return hashlib.sha256(repr(self.key("site")).encode(errors="replace")).hexdigest()[:8]

    @property
    def module(self) -> str:
        return re.sub(r"(\+0x\w+|:\d+)$", "", self.site[0]) if self.site else ""

    @property
    def staged_ending(self) -> str:
        return f"{self.ending} in {self.stage}" if self.stage else self.ending

    def key(self, match: Match) -> tuple[object, ...]:
        return (self.kind, self.staged_ending, self.message, self.site)[: 4 - MATCHES.index(match)]

    def headline(self) -> str:
        return self.staged_ending + (f" at {self.site[0]}" if self.site else "")

    def to_json(self) -> dict[str, object]:
        data = {"id": self.id, "kind": self.kind, "ending": self.ending, "message": self.message, "site": [*self.site]}
        return {**data, **({"stage": self.stage} if self.stage else {})}


OUT_OF_MEMORY = Signature("memory", "out of memory")


@dataclass(frozen=True)
class Failure:
    signature: Signature
    line: str  # the telling line as it was printed

    def __str__(self) -> str:
        return self.signature.headline() + (f": {self.line}" if self.line else "")


@dataclass(frozen=True)
class Reader:
    """Reads failures from observations."""

    mask: Masker
    expect: re.Pattern[str] | None = None

    def failure(self, run: Observation) -> Failure | None:
        *earlier, log = STAGE.split(run.log)
        lines, stage = lines_of(log), earlier[-1] if earlier else ""
        if run.ending == "memory" or was_killed(run):
            return Failure(replace(OUT_OF_MEMORY, stage=stage), "" if run.ending == "memory" else "Killed")
        if run.ending in CUT_SHORT:
            return Failure(Signature(run.ending, run.ending, stage=stage), "")
        site: tuple[str, ...] = ()
        build = ""
        if name := _signal_name(run, lines):
            kind, ending, line = "signal", name, telling_line(lines, crashed=True)
            if not QEMU_NOTICE.search(run.log):  # the frames would be the emulator's
                site, build = _crash_site(run)
        elif run.code:
            kind, ending = "error", f"exit {run.code}"
            line, frames = python_exception(lines) or (telling_line(lines, crashed=False), [])
            site = tuple(frames[:SITE_FRAMES])
        elif run.difference:
            message = f"the outputs differ in {run.difference.kind}"
            return Failure(Signature("mismatch", "wrong output", message), run.difference.detail)
        else:
            return None
        message = self.mask(line)
        if self.expect and self.expects(run):
            message, line = self.expect.pattern, next(filter(self.expect.search, lines), line).strip()
        return Failure(Signature(kind, ending, message, site, build, stage), line)

    def expects(self, run: Observation) -> bool:
        return self.expect is None or bool(self.expect.search(ESCAPES.sub("", run.log)))


def was_killed(run: Observation) -> bool:
    """By SIGKILL, and not ours. That is how the kernel ends a process when memory runs out."""
    return (run.ending, run.code) in (("signal", signal.SIGKILL), ("exit", 128 + signal.SIGKILL))


def _signal_name(run: Observation, lines: list[str]) -> str | None:
    """The signal that ended the converter, also where only a wrapper's exit code or notice tells of it."""
    number = run.code if run.ending == "signal" else None
    for line in lines[-NEAR:] if number is None else ():
        if notice := QEMU_NOTICE.search(line):
            number = int(notice[1])
        elif (notice := SHELL_NOTICE.search(line)) and notice[1] != "Aborted":  # programs print that word themselves
            return SIGNAL_WORDS[notice[1]]
    if number is None:
        return SIGNAL_EXITS.get(run.code)
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def _crash_site(run: Observation) -> tuple[tuple[str, ...], str]:
    frames = [frame for frame in run.frames if not RUNTIME_MODULES.match(frame.module)] or list(run.frames)
    if run.overflow:
        # Where the stack runs out is chance. The calls that repeat are not.
        repeated = [frame for frame, count in Counter(frames).items() if count > SITE_FRAMES]
        frames = sorted(repeated, key=lambda frame: (frame.module, frame.offset)) or frames
    return tuple(f"{f.module}+{f.offset:#x}" for f in frames[:SITE_FRAMES]), frames[0].build if frames else ""


@dataclass(frozen=True)
class Judge:
    reader: Reader
    target: Signature
    match: Match

    def verdict(self, run: Observation) -> Verdict:
        failure = self.reader.failure(run)
        if failure is None:
            return Verdict.PASS
        found = failure.signature
        expected = found.kind not in ("signal", "error") or self.reader.expects(run)
        if expected and found.key(self.match) == self.target.key(self.match):
            return Verdict.SAME
        return Verdict.UNKNOWN if found.kind in CUT_SHORT else Verdict.OTHER


def same_across_builds(first: Signature, second: Signature, match: Match) -> bool:
    """Offsets and line numbers hold for one build of a converter. Between builds, the module stands for the site.

    A long message may also have a few words changed, as when it quotes the source of a failed check.
    """
    modules_agree = match != "site" or first.module == second.module or not (first.site and second.site)
    words = difflib.SequenceMatcher(None, first.message.split(), second.message.split(), autojunk=False)
    messages_agree = match == "signal" or words.ratio() >= SAME_WORDS
    return modules_agree and messages_agree and first.key("signal") == second.key("signal")
