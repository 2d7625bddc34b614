"""What `workaround` delivers, and its form in `workaround.json`."""

import math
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
from ...rewrites.rule import Rule
from ...runners import scratch
from ...runners.job import MODEL_FILE
from ..folder.ownership import FAILURES
from ..folder.workaround_folder import OFFERS, WorkaroundFolder, save_model

FORMAT = 1


@dataclass(frozen=True)
class Remaining:
    """The blocker that has no cure."""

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
    status: str  # cured, blocked or stopped
    caveats: Sequence[str]  # besides those of the changes
    remaining: Remaining | None
    offers: Sequence[Offer]
    samples: Sequence[str]
    run_by: Sequence[str]
    is_compared: bool  # and not only seen to be finite
    oracle_calls: int
    seconds: float
    earlier: Path | None = None  # where the finished result that the folder had is kept

    @property
    def details(self) -> dict[str, Any]:
        changes, remaining = self.revision.changes, [self.remaining] if self.remaining else []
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
            "offers": [
                _change(offer.revision.changes[-1])
                | {"model": f"{OFFERS}/{number}/{MODEL_FILE}", "converts": offer.blocked is None}
                | {"max_error": offer.revision.max_error if offer.revision.max_error < math.inf else None}
                for number, offer in enumerate(self.offers, 1)
            ],
            "blockers": len({change.failure for change in changes}.union(left.failure for left in remaining)),
            "oracle_calls": self.oracle_calls,
            "seconds": round(self.seconds, 1),
        }


def _change(change: Change) -> dict[str, Any]:
    return {
        "rewrite": change.rewrite.name,
        "description": change.rewrite.summary,
        "whole_model": not isinstance(change.rewrite, Rule),
        "nodes": list(map(_place, change.nodes)),
        "failure": change.failure,
    }


def _place(node: NodeProto) -> dict[str, Any]:
    return {"name": node.name or f"#{node_id(node)}", "op_type": node.op_type, **asdict(provenance(node))}


def save(delivery: Delivery, folder: WorkaroundFolder) -> Delivery:
    """The repro of the blocker that remains is in `folder.next` already."""
    with atomic.uninterrupted():
        save_model(delivery.revision.candidate, folder.next)
        for number, offer in enumerate(delivery.offers, 1):
            save_model(offer.revision.candidate, folder.next / OFFERS / str(number))
        if not (delivery.remaining and delivery.remaining.repro):
            scratch.remove(folder.next / FAILURES)
        return replace(delivery, earlier=folder.publish(delivery.details))
