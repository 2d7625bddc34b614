"""Search for the nodes to keep in float, and remember each attempt."""

import math
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..errors import NoFailure, UnusableOracle
from ..search.ranked import TooMany, few, without_needless
from ..testbed.progress import Listener, Progress
from .measure import RUINED
from .quantizer import Attempt, Quantizer
from .ranking import MANY, Ranking, Wiring

Ending: TypeAlias = Literal["minimal", "float misses", "most of the model", "unsteady", "no verdict", "cut short"]


@dataclass(frozen=True)
class Answer:
    ending: Ending
    before: Attempt
    best: Attempt
    attempts: dict[frozenset[int], Attempt]
    is_confirmed: bool  # a cold run has shown `best`

    @property
    def in_float(self) -> Attempt:
        """The largest set that was tried."""
        return self.attempts[max(self.attempts, key=len)]

    @property
    def problem(self) -> str:
        """Why the last run that gave no results did not."""
        return next((tried.problem for tried in reversed(self.attempts.values()) if tried.problem), "")

    def without(self, number: int) -> Attempt | None:
        return self.attempts.get(self.best.keep - {number})


class Search:
    """After an interruption, `answer` still gives the best set so far."""

    def __init__(self, quantizer: Quantizer, listener: Listener, began: float) -> None:
        self._quantizer, self._listener, self._began = quantizer, listener, began
        self._attempts: dict[frozenset[int], Attempt] = {}
        self._ending: Ending = "cut short"
        self._best: Attempt | None = None
        self._is_confirmed, self._step = False, "quantizing every node"

    def begin(self) -> None:
        """Quantize every node. Raises if that gives no results, or accurate ones."""
        quantizer, settings, oracle = self._quantizer, self._quantizer.testbed.settings, self._quantizer.testbed.oracle
        self.show()
        before = quantizer.first(self._began + (settings.max_time or math.inf))
        if before.problem:
            advice = ["If it cannot convert the model, try: onnx-bisect workaround"] if before.is_known else []
            raise UnusableOracle(f"{oracle.label} gives no results for this model: {before.problem}", *advice)
        if before.is_accurate:
            raise NoFailure(
                f"The model is accurate as it is. Its error is {before.error:.2g}, within {quantizer.bound:g}.",
                *(oracle.assumptions([]) if oracle.spec.preset else []),
                "Tighten the bound with --max-error, or say what counts with --metric.",
            )
        self._record(before)

    def run(self, ranking: Ranking, wiring: Wiring) -> None:
        self._ending = self._search(ranking, wiring)
        if self._ending == "unsteady" and self._quantizer.testbed.is_warm(self._quantizer.policy):
            self._listener.say("A new process gives another error than a warm one. Starting again with cold runs.")
            self._quantizer.policy = self._quantizer.testbed.cold(self._quantizer.policy)
            before, self._attempts, self._ending = self._attempts[frozenset()], {}, "cut short"
            self._best = self._attempts[frozenset()] = before
            self._ending = self._search(ranking, wiring)

    def _search(self, ranking: Ranking, wiring: Wiring) -> Ending:
        self.show("searching")
        try:
            kept = few(ranking.order, ranking.guess, wiring.graph, self._first_accurate, ranking.is_most)
        except TooMany:
            return "most of the model"
        if kept is None:
            return "no verdict" if self._attempts[frozenset(ranking.order)].problem else "float misses"
        kept = without_needless(kept, self._first_accurate, self._doubt)
        if ranking.is_most(dict.fromkeys(kept, 1.0)):
            return "most of the model"
        if not (last := self._confirm(frozenset(kept))).is_accurate:
            return "unsteady" if last.is_known else "no verdict"
        return "minimal" if all(self._attempts[last.keep - {number}].is_known for number in kept) else "no verdict"

    def finish(self) -> Answer:
        """A set that meets the bound gets its last run, also if the search did not come to its end."""
        if self._best and self._best.is_accurate and not self._is_confirmed:
            self._confirm(self._best.keep)
        return self.answer

    def _confirm(self, keep: frozenset[int]) -> Attempt:
        self.show("confirming")
        self._best = self._attempts[keep] = self._quantizer.last(keep)
        self._is_confirmed = self._best.is_accurate
        return self._best

    @property
    def answer(self) -> Answer:
        assert self._best
        return Answer(self._ending, self._attempts[frozenset()], self._best, dict(self._attempts), self._is_confirmed)

    def _first_accurate(self, tries: Iterable[list[int]]) -> int | None:
        sets = list(map(frozenset, tries))
        with closing(self._quantizer.each([keep for keep in dict.fromkeys(sets) if keep not in self._attempts])) as new:
            for position, keep in enumerate(sets):
                if keep not in self._attempts:
                    self._record(next(new))
                if self._attempts[keep].is_accurate:
                    return position
        return None

    def _doubt(self, number: int) -> float:
        """Higher, the lower the error was when this node alone of the best set was last left out."""
        assert self._best
        rest, latest = self._best.keep - {number}, reversed(self._attempts.values())
        return -next((tried.error for tried in latest if rest <= tried.keep and number not in tried.keep), 0.0)

    def _record(self, attempt: Attempt) -> None:
        self._attempts[attempt.keep] = attempt
        is_slow = len(attempt.keep) > MANY and self._quantizer.policy.best_seconds > 1
        if is_slow and attempt.is_accurate and not (self._best and self._best.is_accurate):
            self._listener.say(
                f"{len(attempt.keep)} nodes are enough. Making that fewer takes some calls for each. "
                "Ctrl-C delivers the best set so far."
            )
        self._best = min([self._best or attempt, attempt], key=_badness)
        outcome = " ".join(attempt.problem.split()) or f"the error is {attempt.error:.3g}"
        self._listener.detail(f"With {len(attempt.keep)} in float, {outcome}.")
        self.show()

    def show(self, step: str | None = None) -> None:
        testbed, best, self._step = self._quantizer.testbed, self._best, step or self._step
        seconds, most = time.monotonic() - self._began, testbed.settings.max_time
        error = "unbounded" if best and best.error >= RUINED else best and f"{best.error:.2g}"
        standing = f"{len(best.keep):,} in float, error {error}" if best else "error not known yet"
        self._listener.update(Progress(0, 0, testbed.calls, seconds, self._step, most and most - seconds, standing))


def _badness(attempt: Attempt) -> tuple[float, ...]:
    """Accurate sets come first, by their size. The others go by their error."""
    return (0, len(attempt.keep), attempt.error) if attempt.is_accurate else (1, attempt.error, len(attempt.keep))
