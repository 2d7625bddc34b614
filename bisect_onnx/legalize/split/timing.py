"""When to split: after the search for cures, and also during it if that search may use up `--max-time`."""

import time

from ...errors import Error
from ...runners.job import OutOfTime
from ...testbed.progress import Listener
from ..standing import Standing
from .results import NoSplit, Split
from .splitter import Splitter

SHARE_FOR_CURES = 0.6  # of the time. After that, the search pauses for a split, and then goes on


class BestSplit:
    """Whatever ends the run, `split` has what can be delivered, or `why_none` says why there is nothing."""

    def __init__(self, splitter: Splitter, standing: Standing, deadline: float, listener: Listener) -> None:
        self._splitter, self._standing, self._listener = splitter, standing, listener
        self._late = time.monotonic() + SHARE_FOR_CURES * (deadline - time.monotonic())
        self._tried: list[list[set[int]]] = []  # the nodes that resisted a cure at the latest try
        self._is_busy = False
        self.split: Split | None = None
        self.why_none = "the run was cut short."

    def make_if_late(self) -> None:
        """Called between the runs of the search. A model that is in its last checks needs the time more."""
        standing = self._standing
        if (
            self._is_busy
            or self.split
            or time.monotonic() < self._late
            or (standing.unconfirmed and not standing.unconfirmed.aside)
        ):
            return
        resisting = [entry.choices for entry in standing.resisting()]
        if resisting and resisting != self._tried:
            self._tried = resisting
            self._listener.say("Time is getting short. Splitting the model around what has had no cure so far.")
            self._make(is_cut_short=not standing.unconfirmed)

    def make(self) -> None:
        """Called when the search has ended with blockers. Raises `OutOfTime`."""
        self._make(is_cut_short=False)

    def _make(self, is_cut_short: bool) -> None:
        self._is_busy = True
        try:
            found = self._splitter.run(self._standing, is_cut_short)
        except NoSplit as why:
            self.why_none = str(why)
        except OutOfTime:
            self.why_none = "--max-time was used up. Run the same command again to go on."
            raise
        except (Error, OSError, MemoryError):
            raise
        except Exception as error:  # it must not cost the user the cures and the repros
            self._listener.fault(f"Splitting raised {error!r:.300}, so there is no split.")
            self.why_none = "onnx-bisect has a bug there. Please report it."
        else:
            self.split = max(found, self.split or found, key=_merit)
        finally:
            self._is_busy = False


def _merit(split: Split) -> tuple[float, int]:
    return round(split.device_share, 2), -len(split.stages)
