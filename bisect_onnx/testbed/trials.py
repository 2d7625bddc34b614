"""The one loop that asks the oracle until there is a verdict.

It checks that a candidate is valid, recalls stored runs, makes as many new ones as the policy wants, and lets a goal
judge them.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

from ..model.files.render import Candidate
from ..model.running.reference import NoReference
from ..runners.worker import Exhausted
from .policy import USUAL, Policy, RunMode
from .testbed import Call, Testbed
from .verdicts import Failed, Goal, Invalid, Same, Trial, Unknown

T = TypeVar("T")
G = TypeVar("G", bound=Goal)


@dataclass(frozen=True)
class _Pending:
    """A valid candidate. Its first run may have been started ahead of its turn."""

    candidate: Candidate
    call: Call | None = None


@dataclass(frozen=True)
class Trials(Generic[G]):
    testbed: Testbed
    policy: Policy
    goal: G
    checks: frozenset[str] = frozenset()  # that a candidate must pass

    def verdict(
        self, candidate: Candidate, mode: RunMode = USUAL, meanwhile: Callable[[], object] | None = None
    ) -> Trial:
        """`meanwhile` is work that can be done while the oracle runs. It is left out if there is no such time."""
        if meanwhile and self.testbed.can_overlap(candidate) and not self.known(candidate, mode):
            if rejection := self.rejection(candidate, mode):
                return rejection
            started = _guarded(self.testbed.start, candidate, self.policy, mode, True)
            if not isinstance(started, Call):
                return started
            meanwhile()
            return _guarded(self._end, _Pending(candidate, started), mode)
        [trial] = self.each([candidate], mode)
        return trial

    def each(
        self, candidates: Iterable[Candidate | Trial], mode: RunMode = USUAL, hopeful: bool = False
    ) -> Generator[Trial]:
        """Yield a trial for each candidate, in order. Later ones run ahead, until the generator is closed.

        If the caller is `hopeful` that the first run is all that it needs, none runs ahead of that one.
        """
        window: deque[Trial | _Pending] = deque()
        try:
            for item in self._checked_ahead(candidates, mode):
                window.append(_guarded(self._begin, item, mode, window) if isinstance(item, Candidate) else item)
                has_started = isinstance(window[-1], _Pending) and window[-1].call
                while window and (hopeful or self._must_wait(window)):
                    yield _guarded(self._end, window.popleft(), mode)
                hopeful = hopeful and not has_started
            while window:
                yield _guarded(self._end, window.popleft(), mode)
        finally:
            for left in window:
                if isinstance(left, _Pending) and left.call:
                    self.testbed.drop(left.call)

    def run(self, candidate: Candidate, mode: RunMode) -> Trial:
        """One new run, whatever is known."""
        return _guarded(lambda: self.goal.judge(candidate, self.testbed.run(candidate, self.policy, mode)))

    def start_early(self, candidate: Candidate, mode: RunMode) -> None:
        """For a patient `verdict` that will probably be asked for later."""
        if self.testbed.can_overlap(candidate) and not (self.known(candidate, mode) or self.rejection(candidate, mode)):
            _guarded(self.testbed.start_early, candidate, self.policy, mode)

    @property
    def cold(self) -> Self:
        """Trials for a pass that is reported. A fork skips Python's teardown, in which a converter may crash."""
        return replace(self, policy=self.testbed.cold(self.policy))

    def known(self, candidate: Candidate, mode: RunMode) -> list[Trial]:
        runs = [] if mode.anew else self.testbed.known(candidate, self.policy, mode)
        return [self.goal.judge(candidate, run) for run in runs]

    def rejection(self, candidate: Candidate, mode: RunMode = USUAL) -> Invalid | Unknown | None:
        if not self.checks:  # the candidate may not even have samples
            return None
        bound = self.policy.bound(mode)
        why = _guarded(self.testbed.validator.objection, candidate, self.checks, bound)
        return Invalid(why) if isinstance(why, str) else why

    def _checked_ahead(self, items: Iterable[Candidate | Trial], mode: RunMode) -> Iterable[Candidate | Trial]:
        validator, bound = self.testbed.validator, self.policy.bound(mode)
        return validator.ahead(items, self.checks, self.policy, bound, lambda item: not self.known(item, mode))

    def _must_wait(self, window: deque[Trial | _Pending]) -> bool:
        pending, jobs = [item for item in window if isinstance(item, _Pending)], self.policy.jobs
        if not (isinstance(window[0], _Pending) and window[0].call) or len(pending) > 2 * jobs:
            return True
        return sum(bool(item.call) for item in pending) >= jobs or not self.testbed.can_overlap(pending[-1].candidate)

    def _begin(self, candidate: Candidate, mode: RunMode, window: Iterable[Trial | _Pending]) -> Trial | _Pending:
        testbed, settled = self.testbed, self._settled(self.known(candidate, mode), mode)
        if settled and not isinstance(settled, Same):
            return settled
        if rejection := self.rejection(candidate, mode):
            return rejection
        ahead = {testbed.key(item.candidate) for item in window if isinstance(item, _Pending)}
        if settled or testbed.key(candidate) in ahead or not testbed.can_overlap(candidate) or mode.patient:
            return _Pending(candidate)
        return _Pending(candidate, testbed.start(candidate, self.policy))

    def _end(self, item: Trial | _Pending, mode: RunMode) -> Trial:
        if not isinstance(item, _Pending):
            return item
        trials, call = self.known(item.candidate, mode), item.call
        while call or not (trial := self._settled(trials, mode)):
            run = self.testbed.finish(call) if call else self.testbed.run(item.candidate, self.policy, mode)
            trials, call = [*trials, self.goal.judge(item.candidate, run)], None
            if isinstance(trials[-1], Unknown):
                return trials[-1]
        return trial

    def _settled(self, trials: list[Trial], mode: RunMode) -> Trial | None:
        """The trial that decides, or None if it takes another run. A patient mode asks twice for a verdict."""
        decisive = (Failed, Same) if self.policy.repeat > 1 else (Failed,)
        if failing := [trial for trial in trials if isinstance(trial, decisive)]:
            return failing[-1]
        if trials and isinstance(trials[-1], Unknown):
            return None if mode.patient and len(trials) == 1 else trials[-1]
        return trials[-1] if len(trials) >= self.policy.repeat else None


def _guarded(step: Callable[..., T], *arguments: object) -> T | Invalid | Unknown:
    try:
        return step(*arguments)
    except NoReference as error:
        return Invalid(f"onnxruntime gives nothing to compare with: {error}")
    except Exhausted as death:
        return Unknown(f"our own check did not finish: {death}")
