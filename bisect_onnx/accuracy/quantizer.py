"""Ask the oracle how large the error is with some nodes in float."""

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..failures.log_parser import log_end
from ..model.files.render import Candidate, npy_bytes
from ..model.running.compare_outputs import from_archive, read_output
from ..model.tensors.values import as_npy
from ..oracles import keeping
from ..oracles.preload import imports_packages
from ..runners import worker
from ..runners.job import File, Observation, Task
from ..testbed.examination import why_no_verdict
from ..testbed.policy import FIRST, FIRST_CHECK_SECONDS, FRESH, PATIENT, Policy
from ..testbed.testbed import Testbed, default_jobs
from ..testbed.trials import Trials
from ..testbed.verdicts import Failed, Judged, Passed, Trial, Unknown
from . import inside
from .measure import RUINED, Loss
from .metric import Metric
from .samples import Sample, Samples
from .simulation import Experiment

MOST_PROBES = 200
BOUND = worker.Bound(FIRST_CHECK_SECONDS)
UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Attempt:
    """What came of keeping some nodes in float."""

    keep: frozenset[int]
    is_accurate: bool = False
    error: float = RUINED
    own_scale: float = RUINED  # the default measure, where `error` is the user's
    where: str = ""  # the part that is worst by that measure
    along: Mapping[str, float] = field(default_factory=dict)  # the errors of tensors inside the model
    names: Sequence[str] | None = None  # the quantizer's own, for what it kept
    problem: str = ""  # why there are no results
    is_known: bool = True  # false if the run says nothing of the model
    run: Observation | None = None


