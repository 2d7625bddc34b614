"""What makes a failure this failure, as plain data."""

import hashlib
import itertools
import re
import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, get_args

from ..runners.job import Observation
from .statements import Vocabulary

Match = Literal["site", "message", "signal"]
MATCHES: tuple[Match, ...] = get_args(Match)
CUT_SHORT = ("timeout", "memory", "disk", "broken", "lost")  # the run ended before it could show anything
CANNOT_START = (126, 127)  # the exit codes of a shell that could not run a program, and of a driver with a fault
# A cause says what went wrong. A detail stands near one. An aside is any other line of the log.
Role = Literal["cause", "detail", "aside"]
MOST_STORED_LINES = 60


class Verdict(Enum):
    SAME = "same failure"
    OTHER = "another failure"
    PASS = "pass"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Line:
    role: Role
    masked: str
    frames: tuple[str, ...] = ()
    text: str = field(default="", compare=False)  # as it was printed. It is not stored


@dataclass(frozen=True)
class Evidence:
    """What comparing two failures takes, beyond how they ended."""

    lines: tuple[Line, ...] = ()
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    random: frozenset[str] = frozenset()  # words that change from run to run
    site_moves: bool = False  # under an edit that cannot matter, as it does when memory is corrupted
    callers_move: bool = False  # but not the innermost frame, as when several threads race to the same fault

    @property
    def causes(self) -> list[Line]:
        return [line for line in self.lines if line.role == "cause"]

    @property
    def causes_and_details(self) -> list[Line]:
        return [line for line in self.lines if line.role != "aside"]

    def to_json(self) -> dict[str, Any]:
        ranked = [line for role in get_args(Role) for line in reversed(self.lines) if line.role == role]
        kept = set(ranked[:MOST_STORED_LINES] + self.causes[:MOST_STORED_LINES])
        lines = [line for line in self.lines if line in kept]
        used = self.vocabulary.used_in("\n".join(line.masked for line in lines))
        return {
            "lines": [{"role": line.role, "masked": line.masked, "frames": list(line.frames)} for line in lines],
            "names": sorted(used.names),
            "operators": sorted(used.operators),
            "random": sorted(self.random),
            "site_moves": self.site_moves,
            "callers_move": self.callers_move,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Evidence":
        lines = tuple(Line(line["role"], line["masked"], tuple(line["frames"])) for line in data["lines"])
        vocabulary = Vocabulary(frozenset(data["names"]), frozenset(data["operators"]))
        return cls(lines, vocabulary, frozenset(data["random"]), data["site_moves"], data.get("callers_move", False))


@dataclass(frozen=True)
class Signature:
    kind: str  # signal, error, timeout, memory or mismatch
    ending: str  # such as "SIGSEGV" or "exit 1"
    message: str = ""  # the masked cause
    site: tuple[str, ...] = ()  # "module+0xoffset" for a crash, "file:line" for a Python exception
    build: str = ""  # of the module that crashed
    stage: str = ""  # of a pipeline
    evidence: Evidence | None = field(default_factory=Evidence)  # None in format 1, which had one line as its message

    @property
    def id(self) -> str:
        """A short name for the signature. Two failures with different ids can still be the same."""
        key = (self.kind, self.staged_ending, self.message, self.site)
        return hashlib.sha256(repr(key).encode(errors="replace")).hexdigest()[:8]

    def free_name(self, is_taken: Callable[[str], bool]) -> str:
        """The id, with a number behind it if another failure has that name."""
        names = itertools.chain([self.id], (f"{self.id}-{number}" for number in itertools.count(2)))
        return next(itertools.filterfalse(is_taken, names))

    @property
    def is_empty(self) -> bool:
        """Whether nothing was read from an error or a crash but how it ended."""
        return self.kind in ("signal", "error") and not (self.message or self.site)

    @property
    def module(self) -> str:
        return re.sub(r"(\+0x\w+|:\d+)$", "", self.site[0]) if self.site else ""

    @property
    def site_moves(self) -> bool:
        return bool(self.evidence and self.evidence.site_moves)

    @property
    def callers_move(self) -> bool:
        return bool(self.evidence and self.evidence.callers_move)

    @property
    def staged_ending(self) -> str:
        return f"{self.ending} in {self.stage}" if self.stage else self.ending

    def headline(self) -> str:
        return self.staged_ending + (f" at {self.site[0]}" if self.site and not self.site_moves else "")

    def to_json(self) -> dict[str, object]:
        data = {"id": self.id, "kind": self.kind, "ending": self.ending, "message": self.message, "site": [*self.site]}
        return {**data, **({"stage": self.stage} if self.stage else {})}

    def to_stored(self) -> dict[str, object]:
        return self.to_json() | {"build": self.build, "evidence": self.evidence and self.evidence.to_json()}

    @classmethod
    def from_stored(cls, data: Mapping[str, Any]) -> "Signature":
        if data["ending"] == "SIGKILL":  # some bundles call the kernel's kill a signal
            return OUT_OF_MEMORY
        evidence = Evidence.from_json(data["evidence"]) if data.get("evidence") else None
        plain = data["kind"], data["ending"], data["message"], tuple(data["site"]), data["build"]
        return cls(*plain, data.get("stage") or "", evidence)


OUT_OF_MEMORY = Signature("memory", "out of memory")


@dataclass(frozen=True)
class Failure:
    signature: Signature
    line: str  # the line that says most about the cause, as it was printed
    cause: tuple[str, ...] = ()  # that line among the others that tell of the cause
    log: str = field(default="", repr=False)

    def __str__(self) -> str:
        return self.signature.headline() + (f": {self.line}" if self.line else "")


def was_killed(run: Observation) -> bool:
    """Whether a SIGKILL that we did not send ended the run, as the kernel's does when memory runs out."""
    return (run.ending, run.code) in (("signal", signal.SIGKILL), ("exit", 128 + signal.SIGKILL))
