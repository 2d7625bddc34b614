"""Reduce the failures that stop a revision."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import Error, Stopped
from ...legalize.cures import Blocker
from ...legalize.revisions import Revision
from ...legalize.stages import Blocked, Gates
from ...model.files.load import load
from ...model.graph.scopes import node_id
from ...model.tensors.values import to_bytes
from ...output.bundle.privacy import Source
from ...output.folder.repro_folder import MINIMAL
from ...output.folder.workaround_folder import FAILURES, save_model
from ...output.results.outcome import Outcome
from ...output.results.workaround import Remaining
from ...runners import scratch
from ...runners.job import OutOfTime
from ...testbed.progress import Listener, Progress
from ..reduce import Reduction
from ..setup import Setup

SHARE_OF_TIME = 0.5  # of what is left, for one reduction: a repro is of no use without time to cure it


class Quiet(Listener):
    """Shows the progress of an inner reduction, and keeps its words for `--verbose`."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def say(self, text: str) -> None:
        self._listener.detail(text)

    def update(self, progress: Progress) -> None:
        self._listener.update(progress)


class Blockers:
    def __init__(self, gates: Gates, source: Source, state: Path, folder: Path, listener: Listener) -> None:
        """`state` keeps the reductions for the next run, and `folder` is scratch space."""
        self._gates, self._source, self._state, self._folder = gates, source, state, folder
        self._listener, self.calls = Quiet(listener), 0
        self.error: Error | None = None  # why the user's own model could not be reduced

    def find(self, revision: Revision, blocked: Blocked) -> Blocker:
        """Quickly, and with the model's own names and weights, so that a rewrite fits it as it fits the whole."""
        place = self._state / f"{revision.candidate.digest[:16]}-{blocked.gate}"
        try:
            outcome = self._reduce(revision, blocked, place, SHARE_OF_TIME, strategy="quick", keep_names=True)
        except Stopped:
            raise
        except Error as error:
            self.error = self.error if revision.changes or blocked.gate else error
            return Blocker(revision, blocked, None, problem=str(error).partition("\n")[0])
        if outcome.repeat > self._gates.policy.repeat:  # one pass does not show that a flaky failure has gone
            self._gates.policy = replace(self._gates.policy, repeat=outcome.repeat, shortcuts=False)
        best = outcome.best.model
        repro = load(place / MINIMAL, revision.model.store, best.seed, related=revision.model)
        for node, theirs in zip(repro.nodes, best.nodes, strict=True):
            node.metadata_props[-1].value = str(node_id(theirs))
        repro = replace(repro, samples=best.samples, origins=best.origins, files={})
        return Blocker(revision, blocked, repro, is_whole=outcome.whole_model is not None)

    def remaining(self, blocker: Blocker, original: Revision, output: Path | None) -> Remaining:
        """With `output`, it gets a repro there, as `reduce` makes it."""
        revision, blocked = blocker.revision, blocker.blocked
        oracle = self._gates.testbeds[blocked.gate].oracle
        nodes = [original.model.nodes[n] for n in sorted({revision.origins[number] for number in blocker.culprits})]
        left = Remaining(blocked.failure.signature.id, str(blocked.failure), oracle.label, blocked.gate > 0, nodes)
        left.has_releases, left.why_no_repro = oracle.traits.installable, blocker.problem or "it was not made"
        if output and not blocker.problem:
            place = output / FAILURES / left.id
            try:
                left.advice = self._reduce(revision, blocked, place, 1.0, reports=True).advice
                left.repro, left.why_no_repro = f"{FAILURES}/{left.id}", None
            except OutOfTime:
                left.why_no_repro = "--max-time was used up"
            except Error as error:
                left.why_no_repro = str(error).partition("\n")[0]
        return left

    def _reduce(
        self, revision: Revision, blocked: Blocked, place: Path, share: float, reports: bool = False, **changes: Any
    ) -> Outcome:
        if (seconds := self._gates.policy.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        scratch.remove(copy := self._folder / "revision")
        path = save_model(revision.candidate, copy) if revision.changes else self._source.path
        (inputs := self._folder / "sample").mkdir(exist_ok=True)
        for position, value in enumerate(revision.model.inputs):
            data = to_bytes(blocked.sample.values_for(revision.model)[value.name], value.type, value.name)
            (inputs / f"input_{position}.pb").write_bytes(data)
        testbed = self._gates.testbeds[blocked.gate]
        settings = testbed.settings
        changes |= {"inputs": inputs, "max_time": settings.max_time and seconds * share}
        reduction = Reduction(replace(settings, **changes), self._listener, reports)
        try:
            return reduction.run(path, Setup(testbed.oracle, testbed.runner), place, self._source)
        finally:
            self.calls += reduction.outcome.oracle_calls if reduction.outcome else 0
