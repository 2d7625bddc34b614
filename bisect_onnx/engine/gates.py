"""What a model must get through: the user's oracle, and then each way to run what that converted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ..errors import UnusableOracle
from ..failures.sameness import Rules, is_alike
from ..failures.signature import Failure
from ..model.files.render import Candidate
from ..model.running.equivalence import Sample
from .first_run import FirstRun, against_control, check_ending, from_own_files, reader_for, remarks
from .policy import FRESH, PATIENT, Policy
from .revisions import Revision
from .testbed import Testbed

REPRO_SECONDS = 6.0  # what a healthy run on a repro is taken to last


@dataclass(frozen=True)
class Blocked:
    gate: int
    failure: Failure
    sample: Sample


class Gates:
    def __init__(
        self,
        testbeds: Sequence[Testbed],
        samples: Sequence[Sample],
        further_samples: Callable[[], list[Sample]],
        is_pinned: bool,
        policy: Policy,
    ) -> None:
        """If the shapes are pinned, the user wants the converted model for those of the first sample alone."""
        self.testbeds, self.policy = testbeds, policy
        others = sorted((sample for sample in samples[1:] if not sample.is_resized), key=lambda sample: sample.is_flat)
        self.samples = [samples[0], *others[:1], *(sample for sample in samples if sample.is_resized and not is_pinned)]
        self.remarks: list[str] = []  # on the last run in which the user's oracle passed
        self._further_samples = cache(further_samples)
        self._gave_wrong_values: set[int] = set()  # the gates that have

    def check(self, revision: Revision, fresh: bool = False) -> Blocked | None:
        """Where it stops. `fresh` is the last check, with new runs of the user's oracle, whatever is known."""
        for gate, testbed in enumerate(self.testbeds[: 1 if fresh else None]):
            samples = self.samples if testbed.settings.compare else self.samples[:1]
            if blocked := self._check_gate(revision, gate, samples, fresh):
                return blocked
        # Wrong values may come with only some inputs, and among many changes one passes a few samples by chance.
        for gate in sorted(self._gave_wrong_values) if fresh else ():
            if blocked := self._check_gate(revision, gate, self._further_samples(), fresh=False):
                self.samples.append(blocked.sample)
                return blocked
        return None

    def _check_gate(self, revision: Revision, gate: int, samples: Sequence[Sample], fresh: bool) -> Blocked | None:
        testbed, model = self.testbeds[gate], self.prepare(revision, gate)
        for sample in (sample for sample in samples if sample.fits(model.model)):
            candidate = replace(model, model=replace(model.model, samples=sample.values_for(model.model)))
            first = self._run(testbed, candidate, self.policy, fresh, is_users=not (gate or revision.changes))
            if first.failure:
                if first.failure.signature.kind == "mismatch":
                    self._gave_wrong_values.add(gate)
                return Blocked(gate, first.failure, sample)
            self.remarks = self.remarks if gate else remarks(testbed, first)
        return None

    def prepare(self, revision: Revision, gate: int) -> Candidate:
        """From now on, the oracle's options speak of this revision. One without changes is the user's own files."""
        testbed, ours = self.testbeds[gate], revision.candidate
        model, _ = testbed.oracle.prepare(revision.model, testbed.settings.input_shapes)
        return replace(ours, model=model) if revision.changes else from_own_files(replace(ours, model=model), testbed)

    def failure_of(self, part: Candidate, revision: Revision, gate: int) -> Failure | None:
        """For a small part of the revision, with its own samples."""
        self.testbeds[gate].oracle.prepare(revision.model, self.testbeds[gate].settings.input_shapes)
        return self._run(self.testbeds[gate], part, replace(self.policy, first_seconds=REPRO_SECONDS)).failure

    def is_same(self, first: Failure, second: Failure) -> bool:
        return is_alike(first, second, Rules(self.testbeds[0].settings.match, loose=True))

    def _run(
        self, testbed: Testbed, candidate: Candidate, policy: Policy, fresh: bool = False, is_users: bool = False
    ) -> FirstRun:
        """Any failure counts, also one that --expect does not match: a model that fails in another way is no cure."""
        reader, runs = reader_for(candidate.model, testbed.settings), [] if fresh else testbed.known(candidate, policy)
        while len(runs) < policy.repeat and not any(map(reader.failure, runs)):
            runs.append(testbed.run(candidate, policy, FRESH if fresh else replace(PATIENT, audit=not testbed.calls)))
        run = next(filter(reader.failure, runs), runs[-1])
        if is_users:
            check_ending(run, policy)
        elif run.ending == "lost":
            raise UnusableOracle("The connection was lost each time that a model ran.", "Run again.")
        first = FirstRun(candidate, run, reader, reader.failure(run))
        checked = against_control(testbed, first, policy)
        return checked if checked.failure or (run.ending, run.code) == ("exit", 0) else first
