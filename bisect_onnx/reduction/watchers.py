"""Who is told of a reduction's steps: the display, and whoever keeps its results."""

import time
from collections.abc import Callable

from ..failures.signature import Failure
from ..model.files.render import Candidate
from ..model.samples.properties import Properties
from ..testbed.progress import Listener, Progress
from ..testbed.testbed import Testbed
from ..testbed.verdicts import Judged, Passed, Same, Trial
from .baseline import Baseline
from .goal import Retry
from .reduced import Reduced


class Watcher:
    """Ignores all that a search tells it."""

    def began(self, step: str) -> None: ...

    def tried(self, edit: str, trial: Trial) -> None: ...

    def improved(self, best: Candidate) -> None: ...


class Unpublished(Watcher):
    """For a search on the side, whose best models are not the reduction's."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def tried(self, edit: str, trial: Trial) -> None:
        self._watcher.tried(edit, trial)


class ProgressWatcher(Watcher):
    """Follows a whole reduction, and shows its progress to the user."""

    def __init__(self, testbed: Testbed, listener: Listener) -> None:
        self.testbed, self.listener = testbed, listener
        self.passed: set[Properties] = set()  # of the candidates that passed
        self._began, self._earlier_calls = time.monotonic(), testbed.calls
        self._step, self._extent = "first run", (0, 0)

    def restarted(self, retry: Retry) -> None:
        if retry.reason:
            self.listener.say(retry.reason)

    def started(self, baseline: Baseline, start: Same) -> None:
        self.improved(start.candidate)

    def began(self, step: str) -> None:
        self._step = step
        self.listener.update(self.progress())

    def tried(self, edit: str, trial: Trial) -> None:
        if isinstance(trial, Passed):
            self.passed.add(Properties.of(trial.candidate.model.proto))
        size = " ({:,} nodes, {:,} bytes)".format(*trial.candidate.extent) if isinstance(trial, Judged) else ""
        self.log(f"{self._step} {edit}{size}: {trial.why}")
        self.listener.update(self.progress())

    def improved(self, best: Candidate) -> None:
        self._extent = best.extent
        self.listener.update(self.progress())

    def found_trigger(self, trigger: Same, failure: Failure) -> None:
        """The original has this trigger too, beside the one that is delivered."""

    def rehearsal(self, baseline: Baseline, last: Same, at_once: bool) -> Callable[[], bool] | None:
        """Run `last` as its reader will, in a new process. What this returns waits, and says if that failed alike.

        None if there is no such run. Unless it is wanted `at_once`, it starts only if there is room beside others.
        """

    def confirmed(self, baseline: Baseline, best: Same) -> None:
        self.improved(best.candidate)

    def answered(self, reduced: Reduced) -> None:
        """All but the explanation is known, which is looked for next."""

    def log(self, line: str) -> None:
        self.listener.detail(line)

    def progress(self) -> Progress:
        seconds, most = time.monotonic() - self._began, self.testbed.settings.max_time
        calls = self.testbed.calls - self._earlier_calls
        return Progress(*self._extent, calls, seconds, self._step, most - seconds if most else None)
