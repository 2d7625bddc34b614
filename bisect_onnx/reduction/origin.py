"""Show by experiment that a repro has the original's bug. Where it has another that reads alike, find the right one.

The reader's verdicts are guesses. Here the original is the judge, in two steps:

1. Without the repro's pattern, the original must no longer fail so. If it does, that remainder is reduced too, and
   the trigger of which the original's own log speaks is delivered.
2. Two bugs can share their nodes. So where the repro says something else in the place of what the reader masked, and
   no run shows that to be noise, the search starts again, and insists on the original's words.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from ..failures.wording import Phrase
from ..runners.job import Observation, OutOfTime
from ..testbed.testbed import Testbed
from ..testbed.trials import Trials
from ..testbed.verdicts import Other, Passed, Same, Unknown
from .baseline import Baseline
from .cuts import Cuts
from .noise import NoiseRuns
from .remainder import Remainder, start_remainder, try_part, try_remainder
from .schedule import Shrunk, shrink
from .strategy import Strategy, load_strategy
from .watchers import ProgressWatcher, Unpublished
from .whole_model import whole_model

ENOUGH_TRIGGERS = 3  # of a failure that has many. More are looked for only while none says all that the original says
MUCH_LONGER = 5  # times the original's run: a remainder that is still running by then has got past the failure


@dataclass(frozen=True)
class Origin:
    is_explained: bool | None  # whether the repro has the original's bug. None if the runs gave no verdict
    why: str
    other_triggers: int = 0  # that the original showed once nodes were cut out, and that read alike


class OriginSearch:
    shrunk: Shrunk  # the search whose result is to be delivered

    def __init__(
        self, testbed: Testbed, baseline: Baseline, strategy: Strategy, deadline: float, watcher: ProgressWatcher
    ) -> None:
        self._testbed, self._baseline, self._strategy = testbed, baseline, strategy
        self._deadline, self._watcher, self._judge = deadline, watcher, baseline.goal.failures
        self._trials = Trials(testbed, replace(baseline.policy, deadline=deadline), baseline.goal)

    @cached_property
    def _cuts(self) -> Cuts:
        trials = self._trials.cold if self._strategy.explain else self._trials
        return Cuts(trials, self._baseline.original, self._baseline.analysis)

    @cached_property
    def _noise(self) -> NoiseRuns:
        return NoiseRuns(self._trials, self._cuts, self._baseline.original, self._watcher)

    def expect(self, likely: Same) -> None:
        """The result will probably have the nodes of this model. So its first run can go on beside other work."""
        if self._testbed.has_room(self._baseline.policy, self._baseline.original.observation):
            with suppress(OutOfTime):
                start_remainder(self._cuts, likely.candidate.model)

    def trace(self, shrunk: Shrunk) -> tuple[Shrunk, Origin | None]:
        """The origin is None where no node is to blame: memory adds up over nodes, and some failures come with any."""
        if self._baseline.failure.signature.kind == "memory":
            return shrunk, None
        self.shrunk = shrunk
        try:
            origin = self._run()
        except OutOfTime:
            return replace(self.shrunk, out_of_time=True), Origin(None, "--max-time was used up")
        finally:
            self._testbed.drop_early()
        return self.shrunk, origin

    def _run(self) -> Origin | None:
        if self.shrunk.out_of_time:
            raise OutOfTime
        while (origin := self._among_triggers()) and origin.is_explained and (lost := self._lost_words()):
            self._watcher.listener.say("The result words its failure otherwise than the original. Looking again.")
            earlier = self.shrunk
            self._judge.wording.require(lost)
            self._go_on_from(self._baseline.original)
            if self._judge.wording.has_required(earlier.best.observation.log):  # these runs have shown it to be noise
                self.shrunk = earlier
                self._watcher.improved(earlier.best.candidate)
                break
        return origin

    def _among_triggers(self) -> Origin | None:
        triggers, chosen = [self.shrunk.best], None
        while isinstance((rest := self._without(triggers)).trial, Same):
            if len(triggers) == 1 and self._comes_with_any_node():
                return None
            if len(triggers) >= ENOUGH_TRIGGERS and (chosen := self._saying_all(triggers, rest.trial)):
                break
            self._watcher.listener.say("The original still fails like this without these nodes. Reducing the rest.")
            found = self._trigger_in(rest.trial)
            if set(found.candidate.model.ids) <= set[int]().union(*rest.gone):
                return Origin(False, "it still fails like this without these nodes, and no other node is to blame")
            triggers.append(found)
        if not (chosen or (ending := self._ending(rest))):
            return Origin(None, f"there is no verdict on it without these nodes ({rest.trial and rest.trial.why})")
        why = "It has many triggers with this very failure" if chosen else ending
        chosen = chosen or self._spoken_of(triggers, rest)
        for other in triggers:
            if other is not chosen:
                self._watcher.found_trigger(other, self._judge.failure(other.observation) or self._baseline.failure)
        if chosen is not triggers[0]:
            self._go_on_from(chosen, replace(self._strategy, restarts=0))  # a restart would find the others again
        return Origin(True, why, len(triggers) - 1)

    def _without(self, triggers: Sequence[Same]) -> Remainder:
        self._watcher.began("the rest of the original")
        return try_remainder(self._cuts, [trigger.candidate.model for trigger in triggers], self._watcher)

    def _ending(self, rest: Remainder) -> str:
        """What shows that the failure is gone from the remainder. Empty if nothing does."""
        trial, seconds = rest.trial, self._baseline.original.observation.seconds
        without = "the pattern" if rest.is_pattern else "these very nodes"
        if len(rest.gone) > 1:
            without = "the nodes of every trigger"
        if trial is None:
            return f"Without {without}, nothing is left"
        if isinstance(trial, Other):
            self._judge.learn_wrapping(trial.failure)
        if isinstance(trial, Passed) and trial.observation.warm:  # a fork may pass where a new process crashes at last
            return f"Without {without}, the failure is gone"
        if isinstance(trial, Passed | Other):
            return f"Without {without}, {trial.why}"
        run = trial.observation if isinstance(trial, Unknown) else None
        if run and run.ending == "timeout" and run.seconds > MUCH_LONGER * seconds:
            return f"Without {without}, it runs for over {run.seconds:.0f} s, where it failed after {seconds:.1f} s"
        return ""

    def _comes_with_any_node(self) -> bool:
        best, reader = self.shrunk.best, self._judge.reader
        failure = self._judge.failure(best.observation) or self._baseline.failure
        return bool(whole_model(self._trials, reader, best.candidate.model, failure, self._watcher.passed))

    def _saying_all(self, triggers: Sequence[Same], rest: Same) -> Same | None:
        """The trigger that says least of its own, of those that agree with the original wherever the rest does."""
        if not self._judge.goes_by_log:
            return triggers[0]
        wording, fitting = self._judge.wording, list[tuple[int, Same]]()
        self._noise.with_side_branches(triggers[0])
        # The original ran in a new process, and a native backtrace shows how a process was started.
        for trigger, cold in zip(triggers, list(self._trials.cold.each(t.candidate for t in triggers)), strict=True):
            log = (cold if isinstance(cold, Same) else trigger).observation.log
            if wording.agrees_where(log, rest.observation.log):
                fitting.append((len(wording.strangers(log)), trigger))
        return min(fitting, key=lambda pair: pair[0])[1] if fitting else None

    def _spoken_of(self, triggers: Sequence[Same], rest: Remainder) -> Same:
        """Run the original with one trigger at a time. The log that is most like its own wins, and else the first."""
        if len(triggers) == 1 or not self._judge.goes_by_log:
            return triggers[0]
        wording, alone = self._judge.wording, list[Observation | None]()
        for trigger, own in zip(triggers, rest.gone, strict=True):
            others = set[int]().union(*(gone for gone in rest.gone if gone is not own))
            gone = self._cuts.with_dead_constants_and_callers(others - set(trigger.candidate.model.ids))
            trial = try_part(
                self._cuts.trials, self._cuts.without(gone), "the original with one trigger", self._watcher
            )
            # If it passes, only our cuts made this a trigger. Any other ending leaves the repro's own log to go by.
            alone.append(
                None if isinstance(trial, Passed) else (trial if isinstance(trial, Same) else trigger).observation
            )

        def distance(index: int) -> tuple[int, ...]:
            if (run := alone[index]) is None:
                return (1,)
            # What the repro prints too tells of the trigger, and not of the nodes around it.
            logs = run.log, triggers[index].observation.log
            shared = wording.shared_words(logs[0]) & wording.shared_words(logs[1])
            return 0, len(wording.strangers(*logs)), -len(shared), len(wording.strangers(run.log))

        if any(run and wording.strangers(run.log) for run in alone):
            self._noise.original_again()
        return triggers[min(range(len(triggers)), key=distance)]

    def _lost_words(self) -> set[Phrase]:
        """What the repro says otherwise than the original, after the runs that could show that to be noise."""
        best = self.shrunk.best
        self._noise.until(lambda: not self._judge.replaced_words(best.observation), best)
        return self._judge.replaced_words(best.observation)

    def _go_on_from(self, start: Same, strategy: Strategy | None = None) -> None:
        self._watcher.improved(start.candidate)
        self.shrunk = shrink(
            self._testbed, self._baseline, start, strategy or self._strategy, self._deadline, self._watcher
        )
        if self.shrunk.out_of_time:
            raise OutOfTime

    def _trigger_in(self, rest: Same) -> Same:
        quick, watcher = load_strategy("quick"), Unpublished(self._watcher)
        if (found := shrink(self._testbed, self._baseline, rest, quick, self._deadline, watcher)).out_of_time:
            raise OutOfTime
        return found.best
