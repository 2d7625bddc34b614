"""Put candidates to the oracle, or recall what it showed before."""

import errno
import math
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

from ..errors import BadInput, UnusableOracle
from ..model.files import MODEL_FILE, Rendered, Stage
from ..oracles.drivers.compare_outputs import worst_difference
from ..oracles.oracle import Oracle
from ..oracles.reference import Tolerance, reference_files
from ..runners import isolation, memory, scratch
from ..runners.job import Difference, Job, Limits, Observation, Runner
from ..runners.local import LocalRunner
from . import atomic
from .settings import Settings
from .store import Store

FIRST_RUN_SECONDS = 3600.0
# A candidate is smaller than the original, so one that takes much longer has hung.
LEAST_SECONDS, SLOWDOWN, PATIENCE = 10.0, 5, 4


class OutOfTime(Exception):
    """`--max-time` is used up."""


class Examiner:
    def __init__(self, oracle: Oracle, settings: Settings, folder: Path, state: Path) -> None:
        """`folder` is scratch space. Observations are kept in `state`."""
        if settings.compare and not oracle.writes_outputs:
            raise BadInput(
                "--compare needs an oracle that gives outputs.",
                "Use the onnxruntime preset, or a command that writes output_0.npy and so on into {outputs}.",
            )
        self.oracle, self.settings, self._folder = oracle, settings, folder
        self.isolation = _isolation(oracle, settings.sandbox)
        self.stage = Stage(folder / "stage")
        self.tolerance = Tolerance(settings.rtol, settings.atol)
        self.store = Store(state, oracle, (sorted(self.isolation.features), settings.compare, self.tolerance))
        self.calls = 0
        self.deadline = math.inf
        self.limits = Limits(settings.timeout or FIRST_RUN_SECONDS, settings.memory_limit or memory.default_limit())
        self._runner: Runner = LocalRunner(folder, self.isolation)

    def calibrate(self, first: Observation) -> None:
        if not self.settings.timeout:
            self.limits = replace(self.limits, seconds=max(LEAST_SECONDS, SLOWDOWN * first.seconds))

    def known(self, rendered: Rendered, patient: bool = False) -> list[Observation]:
        """The stored observations that a run under today's limits could give too."""
        limits = self._limits(patient)

        def holds(seen: Observation) -> bool:
            in_time = seen.seconds <= (self.settings.timeout or math.inf) + 1
            in_memory = seen.peak_memory <= (self.settings.memory_limit or math.inf)
            over = {"timeout": seen.seconds >= limits.seconds, "memory": seen.peak_memory > limits.memory}
            return over.get(seen.ending, in_time and in_memory)

        return list(filter(holds, self.store.get(self._key(rendered))))

    def observe(self, rendered: Rendered, audit: bool = False) -> Observation:
        known = self.known(rendered)
        return known[-1] if known else self.run(rendered, audit)

    def run(self, rendered: Rendered, audit: bool = False, patient: bool = False) -> Observation:
        """Start the oracle, whatever is known."""
        limits, remaining = self._limits(patient), self.deadline - time.monotonic()
        if remaining <= 0:
            raise OutOfTime
        expected = self.expected(rendered) if self.settings.compare else None
        self.calls += 1
        if self.oracle.function:
            seen = self._call(rendered)
        else:
            seen = self._start(rendered, replace(limits, seconds=min(limits.seconds, remaining)), audit)
        if seen.ending == "timeout" and remaining < limits.seconds:
            raise OutOfTime
        if seen.ending == "disk":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._folder))
        if seen.ending == "broken":
            reason = seen.log.strip().rpartition("\n")[2] or "its supervisor was killed"
            raise UnusableOracle(f"The sandbox broke: {reason}", "Run again, or pass --sandbox off.")
        if expected and (seen.ending, seen.code) == ("exit", 0):
            seen = replace(seen, difference=self._difference(expected))
        self.store.add(self._key(rendered), seen)
        return seen

    def expected(self, rendered: Rendered) -> dict[str, bytes]:
        return reference_files(rendered.model, self.stage.put(rendered), self.tolerance)

    def _limits(self, patient: bool) -> Limits:
        longer = patient and not self.settings.timeout
        return replace(self.limits, seconds=self.limits.seconds * (PATIENCE if longer else 1))

    def uses_inputs(self, rendered: Rendered) -> bool:
        return self.settings.compare or self.oracle.needs_inputs(rendered.model)

    def _key(self, rendered: Rendered) -> str:
        return rendered.digest + (f" {rendered.inputs_digest}" if self.uses_inputs(rendered) else "")

    def _start(self, rendered: Rendered, limits: Limits, audit: bool) -> Observation:
        files = self.stage.files(rendered, self.uses_inputs(rendered))
        results = self._folder / "outputs" if self.settings.compare else None
        scratch.remove(self._folder / "outputs")
        return self._runner.run(
            Job(self.oracle.argv, files, limits, self.oracle.env, self.oracle.folder, results, audit)
        )

    def _call(self, rendered: Rendered) -> Observation:
        """The function gets a copy of its own, which it is free to change."""
        assert self.oracle.function
        start, path = time.monotonic(), self.stage.put(rendered)
        copy = shutil.copyfile(path, path.with_name(f"candidate-{MODEL_FILE}"))
        return Observation("exit", int(bool(self.oracle.function(copy))), seconds=time.monotonic() - start)

    def _difference(self, expected: dict[str, bytes]) -> Difference | None:
        with atomic.folder_replaced(self._folder / "expected", expected):
            pass
        found = worst_difference(str(self._folder / "expected"), str(self._folder / "outputs"))
        return Difference(*found) if found else None


def _isolation(oracle: Oracle, mode: str) -> isolation.Isolation:
    chosen = isolation.Isolation(frozenset()) if oracle.function else isolation.available()
    if mode == "strict" and chosen.missing:
        reason = "a Python function runs in your own process" if oracle.function else "this host does not allow it"
        raise UnusableOracle(
            f"--sandbox strict cannot enforce {' or '.join(map(repr, chosen.missing))}: {reason}.",
            "Allow user namespaces or Landlock, or use --sandbox auto to go on with less.",
        )
    return isolation.unconfined() if mode == "off" and not oracle.function else chosen
