"""When to split: after the search for cures, and also during it if it takes long."""

import time
from functools import partial

from ...errors import Error
from ...runners.job import OutOfTime
from ...testbed.progress import Listener
from ..knowledge import Knowledge
from ..reviser import Reviser
from ..stages import Stages
from ..standing import Standing
from .results import NoSplit, Split
from .splitter import Splitter

# After this share of the time, or this many oracle calls, the search pauses for a split, and then goes on.
SHARE_FOR_CURES, CALLS_FOR_CURES = 0.6, 150
# It ends after this many calls, if the split has this share of the work on the device.
MOST_CALLS, GOOD_SHARE = 300, 0.9
ENDED = "The search for cures took long, and the split needs no more. Run the same command again to search further."


class SplitIsEnough(Exception):
    """The search is to end. It has long been at nodes that the host can have."""


class BestSplit:
    """Whatever ends the run, `split` has what can be delivered, or `why_none` says why there is nothing."""

    def __init__(
        self, standing: Standing, reviser: Reviser, stages: Stages, knowledge: Knowledge, listener: Listener
    ) -> None:
        self._standing, self._stages, self._listener = standing, stages, listener
        self._splitter = partial(Splitter, standing, reviser, stages, knowledge, listener, passed={})
        self._late = time.monotonic() + SHARE_FOR_CURES * (stages.policy.deadline - time.monotonic())
        self._tried: object = None  # what was known at the latest try
        self._is_busy = False
        self.split: Split | None = None
        self.why_none = "the run was cut short."
        self.caveats: list[str] = []  # about the search

    def between_runs(self) -> None:
        """Called during the search. Raises `SplitIsEnough` and `OutOfTime`."""
        standing, calls = self._standing, self._stages.calls
        has_cure = any(found and not found.aside for found in (standing.passing, standing.unconfirmed))
        if self._is_busy or has_cure:
            return
        if self.split:
            is_good = self.split.device_share >= GOOD_SHARE and not standing.unconfirmed
            if is_good and calls > MOST_CALLS and any(blocker.repro for blocker in standing.result.blockers):
                self.caveats.append(ENDED)
                raise SplitIsEnough
        elif calls > CALLS_FOR_CURES or time.monotonic() > self._late:
            known = [entry.choices for entry in standing.resisting()] or standing.result.revision.gains
            if known != self._tried:
                self._tried = known
                self._listener.say("This takes long. Trying to split the model before the search goes on.")
                self._make(is_cut_short=not standing.unconfirmed)

    def make(self) -> None:
        """Called when the search has ended with blockers. Raises `OutOfTime`."""
        self._make(is_cut_short=False)

    def _make(self, is_cut_short: bool) -> None:
        self._is_busy = True
        try:
            found = self._splitter().run(is_cut_short)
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
