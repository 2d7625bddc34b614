"""What a running reduction tells whoever is watching. These classes ignore nearly all of it."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..model.files.render import Candidate
    from .verdicts import Trial

OUR_BUG = "Please report this bug in onnx-bisect."


@dataclass(frozen=True)
class Progress:
    nodes: int
    bytes: int
    oracle_calls: int
    seconds: float
    step: str
    seconds_left: float | None = None  # of --max-time


class Listener:
    """The user's side."""

    def say(self, text: str) -> None: ...

    def detail(self, text: str) -> None:
        """A line for `--verbose`."""

    def fault(self, text: str) -> None:
        """A bug of ours that the run gets over."""
        warnings.warn(f"{OUR_BUG} {text}", RuntimeWarning, stacklevel=1)

    def update(self, progress: Progress) -> None: ...


class Watcher:
    """The side that keeps the results."""

    def began(self, step: str) -> None: ...

    def tried(self, edit: str, trial: Trial) -> None: ...

    def improved(self, best: Candidate) -> None: ...
