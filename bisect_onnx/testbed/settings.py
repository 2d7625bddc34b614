"""What the user chose, checked once."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import BadInput
from ..failures.signature import MATCHES, Match

if TYPE_CHECKING:
    from ..model.samples.given import InMemory

SANDBOXES = ("auto", "strict", "network", "off")


@dataclass(frozen=True)
class Settings:
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    inputs: "Path | InMemory | None" = None
    match: Match = "site"
    expect: str | None = None
    compare: bool = False
    rtol: float | None = None
    atol: float | None = None
    timeout: float | None = None
    memory_limit: int | None = None
    sandbox: str = "auto"
    strategy: str = "default"
    max_time: float | None = None
    seed: int = 0
    keep_names: bool = False
    include_script: bool = False
    jobs: int | None = None
    repeat: int | None = None
    remote: str | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        for flag, value, choices in (("--match", self.match, MATCHES), ("--sandbox", self.sandbox, SANDBOXES)):
            if value not in choices:
                raise BadInput(f"There is no {flag} {value}.", f"Use one of: {', '.join(choices)}")
        limits = {"--timeout": self.timeout, "--memory-limit": self.memory_limit, "--max-time": self.max_time}
        limits |= {"--jobs": self.jobs, "--repeat": self.repeat}
        for flag, number in (limits | {"--rtol": self.rtol, "--atol": self.atol, "--seed": self.seed}).items():
            if number is not None and not (math.isfinite(number) and (number > 0 if flag in limits else number >= 0)):
                raise BadInput(
                    f"{flag} cannot be {number}.", f"Give a number {'above' if flag in limits else 'from'} 0."
                )
        if self.remote and self.cluster:
            raise BadInput("--remote and --cluster both say where the oracle runs.", "Leave one of them out.")
        if self.remote is not None and not re.fullmatch(r"[^\s-]\S*", self.remote):
            raise BadInput(f"--remote {self.remote!r} is not a host.", "Write it as for ssh: user@host")
        if not self.compare and (self.rtol, self.atol) != (None, None):
            raise BadInput("--rtol and --atol have no effect without --compare.", "Add --compare.")
        for name, shape in self.input_shapes.items():
            if any(size < 0 for size in shape):
                raise BadInput(
                    f"--input-shape gives {name or 'the input'} a negative size.",
                    "Give concrete sizes, as in x:1x3x48x320.",
                )
        try:
            re.compile(self.expect or "")
        except re.error as error:
            raise BadInput(
                f"--expect is not a regular expression: {error}.", "Put a backslash before ( ) [ ] * + ? to match them."
            ) from None

    @property
    def pattern(self) -> re.Pattern[str] | None:
        return re.compile(self.expect, re.MULTILINE) if self.expect else None
