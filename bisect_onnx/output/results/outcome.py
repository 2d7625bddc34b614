"""All that a reduction found out, and its form in `result.json`."""

import platform
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from onnx import NodeProto

from ...failures.intent import is_stated_limit
from ...failures.signature import Failure, Signature
from ...model.files.render import Candidate
from ...model.graph.names import tensor_names
from ...model.graph.scopes import node_id
from ...model.leftovers import Leftover, leftovers
from ...model.provenance import Provenance, provenance
from ...model.running.validity import CHECKS
from ...oracles.protocol import Oracle
from ...reduction.explain import Explanation
from ...reduction.remainder import Remainder
from ...reduction.whole_model import WholeModel
from ...runners.isolation import Isolation
from ...runners.job import Observation
from ...testbed.progress import Progress
from ...testbed.settings import Settings
from ...testbed.verdicts import Judged, Same
from ..folder.others import Other
from . import findings

FORMAT = 1
MANY_NODES, NO_PROVENANCE = 100, asdict(Provenance(None, None, None))  # reading it would slow down each step


@dataclass(frozen=True)
class Peak:
    """The most memory that a model's run took."""

    nodes: int
    bytes: int
    memory: int
    fails: bool

    @classmethod
    def of(cls, trial: Judged) -> "Peak":
        return cls(*trial.candidate.extent, trial.observation.peak_memory, isinstance(trial, Same))


@dataclass(frozen=True)
class SecondOpinion:
    """What the bundle's own script did."""

    fails_alike: bool | None  # None if there is no telling
    why: str


@dataclass
class Outcome:
    oracle: Oracle
    settings: Settings
    original: Candidate
    failure: Failure  # the original's
    best: Candidate
    observation: Observation  # a failing run of `best`
    isolation: Isolation
    machine: Mapping[str, str]  # where the oracle ran, if not here
    own_failure: Failure | None = None  # of `best`, once it is confirmed
    remainder: Remainder | None = None
    instances: int | None = None  # the places in the original that have the repro's pattern
    whole_model: WholeModel | None = None
    second_opinion: SecondOpinion | None = None
    stopped: str | None = "the run has not ended"  # why the result is not called minimal
    unresolved: list[int] = field(default_factory=list)
    history: list[Progress] = field(default_factory=list)
    others: list[Other] = field(default_factory=list)
    checks: frozenset[str] = frozenset()
    reproduced: tuple[int, int] = (1, 1)  # of how many runs
    explanation: Explanation | None = None  # None if the strategy does not look for one
    oracle_calls: int = 0
    seconds: float = 0.0
    ran_out_of_time: bool = False
    repeat: int = 1  # the runs that a candidate had to pass
    peaks: dict[str, Peak] = field(default_factory=dict)
    backtrace: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)  # as last written to `result.json`
    traces: list[Leftover] = field(default_factory=list)  # what a search of the bundle found of the original
    better_oracle: str | None = None  # the arguments for a preset that would get further

    @property
    def architecture(self) -> str:
        return self.machine.get("Architecture") or platform.machine()

    @property
    def status(self) -> str:
        return "stopped" if self.stopped else "minimal"

    @property
    def advice(self) -> str:
        if self.stopped or (self.second_opinion and self.second_opinion.fails_alike is False):
            return "unfinished"
        return "whole-model" if self.whole_model else "unsupported" if is_stated_limit(self.shown_failure) else "report"

    @property
    def shown_failure(self) -> Failure:
        return self.own_failure or self.failure

    def original_name(self, number: int) -> str:
        """A node's name in the original, or its position there if it had none."""
        return self.original.model.nodes[number].name or f"#{number}"

    def provenance(self, node: NodeProto) -> Provenance:
        return provenance(self.original.model.nodes[node_id(node)])

    def in_original_names(self, text: str) -> str:
        """A text about the repro, with its nodes and tensors called as in the user's model."""
        model = self.best.model
        known = {**_live_origins(self.best), **{node.name: self.original_name(node_id(node)) for node in model.nodes}}
        return re.sub(r"(?<![\w/.])[nt]\d+\b(?!/)", lambda name: known.get(name[0], name[0]), text)

    def smaller_other(self, is_alike: Callable[[Other, Signature], bool]) -> Other | None:
        alike = (other for other in self.others if is_alike(other, self.failure.signature))
        return next((o for o in alike if o.nodes < len(self.best.model.nodes) and self.settings.match == "site"), None)

    def to_json(self, whole: bool) -> dict[str, Any]:
        """Unless `whole`, only what is quick to give after every step."""
        model = self.best.model
        result = {
            "format": FORMAT,
            "status": self.status,
            "advice": self.advice,
            "instances": self.instances,
            "signature": self.failure.signature.to_json(),
            "original": {"nodes": len(self.original.model.nodes), "bytes": self.original.size},
            "minimal": {"nodes": len(model.nodes), "bytes": self.best.size},
            "unresolved_nodes": list(map(self.original_name, self.unresolved)),
            "oracle_calls": self.oracle_calls,
            "seconds": round(self.seconds, 1),
            "sandbox": self.isolation.protections,
            "architecture": self.architecture,
            "nodes": [
                {"op_type": node.op_type, "name": node.name, "original_name": self.original_name(node_id(node))}
                | (asdict(self.provenance(node)) if whole or len(model.nodes) < MANY_NODES else NO_PROVENANCE)
                for node in model.nodes
            ],
            "original_tensor_names": _live_origins(self.best),
            "others": [{"id": other.id, "failure": other.failure, "nodes": other.nodes} for other in self.others],
        }
        if whole:
            result |= {
                "checks": {check: check in self.checks for check in CHECKS},
                "reproduced": dict(zip(("failed", "runs"), self.reproduced, strict=True)),
                "explains_original": self.remainder and self.remainder.is_explained,
                "bundle_fails_alike": self.second_opinion and self.second_opinion.fails_alike,
                "left_of_original": [asdict(leftover) for leftover in (*leftovers(model), *self.traces)],
                "what_matters": findings.to_json(self.explanation),
            }
        return result


def _live_origins(best: Candidate) -> dict[str, str]:
    live = set(tensor_names(best.model.proto) if best.model.origins else ())
    return {name: origin for name, origin in best.model.origins.items() if name in live}
