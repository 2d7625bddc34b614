"""Put candidates to the oracle, or recall what it showed before."""

import errno
import itertools
import math
import os
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ..errors import BadInput, UnusableOracle
from ..model.files import Rendered, Stage
from ..oracles.drivers.compare_outputs import worst_difference
from ..oracles.oracle import Oracle
from ..oracles.reference import Tolerance, reference_files
from ..oracles.signature import CUT_SHORT, was_killed
from ..runners import scratch
from ..runners.job import MODEL_FILE, Cancel, Difference, Job, Limits, Observation
from ..runners.runner import Runner
from . import atomic, pace
from .settings import Settings
from .store import Store


class OutOfTime(Exception):
    """`--max-time` is used up."""


class Crowded(Exception):
    """A run beside others' runs was cut short, and does not count."""


@dataclass(frozen=True)
class Manner:
    audit: bool = False
    patient: bool = False  # with the longer time limit
    cold: bool = False


USUAL = Manner()


@dataclass(eq=False)
class Call:
    """A run that has been started."""

    rendered: Rendered
    manner: Manner
    seconds: float  # its limit, were it not for `--max-time`
    result: Callable[[], Observation]
    cancel: Cancel = field(default_factory=Cancel)
    crowded: bool = False


class Examiner:
    """One thread uses it. Leaving its `with` block ends the runs that are still going."""

    def __init__(self, oracle: Oracle, runner: Runner, settings: Settings, folder: Path, store: Store) -> None:
        """`folder` is scratch space."""
        if settings.compare and not oracle.writes_outputs:
            raise BadInput(
                "--compare needs an oracle that gives outputs.",
                "Use a preset that runs the model, or a command that writes output_0.npy and so on into {outputs}.",
            )
        self.oracle, self.runner, self.settings, self.store = oracle, runner, settings, store
        self._folder = Path(tempfile.mkdtemp(prefix="examiner-", dir=folder))
        self.isolation, self.stage = runner.isolation, Stage(self._folder / "stage")
        preset = oracle.preset
        half, loose_shapes = (preset.is_half(oracle.settings), preset.loose_shapes) if preset else (False, False)
        self.tolerance = Tolerance(settings.rtol, settings.atol, half, loose_shapes)
        self.pace, self.deadline = pace.Pace(settings.timeout), math.inf
        self.calls, self.jobs, self.repeat = 0, 1, settings.repeat or 1
        self.shortcuts = not store.distrusts_shortcuts  # warm runs, and short waits for a hang
        self.took_shortcuts = False
        self.checks_passed: dict[tuple[str, str], set[str]] = defaultdict(set)  # by a model's and its inputs' digests
        self.beside_others = False  # other examiners run at the same time
        self._hung: Rendered | None = None  # the original, where a hang is the failure
        self._open: list[Call] = []
        self._futures: dict[Future[Observation], Cancel] = {}
        self._numbers = itertools.count()

    def __enter__(self) -> "Examiner":
        return self

    def __exit__(self, *_: object) -> None:
        self.abort()
        wait(self._futures)
        scratch.remove(self._folder)

    def abort(self) -> None:
        """Call off every run. Any thread may do this."""
        self.deadline = -math.inf
        for cancel in self._futures.values():
            cancel.set()

    def distrust_shortcuts(self) -> None:
        self.shortcuts = self.took_shortcuts = False
        self.store.distrust_shortcuts()

    def calibrate(self, original: Rendered, first: Observation) -> None:
        self.pace.first = self.pace.best = first.seconds
        self._hung = original if first.ending == "timeout" else None
        # Where a limit is the failure, a neighbour could be its cause.
        alone = self.oracle.function or first.ending in CUT_SHORT or was_killed(first)
        self.jobs = 1 if alone else self.settings.jobs or default_jobs(self.oracle, self.runner, first.peak_memory)

    def known(self, rendered: Rendered, patient: bool = False) -> list[Observation]:
        """The stored observations that a run under today's limits could give too."""
        seconds, memory = self._seconds(rendered, patient), self._memory()

        def holds(seen: Observation) -> bool:
            in_time = seen.seconds <= (self.settings.timeout or math.inf) + 1
            in_memory = seen.peak_memory <= (self.settings.memory_limit or math.inf)
            over = {"timeout": seen.seconds >= seconds, "memory": seen.peak_memory > memory}
            return over.get(seen.ending, in_time and in_memory) and (self.shortcuts or not seen.warm)

        found = list(filter(holds, self.store.get(self.key(rendered))))
        self.took_shortcuts |= any(seen.warm for seen in found)
        return found

    def observe(self, rendered: Rendered, manner: Manner = USUAL) -> Observation:
        known = self.known(rendered, manner.patient)
        return known[-1] if known else self.run(rendered, manner)

    def run(self, rendered: Rendered, manner: Manner = USUAL) -> Observation:
        """Start the oracle, whatever is known."""
        return self.finish(self.start(rendered, manner, alone=not self._open))

    def can_overlap(self, rendered: Rendered) -> bool:
        """Whether other candidates can be prepared and run while this one runs."""
        return not (self.oracle.function or rendered.is_large)

    def start(self, rendered: Rendered, manner: Manner = USUAL, alone: bool = False) -> Call:
        """Hand it to `finish` or `drop`. Unless it can overlap, that must come before the stage is used again."""
        seconds, remaining = self._seconds(rendered, manner.patient), self.deadline - time.monotonic()
        if remaining <= 0:
            raise OutOfTime
        warm = self.oracle.warm if self.shortcuts and not manner.cold else None
        if self.oracle.warm and self.shortcuts and manner.cold and not self.settings.timeout:
            seconds += pace.IMPORT_SECONDS
        self.took_shortcuts |= bool(warm or (self._hung and seconds != self.settings.timeout))
        expected = self.expected(rendered) if self.settings.compare else None
        self.calls += 1
        if self.oracle.function:
            return Call(rendered, manner, seconds, partial(self._call_function, rendered))
        shared = (self.beside_others or not alone) and self.jobs > 1 and self.runner.shares_memory
        memory = min(self._memory(), self.runner.memory_limit // self.jobs) if shared else self._memory()
        job = replace(self.job(rendered), limits=Limits(min(seconds, remaining), memory), audit=manner.audit, warm=warm)
        if expected:
            job = replace(job, results=self._folder / f"outputs-{next(self._numbers)}")
        future, cancel = Future[Observation](), Cancel()
        self._futures = {f: c for f, c in self._futures.items() if not f.done()} | {future: cancel}
        threading.Thread(target=self._work, args=(future, job, cancel, expected), daemon=True).start()
        call = Call(rendered, manner, seconds, future.result, cancel, crowded=memory < self._memory())
        self._open.append(call)
        for other in self._open if len(self._open) > 1 else ():
            other.crowded = True
        return call

    def drop(self, call: Call) -> None:
        """Its observation is not stored even if it is there already: what is known must not depend on timing."""
        call.cancel.set()
        self._open = [other for other in self._open if other is not call]

    def finish(self, call: Call) -> Observation:
        seen = call.result()
        self.drop(call)
        if seen.ending == "timeout" and time.monotonic() >= self.deadline and seen.seconds < call.seconds:
            raise OutOfTime
        if (seen.ending in CUT_SHORT and seen.ending != "lost") or was_killed(seen):
            if self.beside_others:
                raise Crowded
            if call.crowded:
                wait(self._futures)
                again = self.start(call.rendered, call.manner, alone=True)
                again.crowded = False
                return self.finish(again)
        if seen.ending == "disk":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.settings.remote or str(self._folder.parent))
        if seen.ending == "broken":
            reason = seen.log.strip().rpartition("\n")[2] or "its supervisor was killed"
            raise UnusableOracle(f"The sandbox broke: {reason}", "Run again, or pass --sandbox off.")
        if seen.ending not in CUT_SHORT:
            self.pace.slowest_ended = max(self.pace.slowest_ended, seen.seconds)
        if seen.ending != "lost":
            self.store.add(self.key(call.rendered), seen)
        return seen

    def job(self, rendered: Rendered) -> Job:
        oracle = self.oracle
        return Job(
            argv=(*oracle.argv, *oracle.arguments(rendered.model)),
            files=self.stage.files(rendered, self.uses_inputs(rendered), self.runner.wants_parts),
            limits=Limits(self.pace.seconds(patient=True), self._memory()),
            env=oracle.env,
            mirror=oracle.folder,
            in_place_of=oracle.in_place_of,
        )

    def expected(self, rendered: Rendered) -> dict[str, bytes]:
        return reference_files(rendered.model, self.stage.put(rendered), self.tolerance)

    def uses_inputs(self, rendered: Rendered) -> bool:
        return self.settings.compare or self.oracle.needs_inputs(rendered.model)

    def key(self, rendered: Rendered) -> str:
        return rendered.digest + (f" {rendered.inputs_digest}" if self.uses_inputs(rendered) else "")

    def _seconds(self, rendered: Rendered, patient: bool) -> float:
        if self._hung and self.shortcuts and not patient:
            nodes = len(rendered.model.nodes) / max(1, len(self._hung.model.nodes))
            return self.pace.hang_seconds(max(nodes, rendered.size / self._hung.size))
        return self.pace.seconds(patient)

    def _memory(self) -> int:
        return self.settings.memory_limit or self.runner.memory_limit

    def _work(self, future: Future[Observation], job: Job, cancel: Cancel, expected: dict[str, bytes] | None) -> None:
        try:
            seen = self.runner.run(job, cancel)
            if expected and job.results and (seen.ending, seen.code) == ("exit", 0):
                seen = replace(seen, difference=_difference(expected, job.results))
            future.set_result(seen)
        except BaseException as error:
            future.set_exception(error)
        finally:
            if job.results:
                scratch.remove(job.results)

    def _call_function(self, rendered: Rendered) -> Observation:
        """The function gets a copy of its own, which it is free to change."""
        assert self.oracle.function
        start, path = time.monotonic(), self.stage.put(rendered)
        copy = shutil.copyfile(path, path.with_name(f"candidate-{MODEL_FILE}"))
        return Observation("exit", int(bool(self.oracle.function(copy))), seconds=time.monotonic() - start)


def default_jobs(oracle: Oracle, runner: Runner, peak_memory: int) -> int:
    # A user's command may write to a fixed path, and only the sandbox keeps two runs from meeting there.
    if oracle.preset.one_at_a_time if oracle.preset else not runner.isolation.separates_runs:
        return 1
    return min(runner.slots(), pace.jobs_in(runner.memory_limit, peak_memory if runner.shares_memory else 0))


def _difference(expected: dict[str, bytes], outputs: Path) -> Difference | None:
    folder = outputs.with_name(f"expected-{outputs.name}")
    with atomic.folder_replaced(folder, expected):
        pass
    try:
        found = worst_difference(str(folder), str(outputs))
    finally:
        scratch.remove(folder)
    return Difference(*found) if found else None
