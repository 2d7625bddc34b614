"""What `workaround` delivers, its `workaround.json`, and its summary."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from onnx import NodeProto

from ... import atomic
from ...legalize.revisions import Change, Revision
from ...model.graph.scopes import node_id
from ...model.provenance import provenance
from ...rewrites.rule import Rule
from ...runners import scratch
from ...runners.job import MODEL_FILE
from ..folder.workaround_folder import DETAILS, FAILURES, OFFERS, WorkaroundFolder, save_model
from ..text import count, shortened

FORMAT = 1
MOST_PLACES_SHOWN = 3


@dataclass
class Remaining:
    id: str
    failure: str
    oracle: str
    after_conversion: bool  # the user's oracle passes, and what it converted does not load or agree
    nodes: Sequence[NodeProto] = ()  # the original's
    repro: str | None = None  # below the output folder
    advice: str | None = None
    why_no_repro: str | None = None
    has_releases: bool = False


@dataclass
class Delivery:
    revision: Revision
    status: str = "stopped"  # or "cured", or "blocked"
    caveats: list[str] = field(default_factory=list)  # besides those of the changes
    remaining: list[Remaining] = field(default_factory=list)
    offers: list[tuple[Revision, bool]] = field(default_factory=list)  # each with whether it gets all the way
    samples: Sequence[str] = ()
    run_by: Sequence[str] = ()
    is_compared: bool = False  # and not only seen to be finite
    earlier: Path | None = None  # where the finished result that the folder had is kept
    blockers: int = 0
    oracle_calls: int = 0
    seconds: float = 0.0

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "status": self.status,
            "changes": list(map(_change, self.revision.changes)),
            "caveats": list(dict.fromkeys([*_caveats(self.revision), *self.caveats])),
            "max_error": self.revision.max_error,
            "samples": list(self.samples),
            "run_by": list(self.run_by) if self.status == "cured" else [],
            "compared": self.status == "cured" and self.is_compared,
            "remaining": [
                {key: value for key, value in vars(left).items() if key != "has_releases"}
                | {"nodes": list(map(_place, left.nodes))}
                for left in self.remaining
            ],
            "offers": [
                _change(offer.changes[-1])
                | {"model": f"{OFFERS}/{number}/{MODEL_FILE}", "converts": converts}
                | {"max_error": offer.max_error if offer.max_error < float("inf") else None}
                for number, (offer, converts) in enumerate(self.offers, 1)
            ],
            "blockers": self.blockers,
            "oracle_calls": self.oracle_calls,
            "seconds": round(self.seconds, 1),
        }


def _caveats(revision: Revision) -> list[str]:
    return [caveat.text for change in revision.changes for caveat in change.caveats]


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


def save(delivery: Delivery, folder: WorkaroundFolder) -> None:
    """Its repros are in `folder.next` already."""
    with atomic.uninterrupted():
        save_model(delivery.revision.candidate, folder.next)
        for number, (offer, _) in enumerate(delivery.offers, 1):
            save_model(offer.candidate, folder.next / OFFERS / str(number))
        finished = {folder.next / left.repro for left in delivery.remaining if left.repro}
        for unfinished in {*folder.next.glob(f"{FAILURES}/*")} - finished:
            scratch.remove(unfinished)
        delivery.earlier = folder.publish(delivery.to_json())


def summary(delivery: Delivery, folder: Path) -> Iterator[str]:
    details, model = delivery.to_json(), folder / MODEL_FILE
    cost = f"{count(len(details['changes']), 'change')}, {count(delivery.oracle_calls, 'oracle call')}"
    yield {
        "cured": f"Cured: {model} converts",
        "blocked": f"Not cured: {model} is the furthest that it got",
        "stopped": f"Not cured, as the run was cut short: {model} is the furthest that it got",
    }[delivery.status] + f" ({cost}, {delivery.seconds:.0f} s)."
    for change in details["changes"]:
        yield from _lines(change)
    if details["changes"]:
        samples, error = count(len(delivery.samples), "sample"), details["max_error"]
        yield f"It equals the original under onnxruntime on {samples}. The largest difference is {error:.2g}."
    seen = "loads and agrees" if details["compared"] else "loads and runs"
    yield from (f"What was converted {seen}: {label}." for label in details["run_by"])
    yield from (f"Caveat: {caveat}" for caveat in details["caveats"])
    for left, entry in zip(delivery.remaining, details["remaining"], strict=True):
        opening = f"It converts, but the result fails in {left.oracle}" if left.after_conversion else "It still fails"
        yield f"{opening}: {shortened(left.failure, 300)}"
        yield from _places(entry["nodes"])
        yield f"  Repro: {folder / left.repro}" if left.repro else f"  There is no repro: {left.why_no_repro}"
        if left.repro and left.has_releases:
            repro = shlex.quote(str(folder / left.repro))
            yield f"  Another release might pass. Find out with: onnx-bisect versions {repro}"
    for offer in details["offers"]:
        amount = "without bound" if offer["max_error"] is None else f"by up to {offer['max_error']:.2g}"
        effect = "converts" if offer["converts"] else "gets past this failure"
        yield f"Not applied: {folder / offer['model']} {effect}, but its outputs differ {amount} on the samples."
        yield from _lines(offer)
    if delivery.earlier:
        yield f"The result that this folder had before is kept in {delivery.earlier}"
    if delivery.status == "stopped":
        yield "Next: run the same command again to go on."


def _lines(change: dict[str, Any]) -> Iterator[str]:
    kinds = ", ".join(dict.fromkeys(node["op_type"] for node in change["nodes"]))
    yield f"  {'Whole model' if change['whole_model'] else kinds}: {change['description']}"
    yield from _places(change["nodes"])


def _places(nodes: Sequence[dict[str, Any]]) -> Iterator[str]:
    for node in nodes[:MOST_PLACES_SHOWN]:
        yield f"    {node['name']} ({node['op_type']})" + (f" at {node['source']}" if node["source"] else "")
    if len(nodes) > MOST_PLACES_SHOWN:
        yield f"    and {len(nodes) - MOST_PLACES_SHOWN} more, in {DETAILS}"
