"""The reductions of `--all`. Each has a folder, and one that is finished is not made again."""

import json
import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .. import atomic
from ..blockers.parts import Parts
from ..failures.signature import Failure, Signature
from ..model.files.render import Candidate, digest_of, identity, render
from ..model.model import Model
from ..output.bundle.privacy import Source
from ..output.folder.ownership import STATE
from ..output.folder.repro_folder import OutputFolder, claim
from ..output.results.outcome import Outcome
from ..runners import scratch
from ..runners.job import OutOfTime
from ..testbed.policy import FRESH
from ..testbed.progress import Listener
from .nightly.night import FAILURES
from .reduce import Reduction
from .setup import Setup

FINISHED, UNLISTED = "finished.json", "unlisted"
MOST_UNSURE_NODES = 1  # of a repro that is not minimal. More would take innocent nodes with them


@dataclass(frozen=True)
class Repro:
    folder: Path
    model: Model
    failure: Failure  # as this model shows it
    line: str  # with the original's names
    advice: str
    stopped: str | None
    dead_end: str | None  # why cutting it out cannot lead on


class Repros:
    def __init__(self, parts: Parts, source: Path, output: Path, listener: Listener) -> None:
        self._parts, self._source, self._output, self._listener = parts, source, output, listener
        self._owner = identity(parts.original)
        self.calls = self.reductions = 0
        self.last: Repro | None = None  # after an interruption too

    def listed(self, name: str) -> Path:
        return self._output / FAILURES / name

    def unlisted(self, part: Candidate) -> Path:
        return self._output / STATE / UNLISTED / part.digest[:16]

    def publish(self, repro: Repro, name: str) -> None:
        if repro.folder != self.listed(name):
            repro.folder.rename(self.listed(name))

    def withdraw(self, repro: Repro, part: Candidate) -> None:
        if repro.folder != self.unlisted(part):
            scratch.remove(self.unlisted(part))
            self.unlisted(part).parent.mkdir(exist_ok=True)
            repro.folder.rename(self.unlisted(part))

    def reduce(self, model: Model, folder: Path, only_nodes: bool = False) -> Repro:
        """`model` is the user's as it was loaded, or a part of it. With `only_nodes`, nobody will read the repro."""
        parts, began = self._parts, time.monotonic()
        settings = replace(parts.testbed.settings, max_time=None, jobs=None)
        conditions = ascii((settings, parts.testbed.oracle.label, only_nodes, sorted(model.ids)))
        key = digest_of(conditions.encode())
        if repro := self._recall(folder, key):
            parts.deadline += time.monotonic() - began  # or short runs would never get past what is finished
            return repro
        if (left := parts.deadline - time.monotonic()) <= 0 and not model.files:
            raise OutOfTime
        settings = replace(parts.testbed.settings, max_time=max(left, 1e-3) if math.isfinite(left) else None)
        reduction = Reduction(
            replace(settings, strategy="quick") if only_nodes else settings, self._listener, not only_nodes
        )
        self.reductions, self.last = self.reductions + 1, None
        setup = Setup(parts.testbed.oracle, parts.testbed.runner)
        with (
            claim(folder, self._source, self._owner) as claimed,
            setup.open_testbed(settings, model.store, parts.testbed.store) as testbed,
        ):
            (claimed.state / FINISHED).unlink(missing_ok=True)
            try:
                whole = parts.baseline.original.candidate
                outcome = reduction.run_on(testbed, model, claimed, Source(self._source), whole)
            finally:
                self.calls += testbed.calls
                self.last = _repro(reduction.outcome, folder) if reduction.outcome else None
            repro = _repro(outcome, folder)
            if not outcome.stopped and time.monotonic() < parts.deadline:
                facts = {"line": repro.line, "advice": repro.advice, "dead_end": repro.dead_end}
                stored = {"key": key, "signature": repro.failure.signature.to_stored(), "facts": facts}
                atomic.write_json(claimed.state / FINISHED, stored)
        return repro

    def _recall(self, folder: Path, key: str) -> Repro | None:
        """An earlier run's repro of the same nodes, if a new run shows that it still fails in the same way."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            stored, parts = json.loads((folder / STATE / FINISHED).read_bytes()), self._parts
            is_whole = UNLISTED in folder.parts[-2:] or (folder / "repro.zip").exists()
            if is_whole and stored["key"] == key and (model := OutputFolder(folder).saved(parts.original)):
                failure = Failure(Signature.from_stored(stored["signature"]), stored["facts"]["line"])
                if parts.is_like(failure, parts.ending(render(model), FRESH, checked=False)):
                    return Repro(folder, model, failure, stopped=None, **stored["facts"])
        return None


def _repro(outcome: Outcome, folder: Path) -> Repro:
    failure = outcome.shown_failure
    line = outcome.in_original_names(str(failure))
    return Repro(folder, outcome.best.model, failure, line, outcome.advice, outcome.stopped, _dead_end(outcome))


def _dead_end(outcome: Outcome) -> str | None:
    if whole := outcome.whole_model:
        way = f"with {whole.passes_with}" if whole.passes_with else "without that"
        return f"any model with {whole.has} fails, and no cut helps. Export or convert yours {way}, and run again"
    if outcome.ran_out_of_time:
        return "--max-time was used up. Run the same command again to go on"
    if outcome.failure.signature.kind == "memory":
        return "memory adds up over nodes, so no pattern is to blame for it"
    if outcome.stopped and len(outcome.best.model.nodes) > MOST_UNSURE_NODES:
        return f"a reduction stopped: {outcome.stopped}"
    return None if outcome.best.model.nodes else "a failure needs no node, so no cut helps"
