"""The one place that joins an oracle, a runner, stored observations and scratch space. It judges nothing."""

import errno
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from .. import atomic
from ..errors import UnusableOracle
from ..failures.signature import CUT_SHORT, was_killed
from ..model.files.render import Candidate, StagingFolder
from ..model.running.compare_outputs import worst_difference
from ..model.running.reference import Tolerance, reference_files
from ..oracles.protocol import Oracle
from ..runners import scratch
from ..runners.background import in_background
from ..runners.job import Cancel, Difference, Job, Limits, Observation, OutOfTime, Task
from ..runners.runner import Runner
from .policy import IMPORT_SECONDS, PATIENT, USUAL, Policy, RunMode, jobs_in
from .settings import Settings
from .store import Store
from .validator import Validator

MOST_REFERENCES = 3


class Crowded(Exception):
    """A run beside other testbeds' runs was cut short, and does not count."""


@dataclass(eq=False)
class Call:
    """A run that has been started."""

    candidate: Candidate
    policy: Policy
    mode: RunMode
    seconds: float  # its limit, were it not for the deadline
    result: Callable[[], Observation]
    cancel: Cancel = field(default_factory=Cancel)
    crowded: bool = False  # it shared the machine with another


class Testbed:
    """Only one thread may use a testbed. Closing it ends the runs that are still going."""

    def __init__(self, oracle: Oracle, runner: Runner, settings: Settings, folder: Path, store: Store) -> None:
        """`folder` is scratch space."""
        self.oracle, self.runner, self.settings, self.store = oracle, runner, settings, store
        self._folder = Path(tempfile.mkdtemp(prefix="testbed-", dir=folder))
        self._staging = StagingFolder(self._folder / "stage")
        self.validator, self.calls = Validator(self._staging), 0
        self._slowest_ended, self._aborted = 0.0, False
        self.checked_as_typed: set[str] = set()  # the ids of the failures that were put to the user's own command
        self._open: list[Call] = []
        self._futures: dict[Future[Observation], Cancel] = {}
        self._references: dict[Hashable, dict[str, bytes]] = {}  # of the models that many candidates stand for
        self._early: dict[Hashable, Call] = {}  # at most one, by what `run` must be asked for
        self._aside: list[Future[Observation]] = []

    def close(self) -> None:
        self.abort()
        wait(self._futures)
        scratch.remove(self._folder)

    def abort(self) -> None:
        """Call off every run. Any thread may do this."""
        self._aborted = True
        for cancel in self._futures.values():
            cancel.set()

    @contextmanager
    def under(self, settings: Settings) -> Iterator[None]:
        """Use other settings for a while. They must not change what a run observes, as `compare` would."""
        usual, self.settings = self.settings, settings
        try:
            yield
        finally:
            self.settings = usual

    def known(self, candidate: Candidate, policy: Policy, mode: RunMode = PATIENT) -> list[Observation]:
        """The stored observations that a run under this policy could give too."""
        seconds, memory = policy.seconds(mode, candidate.extent, self._slowest_ended), self.memory_limit(policy)

        def holds(run: Observation) -> bool:
            if run.ending in ("timeout", "memory"):
                return run.seconds >= seconds if run.ending == "timeout" else run.peak_memory > memory
            in_time = self.runner.in_process or run.seconds <= (policy.timeout or run.seconds) + 1
            return in_time and run.peak_memory <= (policy.memory_limit or run.peak_memory)

        is_warm = self.is_warm(policy)
        return [run for run in self.store.get(self.key(candidate)) if holds(run) and (is_warm or not run.warm)]

    def is_warm(self, policy: Policy) -> bool:
        """Whether the converter runs in forks under this policy, unless a run's mode is cold."""
        warm = self.oracle.template.warm
        return bool(warm and not warm.only_launches and policy.shortcuts and (policy.auto_preload or not warm.learns))

    def cold(self, policy: Policy) -> Policy:
        """The policy for runs that have the last word: in a new process, with the time that one was seen to take."""
        if not self.is_warm(policy):
            return policy
        first = policy.first_seconds and max(policy.first_seconds, self._slowest_ended)
        return replace(policy, shortcuts=False, first_seconds=first, best_seconds=self._slowest_ended)

    def run(self, candidate: Candidate, policy: Policy, mode: RunMode = USUAL) -> Observation:
        """Start the oracle, whatever is known."""
        early = self._early.pop(self._request(candidate, policy, mode), None) if self._early else None
        return self.finish(early or self.start(candidate, policy, mode, alone=not self._open))

    def start_early(self, candidate: Candidate, policy: Policy, mode: RunMode) -> None:
        """Start what `run` will probably be asked for. It takes the place of an earlier guess."""
        if (request := self._request(candidate, policy, mode)) not in self._early:
            self.drop_early()
            self._early[request] = self.start(candidate, policy, mode)

    def drop_early(self) -> None:
        while self._early:
            self.drop(self._early.popitem()[1])

    def _request(self, candidate: Candidate, policy: Policy, mode: RunMode) -> Hashable:
        return self.key(candidate), self.is_warm(policy), mode

    def has_room(self, policy: Policy, like: Observation) -> bool:
        """Whether one more run like this one fits beside the jobs."""
        return 1 < policy.jobs < jobs_in(self.runner.memory_limit, like.peak_memory)

    def run_job(self, job: Job) -> Observation:
        """A call that is counted, but not stored, such as the converter under a debugger."""
        self.calls += 1
        return self.runner.run(replace(job, warm=None, halves=None), Cancel())

    def start_job(self, job: Job, cancel: Cancel) -> Future[Observation]:
        """Like `run_job`, beside whatever comes next."""
        self.calls += 1
        self._aside.append(self._launch(job, cancel))
        return self._aside[-1]

    def can_overlap(self, candidate: Candidate) -> bool:
        """Whether other candidates can be prepared and run while this one runs."""
        return not (self.runner.in_process or candidate.is_large)

    def start(self, candidate: Candidate, policy: Policy, mode: RunMode = USUAL, alone: bool = False) -> Call:
        """Hand the call to `finish` or `drop`. If the candidate cannot overlap, do so before the next one's turn."""
        expected = self.expected(candidate, policy, mode) if self.settings.compare else None
        if (remaining := policy.deadline - time.monotonic()) <= 0 or self._aborted:
            raise OutOfTime
        job, memory = self.job(candidate, policy), self.memory_limit(policy)
        seconds = policy.seconds(mode, candidate.extent, self._slowest_ended)
        if self.is_warm(policy) and mode.cold and not policy.timeout:
            seconds += IMPORT_SECONDS
        if (policy.beside_others or not alone) and self.runner.shares_memory and policy.jobs > 1:
            memory = min(memory, self.runner.memory_limit // policy.jobs)
        forks = (self.is_warm(policy) and not mode.cold) or (job.warm and job.warm.only_launches and policy.shortcuts)
        warm = job.warm if forks else None
        results = self._folder / f"outputs-{uuid.uuid4().hex}" if expected or candidate.task else None
        job = replace(job, limits=Limits(min(seconds, remaining), memory), audit=mode.audit, warm=warm, results=results)
        self.calls += 1
        cancel = Cancel()
        if self.runner.in_process:
            return Call(candidate, policy, mode, seconds, partial(self.runner.run, job, cancel))
        crowded = memory < self.memory_limit(policy) or not all(future.done() for future in self._aside)
        future = self._launch(job, cancel, expected, candidate.task)
        call = Call(candidate, policy, mode, seconds, future.result, cancel, crowded)
        self._open.append(call)
        if len(self._open) > 1:
            for other in self._open:
                other.crowded = True
        return call

    def drop(self, call: Call) -> None:
        """Call a run off. Even a finished one is not stored, since what is known must not depend on timing."""
        call.cancel.set()
        self._open = [other for other in self._open if other is not call]

    def finish(self, call: Call) -> Observation:
        run = call.result()
        self.drop(call)
        if run.ending == "timeout" and time.monotonic() >= call.policy.deadline and run.seconds < call.seconds:
            raise OutOfTime
        if (run.ending in CUT_SHORT and run.ending != "lost") or was_killed(run):
            if call.policy.beside_others:
                raise Crowded
            if call.crowded:
                wait(self._futures)
                again = self.start(call.candidate, call.policy, call.mode, alone=True)
                again.crowded = False
                return self.finish(again)
        if run.ending == "disk":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.settings.remote or str(self._folder.parent))
        if run.ending == "broken":
            reason = run.log.strip().rpartition("\n")[2] or "its supervisor was killed"
            raise UnusableOracle(f"The sandbox broke: {reason}", "Run again, or pass --sandbox off.")
        if run.ending not in CUT_SHORT:
            self._slowest_ended = max(self._slowest_ended, run.seconds)
        if run.ending != "lost":
            self.store.add(self.key(call.candidate), run)
        return run

    def job(self, candidate: Candidate, policy: Policy) -> Job:
        files = self._staging.files(candidate, self.uses_inputs(candidate), self.runner.wants_parts)
        limits = Limits(policy.seconds(PATIENT, candidate.extent, 0), self.memory_limit(policy))
        job = self.oracle.job(candidate.model, candidate.name)
        files |= candidate.task.files if candidate.task else {}
        return replace(job, files={**job.files, **files}, limits=limits, model=candidate.name)

    def expected(self, candidate: Candidate, policy: Policy, mode: RunMode = PATIENT) -> dict[str, bytes]:
        traits = self.oracle.traits
        given = self.settings.rtol, self.settings.atol
        tolerance = Tolerance(*given, traits.half_precision, traits.loose_shapes, traits.quantizes)
        judge, ends = candidate.stands_for or candidate, self.oracle.compared(candidate.model)
        key = candidate.stands_for and (judge.digest, judge.inputs_digest, tolerance, *ends)
        if key in self._references:
            return self._references[key]
        files = reference_files(judge.model, self._staging.put(judge), tolerance, policy.bound(mode), ends)
        if key and len(self._references) < MOST_REFERENCES:
            self._references[key] = files
        return files

    def uses_inputs(self, candidate: Candidate) -> bool:
        return self.settings.compare or self.oracle.needs_inputs(candidate.model)

    def key(self, candidate: Candidate) -> str:
        inputs = f" {candidate.inputs_digest}" if self.uses_inputs(candidate) else ""
        task = f" {candidate.task.digest}" if candidate.task else ""
        return candidate.digest + inputs + task + (" in place" if self.oracle.template.in_place_of else "")

    def memory_limit(self, policy: Policy) -> int:
        return policy.memory_limit or self.runner.memory_limit

    def _launch(
        self, job: Job, cancel: Cancel, expected: dict[str, bytes] | None = None, task: Task | None = None
    ) -> Future[Observation]:
        future = in_background(partial(copy_context().run, self._work, job, cancel, expected, task))
        self._futures = {f: c for f, c in self._futures.items() if not f.done()} | {future: cancel}
        return future

    def _work(self, job: Job, cancel: Cancel, expected: dict[str, bytes] | None, task: Task | None) -> Observation:
        try:
            run = self.runner.run(job, cancel)
            if job.results and (run.ending, run.code) == ("exit", 0):
                difference = _difference(expected, job.results) if expected else None
                run = replace(run, difference=difference, measured=task.measure(job.results) if task else None)
            return run
        finally:
            if job.results:
                scratch.remove(job.results)


def default_jobs(oracle: Oracle, runner: Runner, peak_memory: int) -> int:
    parallel = oracle.traits.parallel
    if parallel == "never" or (parallel == "in a sandbox" and not runner.isolation.separates_runs):
        return 1
    return min(runner.slots(), jobs_in(runner.memory_limit, peak_memory if runner.shares_memory else 0))


def _difference(expected: dict[str, bytes], outputs: Path) -> Difference | None:
    folder = outputs.with_name(f"expected-{outputs.name}")
    with atomic.folder_replaced(folder, expected):
        pass
    try:
        found = worst_difference(str(folder), str(outputs))
    finally:
        scratch.remove(folder)
    return Difference(*found) if found else None
