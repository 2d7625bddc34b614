"""What `nightly` and `--all` found, and its form in `summary.json`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

FORMAT = 1
FRESH = ("new", "back")
STATUSES = (*FRESH, "known", "fixed")


def date(when: float | None = None) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(when))


@dataclass(frozen=True)
class OracleRow:
    oracle: str
    converter: str
    problem: str | None = None  # why the oracle could not be used


@dataclass(frozen=True)
class ModelRow:
    model: str
    oracle: str
    result: str
    failure: str | None  # its id
    detail: str
    seconds: float


@dataclass(frozen=True)
class FailureRow:
    id: str
    status: str
    oracle: str
    failure: str
    signature: Mapping[str, object]
    models: Sequence[str]
    first_seen: str
    last_seen: str
    repro: str | None  # a folder below the output folder
    minimal: Mapping[str, Any] | None  # the repro's nodes, bytes and operators
    note: str


@dataclass(frozen=True)
class BlockerRow(FailureRow):
    advice: str
    instances: int | None
    places: Sequence[Sequence[Mapping[str, Any]]]  # the nodes of each instance


@dataclass(frozen=True, kw_only=True)
class Summary:
    date: str = field(default_factory=date)
    seconds: float
    reductions: int
    oracles: Sequence[OracleRow]
    failures: Sequence[FailureRow]
    models: Sequence[ModelRow]

    @property
    def judged(self) -> int:
        return sum(model.result in ("pass", "fail") for model in self.models)

    @property
    def unjudged(self) -> list[ModelRow]:
        """The models that were not even reached come last."""
        models = (model for model in self.models if model.result not in ("pass", "fail"))
        return sorted(models, key=lambda model: model.result == "not reached")

    @property
    def converters(self) -> list[str]:
        return [oracle.converter or oracle.oracle for oracle in self.oracles]

    def with_status(self, *statuses: str) -> int:
        return sum(failure.status in statuses for failure in self.failures)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "judged": self.judged, **asdict(self), "seconds": round(self.seconds, 1)}


@dataclass(frozen=True, kw_only=True)
class BlockerSummary(Summary):
    stopped: str | None  # why the list is not complete
    rest: int | None  # the nodes of the main graph that passed
    oracle_calls: int

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"complete": self.stopped is None}
