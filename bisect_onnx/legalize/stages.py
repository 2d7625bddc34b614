"""What a model must get through: the user's oracle, and then each way to run what that converted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ..errors import UnusableOracle
from ..failures.sameness import Rules, is_alike
from ..failures.signature import CUT_SHORT, Failure
from ..model.files.render import Candidate
from ..model.running.equivalence import Sample
from ..testbed.first_run import (
    FirstRun,
    against_control,
    against_own_command,
    check_ending,
    from_own_files,
    reader_for,
    remarks,
)
from ..testbed.policy import FIRST_RUN_SECONDS, FRESH, PATIENCE, PATIENT, Policy
from ..testbed.testbed import Testbed
from .revisions import Revision

# The original may have failed at once, so a try also gets time for its size. Its limit is `PATIENCE` times the sum.
SECONDS_PER_NODE, SECONDS_PER_BYTE = 0.025, 1e-7


class TooSlow(Exception):
    """A run was given up under a time limit of our own choosing, so there is no verdict on its model."""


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
        self._slowest, self._controlled = 0.0, set[tuple[int, str]]()
        self.given_up: list[float] = []  # the seconds after which each run was

    def check(self, revision: Revision, fresh: bool = False) -> Blocked | None:
        """Where it stops. `fresh` is the last check, with runs in a new process. Raises `TooSlow`."""
        for gate, testbed in enumerate(self.testbeds):
            samples = self.samples if testbed.settings.compare and not (fresh and gate) else self.samples[:1]
            is_due = not (fresh and gate) or testbed.is_warm(self.policy)
            if is_due and (blocked := self._check_gate(revision, gate, samples, fresh)):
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
            first = self._run(gate, candidate, fresh, is_original=not revision.changes)
            if (
                first.failure
                and model.model.path
                and (key := (gate, first.failure.signature.id)) not in self._controlled
            ):
                self._controlled.add(key)
                policy = self._policy_for(candidate, is_original=not revision.changes)
                first = against_own_command(testbed, first, model.model.path, policy)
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
        return self._run(gate, part).failure

    def is_same(self, first: Failure, second: Failure) -> bool:
        return is_alike(first, second, Rules(self.testbeds[0].settings.match, loose=True))

    def _policy_for(self, candidate: Candidate, is_original: bool) -> Policy:
        nodes, size = candidate.extent
        usual = min(self._slowest + SECONDS_PER_NODE * nodes + SECONDS_PER_BYTE * size, FIRST_RUN_SECONDS / PATIENCE)
        return self.policy if is_original else replace(self.policy, first_seconds=usual)

    def _run(self, gate: int, candidate: Candidate, fresh: bool = False, is_original: bool = False) -> FirstRun:
        """Any failure counts, also one that --expect does not match: a model that fails in another way is no cure."""
        testbed, policy = self.testbeds[gate], self._policy_for(candidate, is_original)
        reader, runs = reader_for(candidate.model, testbed.settings), [] if fresh else testbed.known(candidate, policy)
        while len(runs) < policy.repeat and not any(map(reader.failure, runs)):
            runs.append(testbed.run(candidate, policy, FRESH if fresh else replace(PATIENT, audit=not testbed.calls)))
        run = next(filter(reader.failure, runs), runs[-1])
        if is_original and not gate:
            check_ending(run, policy)
        elif run.ending == "lost":
            raise UnusableOracle("The connection was lost each time that a model ran.", "Run again.")
        elif run.ending == "timeout" and not (is_original or policy.timeout):
            self.given_up.append(run.seconds)
            raise TooSlow(f"the oracle had not ended after {run.seconds:.0f} s")
        first = FirstRun(candidate, run, reader, reader.failure(run))
        checked = against_control(testbed, first, policy)
        ended = [seen.seconds for seen in (run, checked.control) if seen and seen.ending not in CUT_SHORT]
        self._slowest = max([self._slowest, *ended])
        return checked if checked.failure or (run.ending, run.code) == ("exit", 0) else first
