"""What a model must get through: the user's oracle, and then each way to run what that converted."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ..blockers.locate import Obstacle
from ..errors import UnusableOracle
from ..failures.sameness import Rules, is_alike
from ..failures.signature import CUT_SHORT, Failure
from ..model.files.render import Candidate, render
from ..model.model import Model
from ..model.running.equivalence import Sample
from ..model.running.reference import NoReference, unsteady_outputs
from ..model.tensors.weights import Inapplicable
from ..runners.worker import Died
from ..testbed.examination import Examination, examine, reader_for, remarks, with_controls
from ..testbed.first_run import from_own_files, or_raise
from ..testbed.policy import FRESH, PATIENT, Policy
from ..testbed.testbed import Testbed
from ..testbed.verdicts import Invalid, Unknown
from .hints import names_operator
from .reviser import Reviser
from .revisions import Change, Revision


class NoVerdict(Exception):
    """The oracle, or a check of ours, was given up on a changed model."""


class NotRunnable(NoVerdict):
    """onnxruntime gives no results for a changed model, so there is nothing to compare with."""


@dataclass(frozen=True)
class Blocked(Obstacle):
    """A revision, and the stage that stops it."""

    revision: Revision
    stage: int
    sample: Sample


@dataclass(frozen=True)
class Attempt:
    """A revision that gives the original's results, and what stops it."""

    revision: Revision
    blocked: Blocked | None

    @classmethod
    def of(cls, revision: Revision, blocked: Blocked | None) -> "Attempt":
        return cls(revision, blocked and replace(blocked, revision=revision))