class Quantizer:
    def __init__(
        self,
        testbed: Testbed,
        original: Candidate,
        experiment: Experiment,
        samples: Samples,
        bound: float,
        metric: Metric | None,
    ) -> None:
        self.testbed, self.bound, self.policy = testbed, bound, Policy.of(testbed.settings, shortcuts=True)
        self._original, self._experiment = original, experiment
        self._metric, self._numbers = metric, list(samples.judged)
        self._runs_one = testbed.oracle.keeping().runs_one_sample
        self._held_out = {f"{keeping.HELD_OUT}/{n}.npz": _archive(one) for n, one in enumerate(experiment.judged)}
        tensors = inside.data_tensors(original.model.proto.graph)[len(original.model.inputs) :]
        self._probes = tensors[:: -max(1, -(-len(tensors) // MOST_PROBES))][::-1]
        digest = hashlib.sha256(b"".join(self._held_out.values()))
        digest.update(metric.checked(self._numbers, experiment.scale.expected).encode() if metric else b"")
        self.digest = digest.hexdigest()

    def first(self, deadline: float) -> Attempt:
        """With no node kept. Later runs get their limits from this one, and the `deadline`."""
        attempt = self._attempt(frozenset(), self._trials().verdict(self._candidate((), probes=True), FIRST))
        if run := attempt.run:
            testbed = self.testbed
            self.policy = replace(
                self.policy,
                deadline=deadline,
                first_seconds=run.seconds,
                best_seconds=run.seconds,
                auto_preload=imports_packages(testbed.store.files),
                jobs=testbed.settings.jobs or default_jobs(testbed.oracle, testbed.runner, run.peak_memory),
            )
        return attempt

    def each(self, sets: Sequence[frozenset[int]]) -> Generator[Attempt]:
        """Later sets run ahead, until the generator is closed."""
        with closing(self._trials().each(map(self._candidate, sets))) as trials:
            for keep, trial in zip(sets, trials, strict=True):
                attempt = self._attempt(keep, trial)
                if attempt.problem:  # the cause may be the fork, or the short time limit
                    attempt = self._attempt(keep, self._trials().cold.verdict(self._candidate(keep), PATIENT))
                yield attempt

    def last(self, keep: frozenset[int]) -> Attempt:
        """A run in a new process, which also looks inside the model. The deadline does not cut it short."""
        trials = Trials(self.testbed, replace(self.policy, deadline=math.inf), self).cold
        return self._attempt(keep, trials.verdict(self._candidate(keep, probes=True), FRESH))

    def judge(self, candidate: Candidate, run: Observation) -> Trial:
        if run.ending in ("timeout", "memory"):
            return Unknown(f"it went over its limit of {'time' if run.ending == 'timeout' else 'memory'}", run)
        if why := why_no_verdict(run, self.policy):
            return Unknown("\n".join(why), run)
        is_accurate = run.measured is not None and run.measured.get("error", RUINED) <= self.bound
        return (Passed if is_accurate else Failed)(candidate, run)

    def _trials(self) -> "Trials[Quantizer]":
        return Trials(self.testbed, self.policy, self)

    def _attempt(self, keep: frozenset[int], trial: Trial) -> Attempt:
        if not isinstance(trial, Judged):
            return Attempt(keep, problem=trial.why, is_known=False)
        run = trial.observation
        ending = f"it ended with {'signal' if run.ending == 'signal' else 'exit'} {run.code}:"
        measured = run.measured or {"problem": "\n".join([ending, *log_end(run.log)[-2:]])}
        return Attempt(keep, isinstance(trial, Passed), run=run, **measured)

    def _candidate(self, keep: Collection[int], probes: bool = False) -> Candidate:
        names = "".join(f"{self._original.model.nodes[number].name}\n" for number in sorted(keep)).encode()
        files = {keeping.KEEP_FILE: names, **self._held_out}
        files |= {keeping.PROBES_FILE: json.dumps(self._probes).encode()} if probes else {}
        digest = hashlib.sha256(self.digest.encode() + names).hexdigest()
        task = Task({name: File(data) for name, data in files.items()}, digest, partial(self._measure, probes))
        return replace(self._original, task=task)

    def _measure(self, probes: bool, outputs: Path) -> dict[str, Any]:
        """Where there are both results and a converted model, the worse of the two counts."""
        try:
            losses = [self._losses(results) for results in self._results(outputs)]
        except _Unusable as why:
            return {"problem": str(why)}
        loss, own = max(losses, key=lambda pair: pair[0].error)
        measured: dict[str, Any] = {"error": loss.error, "own_scale": own.error, "where": own.where}
        with suppress(*UNREADABLE):
            measured["names"] = list(map(str, json.loads((outputs / keeping.OWN_NAMES).read_bytes())))
        for source in filter(Path.exists, [outputs / keeping.PROBED, outputs / keeping.CONVERTED] if probes else []):
            with suppress(Exception):  # the search can do without
                path, sample = self._experiment.path, self._experiment.judged[0]
                measured["along"] = worker.call(BOUND, inside.errors_along, path, source, self._probes, sample)
        return measured

    def _losses(self, results: Sequence[Sequence[object]]) -> tuple[Loss, Loss]:
        scale = self._experiment.scale
        own = scale.loss(results)
        return self._metric.loss(self._numbers, scale.expected, results) if self._metric else own, own

    def _results(self, outputs: Path) -> list[Sequence[Sequence[object]]]:
        names, samples = self._experiment.scale.names, self._experiment.judged
        found: list[Sequence[Sequence[object]]] = []
        if (converted := outputs / keeping.CONVERTED).exists():
            try:
                found.append(worker.call(BOUND, inside.run_as_written, converted, names, samples))
            except worker.Exhausted:
                raise
            except Exception as error:
                raise _Unusable(f"onnxruntime cannot run the converted model: {error}") from None
        if self._runs_one or (outputs / "0.npz").exists():
            found.append([self._written(outputs, number) for number in range(len(samples))])
        if not found:
            raise _Unusable("it exited with 0, but wrote neither a converted model nor 0.npz with its results")
        return found

    def _written(self, outputs: Path, number: int) -> list[object]:
        found: list[object] = []
        for position, name in enumerate(self._experiment.scale.names):
            try:
                if not isinstance(expected := self._experiment.scale.expected[number][position], np.ndarray):
                    found.append(expected)  # sequences and maps are not compared
                elif self._runs_one:
                    found.append(read_output(str(outputs), position, name))
                else:
                    found.append(from_archive(str(outputs / f"{number}.npz"), position, name))
            except UNREADABLE:
                file = f"output_{position}.npy" if self._runs_one else f"{number}.npz"
                raise _Unusable(f"it wrote no readable {file} with the output {name!r}") from None
        return found


class _Unusable(Exception):
    """The oracle's results cannot be measured."""


def _archive(sample: Sample) -> bytes:
    """As numpy.savez writes it, but for any names, and with the same bytes each time."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, value in sample.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), npy_bytes(as_npy(value)))
    return buffer.getvalue()
