"""Progress on standard error: plain lines. `live` has the one for a terminal."""

import math
import sys

from ..output.text import count, printable, shortened
from ..testbed.progress import OUR_BUG, Listener, Progress

HEARTBEAT_SECONDS = 60.0
LONGEST_LINE = 400


def complain(message: str) -> None:
    print("error: " + "\n       ".join(map(printable, message.split("\n"))), file=sys.stderr)


def describe(progress: Progress, seconds: float) -> str:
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
            self.say(describe(progress, progress.seconds))