class Stages:
    def __init__(self, testbeds: Sequence[Testbed], reviser: Reviser, is_pinned: bool, policy: Policy) -> None:
        """If the shapes are pinned, the user wants the converted model for those of the first sample alone."""
        self.testbeds, self.policy, self._reviser, samples = testbeds, policy, reviser, reviser.samples
        others = sorted((sample for sample in samples[1:] if not sample.is_resized), key=lambda sample: sample.is_flat)
        self.samples = [samples[0], *(sample for sample in samples if sample.is_resized and not is_pinned)]
        self.is_pinned = is_pinned
        self._second = others[0] if others else samples[0]  # for the last check
        self.remarks: list[str] = []  # on the last run in which the user's oracle passed
        self.given_up: list[float] = []  # for each run that was taken to hang, the seconds that it had
        self._failures: list[Failure] = []  # that revisions have had
        self._gave_wrong_values: set[int] = set()  # stages
        self._slowest = 0.0  # of the runs that ended, at any stage
        self._part_of: Model | None = None  # the user's model, if the reviser's original is only a part of it
        self.before_run: Callable[[], None] | None = None  # called between runs, where other work may be done

    def for_part(self, reviser: Reviser, policy: Policy) -> "Stages":
        """The same stages for a part of the user's model. What is known of the converter holds for the part too."""
        part = Stages(self.testbeds, reviser, self.is_pinned, policy)
        part._part_of, part._slowest, part.given_up = self._reviser.original.model, self._slowest, self.given_up
        part._failures, part._gave_wrong_values = list(self._failures), set(self._gave_wrong_values)
        return part

    @property
    def calls(self) -> int:
        return sum(testbed.calls for testbed in self.testbeds)

    @property
    def is_flat(self) -> bool:
        return all(sample.is_flat for sample in self.samples)

    @property
    def for_probes(self) -> int:
        """The one stage that tells most about a small model. Only the first knows the failure of `--expect`."""
        first = self.testbeds[0].settings
        return int(len(self.testbeds) > 1 and not (first.compare or first.expect))

    @property
    def seconds_to_confirm(self) -> float:
        """About as long as `confirm` may take."""
        return len(self.testbeds) * (len(self.samples) + 1) * self._slowest

    def reached(self, blocked: Blocked | None) -> int:
        """The number of stages that a revision gets through."""
        return blocked.stage if blocked else len(self.testbeds)

    def was_asked_for(self, change: Change) -> bool:
        """Whether a revision as a whole had a failure that names the operators which this change takes out."""
        is_named = any(names_operator(change.failure, node.op_type) for node in change.nodes)
        return is_named and any(self.is_same(change.failure, failure) for failure in self._failures)

    def is_past(self, earlier: Blocked, later: Blocked | None) -> bool:
        """Whether the earlier failure has gone, with no setback."""
        if later and later.stage == earlier.stage:
            return not self.is_same(earlier.failure, later.failure)
        return self.reached(later) > earlier.stage

    def check(self, revision: Revision) -> Blocked | None:
        """Find where the revision stops. Raises `NoVerdict`."""
        for stage, testbed in enumerate(self.testbeds):
            if blocked := self._check_stage(revision, stage, self.samples[: None if testbed.settings.compare else 1]):
                return blocked
        return None

    def confirm(self, revision: Revision) -> Blocked | None:
        """The last check, which includes `check`. Each stage runs anew in a new process, and on a second sample."""
        for stage, testbed in enumerate(self.testbeds):
            usual, last = (self.samples, self._second) if testbed.settings.compare else ([], self.samples[0])
            if blocked := self._check_stage(revision, stage, usual) or self._check_stage(revision, stage, [last], True):
                return blocked
        # Wrong values may come with only some inputs, and among many changes one passes a few samples by chance.
        for stage in sorted(self._gave_wrong_values):
            if blocked := self._check_stage(revision, stage, self._reviser.further_samples()):
                return blocked
        return None

    def unsteady_outputs(self, revision: Revision) -> list[str]:
        """The outputs for which the sharpest comparison has to allow so much for rounding that it shows nothing."""
        found, policy = list[str](), replace(self.policy, deadline=math.inf)
        for testbed in [testbed for testbed in self.testbeds if testbed.settings.compare][:1]:
            for sample in (sample for sample in (self.samples[0], self._second) if sample.fits(revision.model)):
                candidate = replace(revision.candidate, stands_for=self._original_on(sample))
                with suppress(NoReference, Died):
                    found += unsteady_outputs(testbed.expected(candidate, policy))
        return list(dict.fromkeys(found))

    def _original_on(self, sample: Sample) -> Candidate:
        original = self._reviser.original
        return replace(original.candidate, model=replace(original.model, samples=sample.values))

    def _check_stage(
        self, revision: Revision, stage: int, samples: Sequence[Sample], fresh: bool = False
    ) -> Blocked | None:
        if self.before_run:
            self.before_run()
        testbed, whole = self.testbeds[stage], self.prepare(revision, stage)
        candidates = [
            (sample, replace(whole, model=replace(whole.model, samples=sample.values_for(whole.model))))
            for sample in samples
            if sample.fits(whole.model)
        ]
        if revision.aside:  # the edges of the cut have the values of the first sample
            candidates = [(sample, rest) for sample, _ in candidates[:1] for rest in self._rest(revision)]
        for sample, candidate in candidates:
            # A rewrite that rounding upsets must not widen the tolerance by which it is judged.
            original = self._original_on(sample) if revision.parent and not revision.aside else None
            is_original = not (revision.parent or revision.aside or self._part_of)
            seen = self._examine(stage, replace(candidate, stands_for=original), fresh, is_original)
            if seen.failure:
                self._failures.append(seen.failure)
                if seen.failure.signature.kind == "mismatch":
                    self._gave_wrong_values.add(stage)
                    self.samples += [] if any(sample is known for known in self.samples) else [sample]
                return Blocked(testbed, self.policy, candidate, seen.failure, revision, stage, sample)
            if stage == 0:
                self.remarks = remarks(testbed, seen)
        return None

    def _rest(self, revision: Revision) -> list[Candidate]:
        try:
            return [render(replace(rest, path=None)) for rest in [self._reviser.rest(revision)] if rest]
        except (Inapplicable, Died):
            raise NoVerdict("the blockers cannot be cut out of it") from None

    def prepare(self, revision: Revision, stage: int) -> Candidate:
        """From now on, the oracle's options speak of this revision. One without changes is the user's own files."""
        testbed, ours = self.testbeds[stage], revision.candidate
        model, _ = testbed.oracle.prepare(self._part_of or revision.model, testbed.settings.input_shapes)
        if self._part_of:  # the options still speak of the user's model, and are fitted to the part
            return ours
        return replace(ours, model=model) if revision.parent else from_own_files(replace(ours, model=model), testbed)

    def failure_of(self, part: Candidate, revision: Revision, stage: int) -> Failure | None:
        """Run a small part of the revision, on the part's own samples. Raises `NoVerdict`."""
        if self.before_run:
            self.before_run()
        testbed = self.testbeds[stage]
        testbed.oracle.prepare(self._part_of or revision.model, testbed.settings.input_shapes)
        return self._examine(stage, replace(part, model=replace(part.model, path=None))).failure

    def is_same(self, first: Failure, second: Failure) -> bool:
        return is_alike(first, second, Rules(self.testbeds[0].settings.match, loose=True))

    def _examine(self, stage: int, candidate: Candidate, fresh: bool = False, is_original: bool = False) -> Examination:
        testbed = self.testbeds[stage]
        policy = self.policy if is_original else self.policy.for_changed_model(candidate.extent, self._slowest)
        reader = reader_for(candidate.model, testbed.settings)
        seen = examine(
            testbed, candidate, reader, policy, FRESH if fresh else replace(PATIENT, audit=not testbed.calls)
        )
        if is_original and stage == 0:
            seen = or_raise(seen)
        elif isinstance(seen, Invalid):
            raise NotRunnable(seen.why)
        elif isinstance(seen, Unknown):
            if (run := seen.observation) is None:
                raise NoVerdict(seen.why)
            if run.ending == "lost":
                raise UnusableOracle(seen.why)
            if run.ending == "timeout" and not is_original:
                self.given_up.append(run.seconds)
                raise NoVerdict(f"the oracle had not ended after {run.seconds:.0f} s")
            # A model that a stage cannot start on, or the user's own on which it hangs, has not got through it.
            seen = Examination(candidate, run, reader, reader.failure(run))
        seen = with_controls(testbed, seen, candidate.model.path, policy)
        ended = [run.seconds for run in (seen.observation, seen.control) if run and run.ending not in CUT_SHORT]
        self._slowest = max([self._slowest, *ended])
        return seen
