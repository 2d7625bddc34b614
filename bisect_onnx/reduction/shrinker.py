"""The best model so far, and the candidates that may take its place."""

import gc
import reprlib
import time
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from ..model.analysis import Analysis
from ..model.editing.edits import Edit, edited
from ..model.files.render import Candidate, Pack, render
from ..model.model import Model
from ..model.structure import is_stripped
from ..model.tensors.weights import Inapplicable, TooCostly
from ..runners.job import OutOfTime
from ..testbed.policy import USUAL, RunMode, check_seconds_for
from ..testbed.trials import Trials
from ..testbed.verdicts import Invalid, NoGain, Other, Same, Trial, Unknown
from .goal import SameFailure
from .twin import padded_twin, twin
from .watchers import Watcher

FALLBACKS = 8  # earlier models to fall back on, should the last one not fail again


class Shrinker:
    def __init__(
        self,
        trials: Trials[SameFailure],
        start: Same,
        shared: Pack | None,
        watcher: Watcher,
        analysis: Analysis | None = None,
    ) -> None:
        """`analysis` spares some work, if it is that of the model to start from."""
        self.trials, self.watcher, self._shared = trials, watcher, shared
        self.history: deque[Same] = deque(maxlen=FALLBACKS)
        self.unpolished: Same | None = None
        self._near_misses = 0
        self._crashing: set[str] = set()
        self._too_costly: dict[tuple[Hashable, ...], Unknown] = {}
        self.take(start)
        if analysis and analysis.model is start.candidate.model:
            self.analysis, self._crashing = analysis, set(analysis.crashing)

    def take(self, best: Same) -> None:
        """Validity only tightens: from now on, candidates must pass whatever this model passes."""
        trials, validator = self.trials, self.trials.testbed.validator
        self.best = best
        self.history.append(best)
        checks = trials.checks | validator.passed(best.candidate, trials.policy.bound())
        seconds = check_seconds_for(best.candidate.extent, validator.seconds(best.candidate))
        policy = replace(trials.policy, best_seconds=best.observation.seconds, check_seconds=seconds)
        self.trials = Trials(trials.testbed, policy, trials.goal.after(best), checks)
        self.analysis = Analysis(best.candidate.model, policy.bound(), self._crashing)

    def first(self, tries: Iterable[Sequence[Edit]], base: Analysis | None = None) -> int | None:
        """Keep the first candidate that meets the goal, and return its position."""
        before = self.best
        tried = sum(1 for _ in self.attempts(tries, base))
        return None if self.best is before else tried - 1

    def attempts(
        self,
        tries: Iterable[Sequence[Edit]],
        base: Analysis | None = None,
        mode: RunMode = USUAL,
        hopeless: Callable[[Candidate], bool] | None = None,
        hopeful: bool = False,
    ) -> Generator[Trial]:
        """The trials up to the first that meets the goal, which is kept. `base` is by default the best model."""
        targets: deque[tuple[Hashable, ...]] = deque()
        base = base or (replace(self.analysis, bound=self.trials.policy.bound(mode)) if mode.patient else self.analysis)

        def candidates() -> Iterator[Candidate | Trial]:
            for edits in tries:
                targets.append(tuple(edit.target for edit in edits))
                known = None if mode.patient else self._too_costly.get(targets[-1])
                built = known or self.build(edits, base)
                if hopeless and isinstance(built, Candidate) and hopeless(built):
                    built = Invalid("it lacks a node that the failure was seen to need")
                admitted = not isinstance(built, Candidate) or self.trials.goal.admits(built, self.best.candidate)
                if isinstance(built, Unknown):  # it would cost the same wait on each smaller model
                    self._too_costly[targets[-1]] = built
                yield built if admitted else NoGain()

        with closing(self.trials.each(candidates(), mode, hopeful)) as trials:
            for trial in trials:
                trial = self.second_look(trial)
                self.watcher.tried(reprlib.repr(list(targets.popleft())), trial)
                if isinstance(trial, Same):
                    break
                yield trial
            else:
                return
        self._improve(trial)
        yield trial

    def offer(self, what: str, candidate: Candidate) -> bool:
        """Try a candidate that the goal admits. Returns whether it meets the goal, and is the best model now."""
        self.watcher.tried(what, trial := self.second_look(self.trials.verdict(candidate)))
        if isinstance(trial, Same):
            self._improve(trial)
        return isinstance(trial, Same)

    def _improve(self, better: Same) -> None:
        if self.unpolished is None and is_stripped(better.candidate.model, self.best.candidate.model):
            self.unpolished = self.best
        self.watcher.improved(better.candidate)
        self.take(better)

    def second_look(self, near_miss: Trial) -> Trial:
        """For a failure that is nearly the same, run twins now and then. If one differs from its model, that is noise.

        A site that moves may also stay by chance, so it takes more twins as the near misses double.
        """
        if not (isinstance(near_miss, Other) and self.trials.goal.failures.may_be_noise(near_miss.observation)):
            return near_miss
        self._near_misses = number = self._near_misses + 1
        if number & (number - 1):
            return near_miss
        trials, judge = self.trials, self.trials.goal.failures

        def run(model: Model) -> Trial:
            candidate = render(model, self._shared)
            return next(iter(trials.known(candidate, USUAL)), None) or trials.run(candidate, USUAL)

        trial = run(twin(self.best.candidate.model, number))
        is_learnt = isinstance(trial, Other) and judge.learn_noise(trial.observation)
        if not is_learnt and number > 1 and near_miss.failure.signature.site != judge.target.signature.site:
            is_same = isinstance(run(padded_twin(near_miss.candidate.model, number)), Same)
            is_learnt = is_same and judge.learn_noise(near_miss.observation)
        if not is_learnt:
            return near_miss
        return trials.rejection(near_miss.candidate) or trials.goal.judge(near_miss.candidate, near_miss.observation)

    def build(self, edits: Iterable[Edit], base: Analysis) -> Candidate | Invalid | Unknown:
        if time.monotonic() > self.trials.policy.deadline:
            raise OutOfTime
        try:
            with _collector_paused():
                return render(edited(base, edits, self.trials.testbed.oracle.traits.single_input), self._shared)
        except TooCostly as error:
            return Unknown(str(error))
        except Inapplicable as error:
            return Invalid(str(error) or "the edit does not fit this model")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """An editor holds an object for each node. They make Python's collector walk the whole heap, again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
