"""All that a reduction found out, and its form in `result.json`."""

import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from onnx import NodeProto

from ...failures.intent import is_stated_limit
from ...model.files.render import Candidate
from ...model.graph.names import tensor_names
from ...model.graph.scopes import node_id
from ...model.leftovers import Leftover, leftovers
from ...model.provenance import Provenance, provenance
from ...model.running.validity import CHECKS
from ...oracles.protocol import Oracle
from ...reduction.reduced import Reduced
from ...runners.isolation import Isolation
from ...testbed.progress import Progress
from ...testbed.settings import Settings
from ...testbed.verdicts import Judged, Same
from ..folder.others import OtherFailure
from . import findings

FORMAT = 1
MANY_NODES, NO_PROVENANCE = 100, asdict(Provenance())  # reading it would slow down each step
NEAR_MISSES = (
    (OtherFailure.has_message_of, "the same message at another site", "--match message"),
    (OtherFailure.has_site_of, "another message at the same site", "--expect '^'"),
    (OtherFailure.is_wrong_like, "outputs that are wrong in another way", "--match signal"),
)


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


@dataclass(frozen=True, kw_only=True)
class Outcome(Reduced):
    """A reduction's result, with the circumstances and the costs that its reports tell of."""

    oracle: Oracle
    settings: Settings
    original: Candidate  # the user's whole model
    isolation: Isolation
    machine: Mapping[str, str]  # where the oracle ran, if not here
    history: Sequence[Progress]
    others: Sequence[OtherFailure]
    peaks: Sequence[Peak]
    seconds: float
    oracle_calls: int = 0
    is_quantization_loss: bool = False  # the outputs differ, and they agree without quantization
    is_final: bool = False  # the reduction has ended
    is_unexplained: bool = False  # "What matters" is still to come
    instances: int | None = None  # the places in the original that have the repro's pattern
    backtrace: Sequence[str] = ()
    bundle_bytes: int = 0
    traces: Sequence[Leftover] = ()  # what a search of the bundle found of the original
    second_opinion: SecondOpinion | None = None

    @property
    def architecture(self) -> str:
        return self.machine.get("Architecture") or platform.machine()

    @property
    def status(self) -> str:
        return "stopped" if self.stopped else "minimal"

    @property
    def advice(self) -> str:
        if self.is_quantization_loss:
            return "precision"
        if self.stopped or (self.second_opinion and self.second_opinion.fails_alike is False):
            return "unfinished"
        if self.whole_model:
            return "whole-model"
        return "unsupported" if is_stated_limit(self.shown_failure, findings.threshold(self.explanation)) else "report"

    @property
    def may_be_another_bug(self) -> bool:
        return bool(self.origin and not self.origin.is_explained)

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

    @property
    def near_misses(self) -> Iterator[tuple[OtherFailure, str, str]]:
        """Smaller models whose failure is nearly the same, each with its likeness and the option that would take it."""
        smaller = [other for other in self.others if other.nodes < len(self.best.model.nodes) and not other.is_trigger]
        for is_alike, likeness, option in NEAR_MISSES if self.settings.match == "site" else ():
            if other := next((other for other in smaller if is_alike(other, self.failure.signature)), None):
                yield other, likeness, option

    @cached_property
    def details(self) -> dict[str, Any]:
        """The content of `result.json`. Until the end, it has only what is quick to give after every step."""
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
                | (asdict(self.provenance(node)) if self.is_final or len(model.nodes) < MANY_NODES else NO_PROVENANCE)
                for node in model.nodes
            ],
            "original_tensor_names": _live_origins(self.best),
            "others": [{"id": other.id, "failure": other.failure, "nodes": other.nodes} for other in self.others],
        }
        if self.is_final:
            result |= {
                "checks": {check: check in self.checks for check in CHECKS},
                "reproduced": dict(zip(("failed", "runs"), self.reproduced, strict=True)),
                "explains_original": self.origin and self.origin.is_explained,
                "bundle_fails_alike": self.second_opinion and self.second_opinion.fails_alike,
                "left_of_original": [asdict(leftover) for leftover in (*leftovers(model), *self.traces)],
                "what_matters": findings.to_json(self.explanation),
            }
        return result


def _live_origins(best: Candidate) -> dict[str, str]:
    live = set(tensor_names(best.model.proto) if best.model.origins else ())
    return {name: origin for name, origin in best.model.origins.items() if name in live}
