"""What runs, and what was seen when it ran. Both are plain data."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Literal

# The last three say nothing about the converter: the disk filled up, the sandbox could not start, or the machine went.
Ending = Literal["exit", "signal", "timeout", "memory", "disk", "broken", "lost"]

MODEL_FILE = "model.onnx"
FILES_VARIABLE = "ONNX_BISECT_FILES"
VIEW_VARIABLE = "ONNX_BISECT_VIEW"  # with `in_place_of`: the root of the view, below which each path is as it really is
FILES_TOKEN = "\0files"  # stands for the folder of the job's files, where no shell is there to expand a variable
OUTPUTS_TOKEN = "\0outputs"


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int


@dataclass(frozen=True)
class Part:
    """A stretch of a file that other jobs' files have too, so that another machine needs it only once."""

    offset: int
    length: int
    digest: str


@dataclass(frozen=True)
class File:
    content: bytes | Path  # a path is too large to copy for each run: it is moved in, and back if it is unchanged
    parts: tuple[Part, ...] = ()
    borrowed: bool = False  # the path is the user's, and must neither move nor change: each run gets a copy

    @property
    def is_moved(self) -> bool:
        return isinstance(self.content, Path) and not self.borrowed

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    def read(self, offset: int, length: int) -> bytes:
        if isinstance(self.content, bytes):
            return self.content[offset : offset + length]
        with self.content.open("rb") as file:
            file.seek(offset)
            return file.read(length)


@dataclass(frozen=True)
class Warm:
    """The same command in a form that a process can fork for, once it has imported `modules`."""

    python: tuple[str, ...]  # the interpreter and its flags
    arguments: tuple[str, ...]  # a script, `-m` or `-c`, and what follows
    modules: tuple[str, ...]
    env: tuple[tuple[str, str], ...] = ()
    learns: bool = False  # nobody named the modules: they are a first guess, and a run shows the others
    only_launches: bool = False  # the converter is a program that the fork starts, so each run is as good as cold


@dataclass(frozen=True)
class Halves:
    """A command in two halves: the converter, and our own check of what that wrote, which can always be a fork."""

    converter: tuple[str, ...]
    check: Warm  # it gets the converter's folder of files as `FILES_TOKEN`, and writes into `OUTPUTS_TOKEN`


@dataclass(frozen=True)
class Job:
    """A command and its files. The variable `FILES_VARIABLE` names the folder in which the command finds them."""

    argv: tuple[str, ...]
    files: Mapping[str, File] = field(default_factory=dict)  # by their paths in that folder
    limits: Limits = Limits(0, 0)
    env: Mapping[str, str] = field(default_factory=dict)
    mirror: Path | None = None  # the working folder shows this folder's entries; without it, the job's files
    results: Path | None = None  # receives the job's `outputs` folder
    audit: bool = False  # also record the files that were read, which is slower
    warm: Warm | None = None  # with `halves`, of the first half
    halves: Halves | None = None  # a runner may run these in the place of `argv`
    in_place_of: Path | None = None  # the user's model. A command that opens it gets the job's
    model: str = MODEL_FILE  # which of the files is the model

    def __post_init__(self) -> None:
        for name in (self.model, *self.files):
            if name.startswith("/") or ".." in PurePosixPath(name).parts:
                raise ValueError(f"{name!r} leads out of a job's folder")


@dataclass(frozen=True, eq=False)
class Task:
    """More that an oracle is given beside a model and its samples, and how to measure what it then writes."""

    files: Mapping[str, File]
    digest: str  # of the files, and of the measure
    measure: Callable[[Path], Mapping[str, Any]]  # from the folder of outputs, to what JSON can hold


@dataclass(frozen=True)
class Frame:
    path: str
    offset: int  # the address in the module's own ELF file
    build: str  # tells builds of the module apart

    @property
    def module(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class Crash:
    signal: int
    frames: tuple[Frame, ...] = ()
    overflow: bool = False  # of the stack
    is_program: bool = True  # and not a mere fork of its parent
    given_model: bool = False  # its command line names a model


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
    warm: bool = False
    crashes: tuple[Crash, ...] = ()  # of processes below the command, which may or may not have ended the run
    measured: Mapping[str, Any] | None = None  # by the run's `Task`, if it exited with 0

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Observation":
        def frames(holder: Mapping[str, Any]) -> tuple[Frame, ...]:
            return tuple(Frame(**frame) for frame in holder["frames"])

        nested = {
            "frames": frames(data),
            "crashes": tuple(Crash(**{**crash, "frames": frames(crash)}) for crash in data.get("crashes", ())),
            "read": tuple(data["read"]),
            "refused": tuple(data["refused"]),
            "difference": data["difference"] and Difference(**data["difference"]),
        }
        return cls(**{**data, **nested})


class Cancelled(Exception):
    """The run was called off."""


class OutOfTime(Exception):
    """`--max-time` is used up."""


class Unreachable(Exception):
    """The machines that run jobs cannot be used. The arguments are the cause and the way on."""


Cancel = threading.Event
