"""Progress on a terminal: one line that is drawn again and again."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ..output.text import printable, shortened
from ..testbed.progress import Progress
from .display import LONGEST_LINE, Display, PlainDisplay, describe


class LiveDisplay(Display):
    def __init__(self, console: Console) -> None:
        self._console, self._spinner = console, Spinner("line")
        self._state: tuple[Progress, float] | None = None

    def say(self, text: str) -> None:
        self._console.print(Text(printable(shortened(text, LONGEST_LINE))), soft_wrap=True)

    def update(self, progress: Progress) -> None:
        self._state = progress, time.monotonic() - progress.seconds

    def __rich__(self) -> Spinner:
        state = self._state
        self._spinner.update(text=Text(describe(state[0], time.monotonic() - state[1]) if state else "starting"))
        return self._spinner


@contextmanager
def live_display() -> Iterator[Display]:
    console = Console(stderr=True)
    if console.is_dumb_terminal:
        yield PlainDisplay()
        return
    display = LiveDisplay(console)
    with Live(display, console=console, transient=True, refresh_per_second=5, redirect_stdout=False):
        yield display
