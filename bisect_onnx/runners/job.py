"""What runs, and what was seen when it ran. Both are plain data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

# `disk` and `broken` say nothing about the converter: the disk filled up, or the sandbox could not start.
Ending = Literal["exit", "signal", "timeout", "memory", "disk", "broken"]

FILES_VARIABLE = "ONNX_BISECT_FILES"


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int


@dataclass(frozen=True)
class File:
    path: Path
    digest: str
    lent: bool = False  # too large to copy for each run: it is moved in, and moved back if it is unchanged


@dataclass(frozen=True)
class Job:
    """A command and its files. The variable `FILES_VARIABLE` names the folder in which the command finds them."""

    argv: tuple[str, ...]
    files: Mapping[str, File]
    limits: Limits
    env: Mapping[str, str] = field(default_factory=dict)
    mirror: Path | None = None  # the working folder shows this folder's entries; without it, the job's files
    results: Path | None = None  # receives the job's `outputs` folder
    audit: bool = False  # also record the files that were read and the accesses that were refused, which is slower


@dataclass(frozen=True)
class Frame:
    path: str
    offset: int  # the address in the module's own ELF file
    build: str  # tells builds of the module apart

    @property
    def module(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class Difference:
    """How a run's outputs differ from the reference."""

    kind: str
    excess: float  # the worst error, in multiples of the tolerance
    detail: str


@dataclass(frozen=True)
class Observation:
    ending: Ending
    code: int = 0  # the exit code, or the signal's number
    log: str = ""
    frames: tuple[Frame, ...] = ()
    overflow: bool = False  # the crash was a stack overflow
    seconds: float = 0.0
    peak_memory: int = 0
    read: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    difference: Difference | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Observation":
        nested = {
            "frames": tuple(Frame(**frame) for frame in data["frames"]),
            "read": tuple(data["read"]),
            "refused": tuple(data["refused"]),
            "difference": data["difference"] and Difference(**data["difference"]),
        }
        return cls(**{**data, **nested})


class Runner(Protocol):
    def run(self, job: Job) -> Observation:
        """Run the job to its end. An exception in the calling thread, such as KeyboardInterrupt, cancels it."""
