"""What a running command tells the user."""

import warnings
from dataclasses import dataclass

OUR_BUG = "Please report this bug in onnx-bisect."


@dataclass(frozen=True)
class Progress:
    nodes: int
    bytes: int
    oracle_calls: int
    seconds: float
    step: str
    seconds_left: float | None = None  # of --max-time
    standing: str = ""  # shown in place of the sizes, where a search is not for a small model


class Listener:
    """Ignores all but our own faults. The command line has listeners that show the rest."""

    def say(self, text: str) -> None: ...

    def detail(self, text: str) -> None:
        """A line for `--verbose`."""

    def fault(self, text: str) -> None:
        """A bug of ours that the run gets over."""
        warnings.warn(f"{OUR_BUG} {text}", RuntimeWarning, stacklevel=1)

    def update(self, progress: Progress) -> None: ...


@dataclass(frozen=True)
class Quiet(Listener):
    """Listens to a step inside a command, and shows its words only with `--verbose`."""

    listener: Listener
    shows_progress: bool = True

    def say(self, text: str) -> None:
        self.listener.detail(text)

    def detail(self, text: str) -> None:
        self.listener.detail(text)

    def update(self, progress: Progress) -> None:
        if self.shows_progress:
            self.listener.update(progress)
