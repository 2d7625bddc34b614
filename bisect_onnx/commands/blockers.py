"""`--all`: every failure that blocks a model, each reduced, in a folder like that of `nightly`."""

import math
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ..blockers.cutter import Cutter, Listed
from ..blockers.parts import Parts
from ..model.provenance import provenance
from ..output.folder.ownership import FAILURES
from ..output.reports.summaries import remove_summary, write_summary
from ..output.results.night import BlockerRow, BlockerSummary, ModelRow, OracleRow
from ..presets.resolve import OracleRequest
from ..reduction.baseline import take_baseline
from ..reduction.goal import Retry, until_settled
from ..reduction.strategy import load_strategy
from ..testbed.policy import Policy
from ..testbed.progress import Listener
from ..testbed.settings import Settings
from .blocker_repro import ListedRepros, Written
from .nightly.history import Record
from .nightly.summary import failure_row
from .reduce import opened
from .setup import Setup


class AllBlockers:
    """After an interruption or an error, `summary` still has what was found until then."""

    def __init__(self, settings: Settings, listener: Listener) -> None:
        load_strategy(settings.strategy)  # a mistake in it should not wait for the first run
        self._settings, self._listener = settings, listener
        self.summary: BlockerSummary | None = None

    def run(self, path: Path, oracle: OracleRequest | Setup, output: Path, asked: str) -> BlockerSummary:
        """`asked` is the oracle as the user wrote it."""
        settings, listener, began = self._settings, self._listener, time.monotonic()
        with opened(path, oracle, output, settings, listener) as (model, _, testbed):
            remove_summary(output)
            (output / "index.html").unlink(missing_ok=True)
            deadline = time.monotonic() + (settings.max_time or math.inf)
            first = Retry(Policy.of(settings, shortcuts=True))
            baseline = until_settled(
                testbed, first, lambda retry: take_baseline(testbed, model, retry.policy, listener)
            )
            parts = Parts(testbed, baseline, deadline)
            repros = ListedRepros(parts, path, output, listener)
            cutter = Cutter(parts, repros, listener)
            try:
                cutter.run()
            finally:
                if repros.written:
                    self.summary = _summary(cutter, repros, str(path), asked, output, time.monotonic() - began)
                    write_summary(self.summary, output)
                with suppress(OSError):
                    (output / FAILURES).rmdir()
        assert self.summary
        return self.summary


def _summary(
    cutter: Cutter, repros: ListedRepros, model: str, asked: str, output: Path, seconds: float
) -> BlockerSummary:
    parts, baseline = cutter.parts, cutter.parts.baseline

    def described(number: int) -> dict[str, object]:
        node = parts.original.nodes[number]
        return {"op_type": node.op_type, "original_name": node.name or f"#{number}"} | asdict(provenance(node))

    def row(entry: Listed, written: Written) -> BlockerRow:
        note = f"The reduction stopped, because {written.stopped}." if written.stopped else ""
        signature, now = entry.blocker.obstacle.failure.signature, time.time()
        failure = failure_row(Record(entry.id, asked, signature, written.line, now, now, note=note), [model], output)
        places = sorted({tuple(sorted(place)) for pattern in entry.patterns for place in pattern.places})
        nodes = [list(map(described, place)) for place in places]
        return BlockerRow(**vars(failure), advice=written.advice, instances=len(places) or None, places=nodes)

    first_seconds = round(baseline.original.observation.seconds, 2)
    return BlockerSummary(
        seconds=seconds,
        reductions=repros.reductions,
        oracles=[OracleRow(asked, parts.testbed.oracle.label)],
        failures=[row(entry, repros.written[entry.id]) for entry in cutter.listed if entry.id in repros.written],
        models=[ModelRow(model, asked, "fail", next(iter(repros.written)), str(baseline.failure), first_seconds)],
        stopped=cutter.stopped,
        rest=None if cutter.stopped else len(cutter.rest),
        oracle_calls=parts.testbed.calls,
    )
