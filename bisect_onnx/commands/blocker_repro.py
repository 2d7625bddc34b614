"""Give a blocker that was located in memory a repro folder, as `reduce` makes it. A finished one is not made again."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from .. import atomic
from ..blockers.cutter import FailingPart
from ..blockers.locate import Blocker
from ..blockers.parts import Parts
from ..failures.signature import Failure, Signature
from ..model.files.render import Candidate, digest_of, identity, render
from ..output.bundle.privacy import Source
from ..output.folder.ownership import FAILURES, STATE
from ..output.folder.repro_folder import OutputFolder, claim
from ..output.results.outcome import Outcome
from ..reduction.goal import Retry
from ..testbed.policy import FRESH
from ..testbed.progress import Listener
from ..testbed.verdicts import Same
from .reduce import Reduction

FINISHED = "finished.json"


def write_repro(reduction: Reduction, blocker: Blocker[Any], folder: Path, source: Source, whole: Candidate) -> Outcome:
    """Go on from the located repro with the user's strategy. The reports speak of `whole`."""
    obstacle, located, first = blocker.obstacle, blocker.reduced, Retry(blocker.obstacle.policy)
    if located:
        start = Same(located.best, located.observation)
        first = Retry(located.baseline.policy, start=start, goal=located.baseline.goal)
    with claim(folder, source.path, identity(whole.model)) as claimed, obstacle.settings_to_reduce():
        return reduction.run_on(obstacle.testbed, obstacle.candidate, claimed, source, whole, first)


@dataclass(frozen=True)
class Written:
    """What the summary says of a repro folder."""

    line: str  # the failure, with the original's names
    advice: str
    stopped: str | None = None


class ListedRepros:
    """The folders of `--all`. After an interruption too, `written` has each that holds a repro."""

    def __init__(self, parts: Parts, source: Path, output: Path, listener: Listener) -> None:
        self._parts, self._source, self._failures, self._listener = parts, Source(source), output / FAILURES, listener
        self.written: dict[str, Written] = {}
        self.reductions = 0

    def write(self, name: str, blocker: Blocker[FailingPart]) -> Blocker[FailingPart]:
        folder, part = self._failures / name, blocker.obstacle
        reduction = Reduction(part.testbed.settings, self._listener)
        self.reductions += 1
        (folder / STATE / FINISHED).unlink(missing_ok=True)
        try:
            outcome = write_repro(reduction, blocker, folder, self._source, self._parts.baseline.original.candidate)
        finally:
            if so_far := reduction.outcome:
                line = so_far.in_original_names(str(so_far.shown_failure))
                self.written[name] = Written(line, so_far.advice, so_far.stopped)
        blocker = Blocker.of(part, outcome)
        if not outcome.stopped and time.monotonic() < self._parts.deadline:
            facts = {"signature": blocker.failure.signature.to_stored(), "problem": blocker.problem}
            facts |= {"key": self._key(part), "written": asdict(self.written[name])}
            atomic.write_json(folder / STATE / FINISHED, facts)
        return blocker

    def recall(self, name: str, part: FailingPart) -> Blocker[FailingPart] | None:
        """An earlier run's repro of the same nodes counts if a new run shows that it still fails in the same way."""
        folder, parts, began = self._failures / name, self._parts, time.monotonic()
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            stored = json.loads((folder / STATE / FINISHED).read_bytes())
            is_finished = stored["key"] == self._key(part) and (folder / "repro.zip").exists()
            if is_finished and (repro := OutputFolder(folder).saved(parts.original)):
                written = Written(**stored["written"])
                failure = Failure(Signature.from_stored(stored["signature"]), written.line)
                if parts.is_like(failure, parts.ending(render(repro), FRESH, checked=False)):
                    parts.deadline += time.monotonic() - began  # or short runs would never get past what is finished
                    self.written[name] = written
                    return Blocker(part, repro, failure, stored["problem"])
        return None

    def _key(self, part: FailingPart) -> str:
        settings = replace(part.testbed.settings, max_time=None, jobs=None)
        return digest_of(ascii((settings, part.testbed.oracle.label, sorted(part.candidate.model.ids))).encode())
