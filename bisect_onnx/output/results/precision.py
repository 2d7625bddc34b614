"""What `precision` delivers, and its form in `precision.json`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ... import atomic
from ...runners.job import MODEL_FILE
from ...runners.scratch import is_scratch
from ..folder.precision_folder import KEEP, PrecisionFolder, keep_file
from ..folder.result_folder import REPORT, save_model
from .changes import node_details

if TYPE_CHECKING:
    from ...accuracy.explanation import Reason
    from ...accuracy.metric import Metric
    from ...accuracy.quantizer import Attempt
    from ...accuracy.samples import Samples
    from ...accuracy.search import Answer
    from ...accuracy.simulation import Estimate
    from ...model.files.render import Candidate
    from ...model.model import Model
    from ...oracles.protocol import Oracle

FORMAT = 1
STATUSES = {"minimal": "found", "float misses": "unreachable", "most of the model": "unreachable"}  # else stopped


@dataclass(frozen=True)
class Recommendation:
    source: Path
    original: Model
    named: Candidate  # the original, with a name for each node
    oracle: Oracle
    samples: Samples
    max_error: float
    metric: Metric | None
    answer: Answer
    estimate: Estimate | None = None
    reasons: Sequence[Reason] = ()
    work: Mapping[int, float] = field(default_factory=dict)  # each node's share of the multiply-adds
    folder: Path = Path()
    oracle_calls: int = 0
    seconds: float = 0.0
    earlier: Path | None = None  # where the finished result that the folder had is kept

    @property
    def status(self) -> str:
        return STATUSES.get(self.answer.ending, "stopped")

    @property
    def node_count(self) -> int:
        return sum(node.op_type != "Constant" for node in self.original.nodes)

    @property
    def needs_copy(self) -> bool:
        """Whether the answer has names that only our copy of the model has."""
        best = self.answer.best
        ours = {self._name(number) for number in best.keep if self._name(number) != self.original.nodes[number].name}
        return bool(ours) and (best.names is None or any(name.startswith(tuple(ours)) for name in best.names))

    @property
    def lines(self) -> str | None:
        write, best = self.oracle.keeping().lines, self.answer.best
        if not (write and best.names and best.is_accurate):
            return None
        path = self.folder / MODEL_FILE if self.needs_copy else self.source
        return write(best.names, MODEL_FILE if is_scratch(path) else str(path))

    @property
    def trade_offs(self) -> list[Attempt]:
        """The sets that were tried and have a lower error than every smaller one, the smallest first."""
        found: list[Attempt] = []
        for attempt in sorted(self.answer.attempts.values(), key=lambda tried: (len(tried.keep), tried.error)):
            if not (found and attempt.error >= found[-1].error):
                found.append(attempt)
        return found

    def _name(self, number: int) -> str:
        return self.named.model.nodes[number].name

    def _kept(self, number: int) -> dict[str, Any]:
        without = self.answer.without(number)
        error = without.error if without and not without.problem else None
        return node_details(self.named.model.nodes[number]) | {"error_without": error}

    @cached_property
    def details(self) -> dict[str, Any]:
        answer = self.answer
        return {
            "format": FORMAT,
            "status": self.status,
            "why": answer.ending,
            "keep": list(map(self._kept, sorted(answer.best.keep))),
            "error_before": answer.before.error,
            "error_after": answer.best.error,
            "max_error": self.max_error,
            "metric": self.metric and self.metric.name,
            "worst_before": None if self.metric else answer.before.where,
            "confirmed": answer.is_confirmed,
            "share_of_work": sum(self.work.get(number, 0.0) for number in answer.best.keep) if self.work else None,
            "reasons": [
                {
                    "tensor": reason.tensor,
                    "nodes": list(map(self._name, sorted(reason.nodes))),
                    "finding": reason.finding.text,
                    "better": reason.finding.better,
                }
                for reason in self.reasons
            ],
            "oracle": self.oracle.label,
            "quantizer_names": answer.best.names,
            "lines": self.lines,
            "model": MODEL_FILE if self.needs_copy else None,
            "held_out": list(self.samples.judged),
            "caveats": list(self.samples.caveats),
            "oracle_calls": self.oracle_calls,
            "seconds": round(self.seconds, 1),
        }


def save(result: Recommendation, folder: PrecisionFolder, page: str) -> Recommendation:
    with atomic.uninterrupted():
        folder.next.mkdir()
        if result.needs_copy:
            save_model(result.named, folder.next)
        atomic.write_bytes(folder.next / KEEP, keep_file(result.details["keep"]))
        atomic.write_bytes(folder.next / REPORT, page.encode())
        return replace(result, earlier=folder.publish(result.details))
