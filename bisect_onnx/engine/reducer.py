"""The best model so far, and the test that a candidate must pass to take its place."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..model import validity
from ..model.edits import Edit, candidate
from ..model.files import Pack, Rendered, render
from ..model.size import is_smaller
from ..model.study import Study
from ..model.weights import Inapplicable, TooLarge
from ..oracles.reference import NoReference
from ..oracles.signature import Judge, Verdict
from ..runners.job import Observation
from .examiner import Examiner, OutOfTime

CLEAR_OF_NOISE = 10.0  # tolerances
LEAST_CHECK_SECONDS, CHECK_SLOWDOWN = 20.0, 10


@dataclass(frozen=True)
class Hooks:
    improved: Callable[[Rendered], None]
    observed: Callable[[Rendered, Observation, Verdict], None]


class Reducer:
    def __init__(
        self, best: Rendered, seen: Observation, examiner: Examiner, judge: Judge, shared: Pack | None, hooks: Hooks
    ) -> None:
        self.examiner, self.judge, self._shared, self._hooks = examiner, judge, shared, hooks
        self.checks: set[str] = set()
        self._invalid: set[tuple[str, str]] = set()
        self._margin = 1.0
        self._check_seconds = validity.SECONDS
        start = time.monotonic()
        self.take(best, seen)
        self._check_seconds = max(LEAST_CHECK_SECONDS, CHECK_SLOWDOWN * (time.monotonic() - start))

    def take(self, best: Rendered, seen: Observation, loosen: bool = False) -> None:
        """Validity only tightens: from now on, candidates must pass whatever this model passes."""
        self.best, self.seen, self.study = best, seen, Study(best.model)
        if loosen:  # going back to an earlier model
            self.checks = set()
        self.checks |= self._passed(set(validity.CHECKS) - self.checks, best)
        if seen.difference:
            # A difference must not drift down to the tolerance, where rounding alone would keep it alive.
            self._margin = min(CLEAR_OF_NOISE, max(self._margin, seen.difference.excess / 2))

    def attempt(self, edits: Iterable[Edit], patient: bool = False, base: Study | None = None) -> Verdict | None:
        """Keep the candidate if it fails in the same way. None if it is invalid or no smaller.

        The edits are made to `base`, which is by default the best model.
        """
        if time.monotonic() > self.examiner.deadline:
            raise OutOfTime
        try:
            rendered = self.build(edits, base)
        except TooLarge:
            return Verdict.UNKNOWN
        except Inapplicable:
            return None
        result = self.test(rendered, patient) if is_smaller(rendered, self.best) else None
        if result is None:
            return None
        verdict, seen = result
        if verdict is Verdict.SAME:
            self.take(rendered, seen)
            self._hooks.improved(rendered)
        return verdict

    def build(self, edits: Iterable[Edit], base: Study | None = None) -> Rendered:
        return render(candidate(base or self.study, edits), self._shared)

    def test(self, rendered: Rendered, patient: bool = False) -> tuple[Verdict, Observation] | None:
        """The verdict, or None for an invalid model. With `patient`, an unknown verdict gets a second, longer run."""
        known = self.examiner.known(rendered, patient)
        seen = known[-1] if known else None
        if seen and patient and len(known) == 1 and self.verdict(seen) is Verdict.UNKNOWN:
            seen = None
        if (seen is None or self.verdict(seen) is Verdict.SAME) and not self.is_valid(rendered):
            return None
        try:
            seen = seen or self.examiner.run(rendered, patient=patient)
        except NoReference:
            return None
        self._hooks.observed(rendered, seen, self.verdict(seen))
        return self.verdict(seen), seen

    def verdict(self, seen: Observation) -> Verdict:
        verdict = self.judge.verdict(seen)
        faint = verdict is Verdict.SAME and seen.difference and seen.difference.excess < self._margin
        return Verdict.OTHER if faint else verdict

    def is_valid(self, rendered: Rendered) -> bool:
        key = rendered.digest, rendered.inputs_digest
        if key not in self._invalid and self._passed(self.checks, rendered) != self.checks:
            self._invalid.add(key)
        return key not in self._invalid

    def _passed(self, checks: set[str], rendered: Rendered) -> set[str]:
        return validity.passed(checks, self.examiner.stage.put(rendered), rendered.model.samples, self._check_seconds)
