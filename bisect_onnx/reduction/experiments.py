"""Put variations of a minimal model to the oracle, and keep what comes of them."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from ..failures.intent import stated_numbers
from ..failures.masking import TYPE
from ..failures.signature import Failure, Verdict
from ..model.files.render import Candidate
from ..passes.variations import Trait, Variation
from ..runners.job import OutOfTime
from ..testbed.policy import USUAL
from ..testbed.verdicts import Invalid, Judged, Other, Passed, Same, Trial, Unknown
from .changed_models import Changed, all_together, changed_by
from .cold_passes import cold_verdicts
from .goal import SameFailure
from .groups import Group, harmless_together
from .shrinker import Shrinker

VERDICTS = {Same: Verdict.SAME, Other: Verdict.OTHER, Passed: Verdict.PASS}


@dataclass(frozen=True)
class Finding:
    trait: Trait
    change: str
    verdict: Verdict
    failure: Failure | None = None  # if it is another one
    level: int | str | None = None  # see `Variation`
    is_alone: bool = True  # nothing else had to change that could be the cause instead
    in_group: bool = False  # it kept the failure in a model with other changes, and was not run by itself

    @property
    def subject(self) -> str:
        return self.trait.subject


class Experiments:
    def __init__(self, shrinker: Shrinker, goal: SameFailure, budget: int) -> None:
        self._shrinker, self._trials, self.budget = shrinker, replace(shrinker.trials, goal=goal), budget
        self._tried = {self._trials.testbed.key(shrinker.best.candidate)}
        self.compares = goal.failures.target.signature.kind == "mismatch"
        self.reads_inputs = self._trials.testbed.uses_inputs(shrinker.best.candidate)
        self.stated = stated_numbers(goal.failures.target)
        self.findings: list[Finding] = []
        self._warm_passes: set[Finding] = set()
        self._built: dict[tuple[Trait, str], Changed | None] = {}  # the variations that were put into groups
        self._harmless: set[str] = set()  # the keys of the models whose change kept the failure in a group
        self._changes: dict[Finding, Changed] = {}

    def try_in_groups(self, variations: Iterable[Variation], are_alike: bool = False) -> None:
        """For variations that seldom matter, the least likely first. `run` then has their verdicts without a call."""
        key, changes = self._trials.testbed.key, dict[str, Changed]()
        for variation in variations:
            self._built[variation.trait, variation.change] = built = changed_by(variation, self._shrinker)
            if built and key(built.candidate) not in self._tried and not self._trials.rejection(built.candidate):
                changes.setdefault(key(built.candidate), built)
        harmless = harmless_together(list(changes.values()), self._keep_failure, are_alike)
        self._harmless |= {key(change.candidate) for change in harmless}

    def _keep_failure(self, groups: Sequence[Group]) -> list[bool]:
        models = (group[0].candidate if len(group) == 1 else all_together(group, self._shrinker) for group in groups)
        found = []
        with closing(self._each(model or Invalid("these changes do not go together") for model in models)) as trials:
            for group, trial in zip(groups, trials, strict=True):
                for change in group:
                    trial = self._apart_from_the_change(change.variation, trial)
                words = (f"{change.variation.trait.subject} -> {change.variation.change}" for change in group)
                self._shrinker.watcher.tried("; ".join(words), trial)
                found.append(isinstance(trial, Same))
        return found

    def run(self, variations: Iterable[Variation], most: int | None = None) -> list[Finding]:
        """Only valid models that the oracle gave a verdict on make a finding. It tries at most `most` of them."""
        start, reserve = len(self.findings), 0 if most is None else max(0, self.budget - most)
        self.findings.extend(filter(None, self._findings(self._affordable(variations, reserve))))
        return self.findings[start:]

    def single_out(self) -> None:
        """What is said of a cause rests on all the rows of its topic. So none of those may stem from a group."""
        topics = {finding.trait.topic for finding in self.findings if finding.verdict is not Verdict.SAME}
        doubtful = [finding for finding in self.findings if finding.in_group and finding.trait.topic in topics]
        self._harmless.clear()
        with suppress(OutOfTime):
            alone = self._findings(self._changes[finding] for finding in doubtful)
            for old, new in zip(doubtful, alone, strict=True):
                self.findings[self.findings.index(old)] = new or old

    def _findings(self, changes: Iterable[Changed]) -> Iterator[Finding | None]:
        chosen, key = deque[Changed](), self._trials.testbed.key

        def candidates() -> Iterator[Candidate | Trial]:
            for change in changes:
                chosen.append(change)
                is_known = key(change.candidate) in self._harmless
                yield Same(change.candidate, self._shrinker.best.observation) if is_known else change.candidate

        with closing(self._each(candidates())) as trials:
            for trial in trials:
                checked = chosen.popleft()
                variation, in_group = checked.variation, key(checked.candidate) in self._harmless
                if not in_group:
                    trial = self._shrinker.second_look(self._apart_from_the_change(variation, trial))
                    self._shrinker.watcher.tried(f"{variation.trait.subject} -> {variation.change}", trial)
                if not (verdict := VERDICTS.get(type(trial))) or self._may_only_hide(checked, verdict):
                    yield None
                    continue
                failure = trial.failure if isinstance(trial, Other) else None
                finding = Finding(
                    variation.trait, variation.change, verdict, failure, variation.level, checked.is_alone, in_group
                )
                self._changes[finding] = checked
                if isinstance(trial, Passed) and trial.observation.warm:
                    self._warm_passes.add(finding)
                yield finding

    def nearest_passing(self) -> tuple[Finding, Candidate] | None:
        """Of the models that pass with the bundle's inputs and expected outputs."""
        changes = [(found, self._changes[found]) for found in self.findings if found.verdict is Verdict.PASS]
        passing = [(found, change.candidate) for found, change in changes if self._fits_the_bundle(change)]
        return min(passing, key=lambda pair: (pair[0].trait.family == "node", not pair[0].is_alone), default=None)

    def confirm_passes(self) -> None:
        """Run in a new process each model that only a fork has passed. That run decides, or the finding goes."""
        doubtful = {found: self._changes[found].candidate for found in self.findings if found in self._warm_passes}
        delivered = [nearest[0]] if (nearest := self.nearest_passing()) else []
        trials: dict[Finding, Trial] = {}
        with suppress(OutOfTime):
            for finding, trial in cold_verdicts(self._trials, doubtful, delivered):
                self._shrinker.watcher.tried(f"{finding.subject} -> {finding.change}, in a new process", trial)
                trials[finding] = trial
        for finding in doubtful:
            position, cold = self.findings.index(finding), trials.get(finding)
            if isinstance(cold, Judged):
                failure = cold.failure if isinstance(cold, Other) else None
                self.findings[position] = replace(finding, verdict=VERDICTS[type(cold)], failure=failure)
            else:
                del self.findings[position]

    def _apart_from_the_change(self, variation: Variation, trial: Trial) -> Trial:
        """A message that only repeats what was changed, such as a type or a name, tells of the same failure."""
        if not isinstance(trial, Other) or trial.observation.difference:
            return trial
        judge, trait = self._trials.goal.failures, variation.trait
        renamed = judge.changed_words(trial.observation) if "name" in variation.covers else None

        def may_change(word: str) -> bool:
            if "type" in variation.covers:
                return bool(TYPE.fullmatch(word))
            is_setting = trait.family == "attribute" and f"={word} " in trait.subject
            return is_setting or bool(renamed and word in renamed.lost)

        is_same = judge.is_same_but_for(trial.observation, may_change)
        return Same(trial.candidate, trial.observation) if is_same else trial

    def _each(self, candidates: Iterable[Candidate | Trial]) -> Generator[Trial]:
        """A user's function need not expect every variation. If it raises, that must not cost the finished repro."""
        if not self._trials.testbed.runner.in_process:
            yield from self._trials.each(candidates)
            return
        for candidate in candidates:
            try:
                trial = self._trials.verdict(candidate) if isinstance(candidate, Candidate) else candidate
            except OutOfTime:
                raise
            except Exception as error:
                trial = Unknown(f"the oracle raised {error!r}")
            yield trial

    def _affordable(self, variations: Iterable[Variation], reserve: int) -> Iterator[Changed]:
        key = self._trials.testbed.key
        for variation in variations:
            takes_out_node = variation.trait.family == "node"
            if self.budget <= reserve and not takes_out_node:
                return
            name = variation.trait, variation.change
            checked = self._built[name] if name in self._built else changed_by(variation, self._shrinker)
            if not checked or key(checked.candidate) in self._tried:
                continue
            # Other stored runs count against the budget, so that a second run stops where the first did.
            is_free = takes_out_node and bool(self._trials.known(checked.candidate, USUAL))
            if (is_free or self.budget > reserve) and not self._trials.rejection(checked.candidate):
                self._tried.add(key(checked.candidate))
                self.budget -= not is_free
                yield checked

    def _may_only_hide(self, checked: Changed, verdict: Verdict) -> bool:
        """Other outputs have other tolerances, so a node that only magnifies an error would look like its cause."""
        ours, theirs = (found.model.proto.graph.output for found in (self._shrinker.best.candidate, checked.candidate))
        return self.compares and verdict is Verdict.PASS and checked.variation.trait.family == "node" and ours != theirs

    def _fits_the_bundle(self, checked: Changed) -> bool:
        same_inputs = checked.candidate.inputs_digest == self._shrinker.best.candidate.inputs_digest
        is_checkable = (same_inputs or not self.reads_inputs) and (checked.has_same_results or not self.compares)
        return is_checkable and not checked.candidate.packs
