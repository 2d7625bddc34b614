"""Put variations of a minimal model to the oracle, each only after a check that it is what it says."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from ..failures.intent import stated_numbers
from ..failures.masking import TYPE
from ..failures.signature import Failure, Verdict
from ..model.analysis import Analysis
from ..model.differences import differences, same_results, with_declarations_of
from ..model.editing.edits import Edit
from ..model.files.render import Candidate, render, shared_pack
from ..model.running.flaws import flaws
from ..model.tensors.weights import Inapplicable
from ..passes.variations import FITTED, Trait, Variation
from ..runners.job import OutOfTime
from ..testbed.policy import USUAL
from ..testbed.verdicts import Judged, Other, Passed, Same, Trial, Unknown
from .goal import SameFailure
from .shrinker import Shrinker

VERDICTS = {Same: Verdict.SAME, Other: Verdict.OTHER, Passed: Verdict.PASS}
MOST_FITTED = 3


@dataclass(frozen=True)
class Finding:
    trait: Trait
    change: str
    verdict: Verdict
    failure: Failure | None = None  # if it is another one
    level: int | str | None = None  # see `Variation`
    is_alone: bool = True  # nothing else had to change that could be the cause instead

    @property
    def subject(self) -> str:
        return self.trait.subject


@dataclass(frozen=True)
class _Checked:
    variation: Variation
    candidate: Candidate
    is_alone: bool
    has_same_results: bool


class Experiments:
    def __init__(self, shrinker: Shrinker, goal: SameFailure, budget: int) -> None:
        self._shrinker, self._trials, self.budget = shrinker, replace(shrinker.trials, goal=goal), budget
        self._tried = {self._trials.testbed.key(shrinker.best.candidate)}
        self.compares = goal.failures.target.signature.kind == "mismatch"
        self.reads_inputs = self._trials.testbed.uses_inputs(shrinker.best.candidate)
        self.stated = stated_numbers(goal.failures.target)
        self.findings: list[Finding] = []
        self.passing: dict[Finding, Candidate] = {}  # those that pass with the bundle's inputs and expected outputs
        self._warm_passes: dict[Finding, Candidate] = {}

    def run(self, variations: Iterable[Variation], most: int | None = None) -> list[Finding]:
        """Only valid models that the oracle gave a verdict on make a finding. It spends at most `most` runs."""
        start, chosen = len(self.findings), deque[_Checked]()
        reserve = 0 if most is None else max(0, self.budget - most)
        with closing(self._each(self._candidates(variations, chosen, reserve))) as trials:
            for trial in trials:
                checked = chosen.popleft()
                variation = checked.variation
                trial = self._shrinker.second_look(self._apart_from_the_change(variation, trial))
                self._shrinker.watcher.tried(f"{variation.trait.subject} -> {variation.change}", trial)
                if (verdict := VERDICTS.get(type(trial))) and not self._may_only_hide(checked, verdict):
                    failure = trial.failure if isinstance(trial, Other) else None
                    finding = Finding(
                        variation.trait, variation.change, verdict, failure, variation.level, checked.is_alone
                    )
                    self.findings.append(finding)
                    if verdict is Verdict.PASS and self._fits_the_bundle(checked):
                        self.passing[finding] = checked.candidate
                    if isinstance(trial, Passed) and trial.observation.warm:
                        self._warm_passes[finding] = checked.candidate
        return self.findings[start:]

    def confirm_passes(self) -> None:
        """Run in a new process each model that only a fork has passed. That run decides, or the finding goes."""
        doubtful = [finding for finding in self.findings if finding in self._warm_passes]
        trials: dict[Finding, Trial] = {}
        with suppress(OutOfTime):
            for finding, trial in zip(
                doubtful, self._trials.cold.each(map(self._warm_passes.__getitem__, doubtful)), strict=True
            ):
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

    def _each(self, candidates: Iterable[Candidate]) -> Generator[Trial]:
        """A user's function need not expect every variation. If it raises, that must not cost the finished repro."""
        if not self._trials.testbed.runner.in_process:
            yield from self._trials.each(candidates)
            return
        for candidate in candidates:
            try:
                trial = self._trials.verdict(candidate)
            except OutOfTime:
                raise
            except Exception as error:
                trial = Unknown(f"the oracle raised {error!r}")
            yield trial

    def _candidates(
        self, variations: Iterable[Variation], chosen: deque[_Checked], reserve: int
    ) -> Iterator[Candidate]:
        key = self._trials.testbed.key
        for variation in variations:
            takes_out_node = variation.trait.family == "node"
            if self.budget <= reserve and not takes_out_node:
                return
            if not (checked := self._checked(variation)) or key(checked.candidate) in self._tried:
                continue
            # Other stored runs count against the budget, so that a second run stops where the first did.
            is_free = takes_out_node and bool(self._trials.known(checked.candidate, USUAL))
            if (is_free or self.budget > reserve) and not self._trials.rejection(checked.candidate):
                self._tried.add(key(checked.candidate))
                self.budget -= not is_free
                chosen.append(checked)
                yield checked.candidate

    def _checked(self, variation: Variation) -> _Checked | None:
        """The variation's model, with words for all that it differs in. None if there are no such words."""
        old = self._shrinker.analysis
        candidate = self._shrinker.build([Edit(variation.trait, variation.apply)], old)
        if not isinstance(candidate, Candidate):
            return None
        if variation.trait.family == "node":  # a cut changes nothing but the node and its edges
            return _Checked(variation, candidate, True, False)
        try:
            new = replace(old, model=candidate.model)
            if "declaration" not in (*variation.covers, *(kind for kind, _ in variation.says)):
                new = _redeclared(old, new)
            found, is_equal = differences(old, new), same_results(old, new)
        except Inapplicable:
            return None
        if not found or not variation.says.items() <= found.items() or (variation.keeps_results and not is_equal):
            return None
        covered = {*variation.says, *variation.covers}
        rest = {place: text for place, text in found.items() if covered.isdisjoint((place, place[0]))}
        if any(kind not in FITTED for kind, _ in rest) or _has_new_flaws(old, new):
            return None
        if rest:
            fitted = (
                ", ".join(rest.values()) if len(rest) <= MOST_FITTED else f"{len(rest)} operands or attributes changed"
            )
            variation = replace(variation, change=f"{variation.change} (with {fitted} to fit)")
        # The operands of a tensor with another size cannot but follow it.
        follows = any(kind == "shape" for kind, _ in variation.says) and all(kind != "attribute" for kind, _ in rest)
        if new.model.proto != candidate.model.proto:
            candidate = render(new.model, shared_pack(new.model))
        return _Checked(variation, candidate, not rest or follows, is_equal)

    def _may_only_hide(self, checked: _Checked, verdict: Verdict) -> bool:
        """Other outputs have other tolerances, so a node that only magnifies an error would look like its cause."""
        ours, theirs = (found.model.proto.graph.output for found in (self._shrinker.best.candidate, checked.candidate))
        return self.compares and verdict is Verdict.PASS and checked.variation.trait.family == "node" and ours != theirs

    def _fits_the_bundle(self, checked: _Checked) -> bool:
        same_inputs = checked.candidate.inputs_digest == self._shrinker.best.candidate.inputs_digest
        is_checkable = (same_inputs or not self.reads_inputs) and (checked.has_same_results or not self.compares)
        return is_checkable and not checked.candidate.packs


def _redeclared(old: Analysis, new: Analysis) -> Analysis:
    model = with_declarations_of(old, new)
    return new if model.proto == new.model.proto else replace(new, model=model)


def _has_new_flaws(old: Analysis, new: Analysis) -> bool:
    before = flaws(old.model)
    return before is not None and (after := flaws(new.model)) is not None and after > before
