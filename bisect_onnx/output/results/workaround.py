"""What `workaround` delivers, and its form in `workaround.json`."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from onnx import NodeProto

from ... import atomic
from ...legalize.cures import Offer
from ...legalize.revisions import Change, Revision
from ...model.graph.scopes import node_id
from ...model.provenance import provenance
from ...rewrites import RULES, SPELLINGS
from ...rewrites.rule import Rule
from ...runners import scratch
from ...runners.job import MODEL_FILE
from ..folder.ownership import FAILURES
from ..folder.workaround_folder import OFFERS, REPORT, WorkaroundFolder, save_model

FORMAT = 1


@dataclass(frozen=True)
class Remaining:
    """A blocker that has no cure."""

    id: str
    failure: str
    oracle: str
    after_conversion: bool  # the user's oracle passes, and what it converted does not load or agree
    nodes: Sequence[NodeProto]  # the original's
    why_no_repro: str | None
    has_releases: bool
    repro: str | None = None  # below the output folder
    advice: str | None = None


@dataclass(frozen=True)
class Delivery:
    revision: Revision
    source: Path
    status: str  # cured, blocked or stopped
    caveats: Sequence[str]  # besides those of the changes
    remaining: Sequence[Remaining]
    is_complete: bool  # the model passes without their nodes
    offers: Sequence[Offer]
    samples: Sequence[str]
    run_by: Sequence[str]
    is_compared: bool  # and not only seen to be finite
    oracle_calls: int
    seconds: float
    earlier: Path | None = None  # where the finished result that the folder had is kept

    @property
    def details(self) -> dict[str, Any]:
        changes, remaining = self.revision.changes, self.remaining
        caveats = [caveat.text for change in changes for caveat in change.caveats]
        return {
            "format": FORMAT,
            "status": self.status,
            "changes": list(map(_change, changes)),
            "caveats": list(dict.fromkeys([*caveats, *self.caveats])),
            "max_error": self.revision.max_error,
            "samples": list(self.samples),
            "run_by": list(self.run_by),
            "compared": self.is_compared,
            "remaining": [
                {key: value for key, value in vars(left).items() if key != "has_releases"}
                | {"nodes": list(map(_place, left.nodes))}
                for left in remaining
            ],
            "all_listed": self.is_complete,
            "offers": [
                _change(offer.revision.latest[0])
                | {"model": f"{OFFERS}/{number}/{MODEL_FILE}", "converts": offer.blocked is None}
                | {"max_error": offer.revision.max_error if offer.revision.max_error < math.inf else None}
                for number, offer in enumerate(self.offers, 1)
            ],
            "blockers": len({str(change.failure) for change in changes}.union(left.failure for left in remaining)),
            "oracle_calls": self.oracle_calls,
            "seconds": round(self.seconds, 1),
        }


def _change(change: Change) -> dict[str, Any]:
    counts = [trade.operations for trade in change.trades]
    rules = list(dict.fromkeys(RULES[name] for trade in change.trades for name, _ in trade.steps))
    main = next((rule for rule in rules if rule not in SPELLINGS), change.rewrite)  # another spelling says little
    return {
        "rewrite": main.name,
        "description": main.summary,
        "whole_model": not isinstance(change.rewrite, Rule),
        "nodes": list(map(_place, change.nodes)),
        "failure": str(change.failure),
        "then": [rule.name for rule in rules if rule is not main],
        "written": dict(Counter(operator for trade in change.trades for operator in trade.written)),
        "added_operations": None if None in counts or not counts else sum(filter(None, counts)),
        "added_bytes": sum(trade.bytes for trade in change.trades) if change.trades else change.added_bytes,
    }


def merged(remaining: Sequence[Remaining]) -> list[Remaining]:
    """One entry for each failure, with the nodes of all its triggers."""
    found: dict[str, Remaining] = {}
    for left in remaining:
        first = found.setdefault(left.id, left)
        nodes = {node_id(node): node for node in (*first.nodes, *left.nodes)}
        found[left.id] = replace(first, nodes=[nodes[number] for number in sorted(nodes)])
    return list(found.values())


def _place(node: NodeProto) -> dict[str, Any]:
    return {"name": node.name or f"#{node_id(node)}", "op_type": node.op_type, **asdict(provenance(node))}


def save(delivery: Delivery, folder: WorkaroundFolder, page: str) -> Delivery:
    """The repros of the blockers that remain are in `folder.next` already."""
    with atomic.uninterrupted():
        save_model(delivery.revision.candidate, folder.next)
        for number, offer in enumerate(delivery.offers, 1):
            save_model(offer.revision.candidate, folder.next / OFFERS / str(number))
        finished = {folder.next / left.repro for left in delivery.remaining if left.repro}
        for unfinished in set((folder.next / FAILURES).glob("*")) - finished if finished else [folder.next / FAILURES]:
            scratch.remove(unfinished)
        atomic.write_bytes(folder.next / REPORT, page.encode())
        return replace(delivery, earlier=folder.publish(delivery.details))
