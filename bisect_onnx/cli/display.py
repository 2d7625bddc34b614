"""Progress on standard error: a live line on a terminal, plain lines elsewhere."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ..output.text import count, printable, shortened
from ..testbed.progress import OUR_BUG, Listener, Progress

HEARTBEAT_SECONDS = 60.0
LONGEST_LINE = 400


def complain(message: str) -> None:
    print("error: " + "\n       ".join(map(printable, message.split("\n"))), file=sys.stderr)


def _describe(progress: Progress, seconds: float) -> str:
    sizes = progress.standing or f"{count(progress.nodes, 'node')}, {count(progress.bytes, 'byte')}"
    clock = _clock(seconds)
    if progress.seconds_left is not None:
        left = progress.seconds_left - (seconds - progress.seconds)
        clock += f" ({_clock(math.ceil(left))} left)" if left > 0 else " (time is up)"
    return f"{clock}  {sizes}  {count(progress.oracle_calls, 'call')}  {progress.step}"


def _clock(seconds: float) -> str:
    return f"{int(seconds // 60)}:{int(seconds % 60):02}"


class Display(Listener):
    def fault(self, text: str) -> None:
        self.say(f"{OUR_BUG} {text}")


class PlainDisplay(Display):
    """A line for each gain, and one now and then to show that it is alive."""

    def __init__(self, verbose: bool = False) -> None:
        self._verbose = verbose
        self._last: Progress | None = None

    def detail(self, text: str) -> None:
        if self._verbose:
            self.say(text)

    def say(self, text: str) -> None:
        print(printable(shortened(text, LONGEST_LINE)), file=sys.stderr, flush=True)

    def update(self, progress: Progress) -> None:
        last = self._last
        same = last and (last.nodes, last.bytes, last.standing) == (progress.nodes, progress.bytes, progress.standing)
        if not (last and same and progress.seconds - last.seconds < HEARTBEAT_SECONDS):
            self._last = progress
            self.say(_describe(progress, progress.seconds))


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
        self._spinner.update(text=Text(_describe(state[0], time.monotonic() - state[1]) if state else "starting"))
        return self._spinner


@contextmanager
def progress_display(verbose: bool) -> Iterator[Listener]:
    console = Console(stderr=True)
    if verbose or not sys.stderr.isatty() or console.is_dumb_terminal:
        yield PlainDisplay(verbose)
        return
    display = LiveDisplay(console)
    with Live(display, console=console, transient=True, refresh_per_second=5, redirect_stdout=False):
        yield display
