"""The user's whole model with some changes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from onnx import NodeProto

from ..failures.signature import Failure
from ..model.files.render import Candidate, render, shared_pack
from ..model.model import Model
from ..rewrites import RULES, Trade
from ..rewrites.caveats import Caveat, Doubt
from ..rewrites.places import Place
from ..rewrites.plans import Address, Plan, addresses
from ..rewrites.rule import Rule
from ..rewrites.whole import WholeChange

Rewrite: TypeAlias = WholeChange | Plan


@dataclass(frozen=True)
class Change:
    """A change to the whole model, or one rule at some nodes of one operator."""

    rewrite: Rule | WholeChange
    nodes: tuple[NodeProto, ...]  # the original's, with their ids
    failure: Failure  # that it was made for
    caveats: tuple[Caveat, ...] = ()
    places: tuple[Place, ...] = ()  # one of each kind
    trades: tuple[Trade, ...] = ()  # one for each node that the rule was applied to
    at: frozenset[Address] = frozenset()  # these nodes
    added_bytes: int = 0  # by a change to the whole model

    @property
    def doubt(self) -> Doubt:
        return max((caveat.doubt for caveat in self.caveats), default=Doubt.NONE)


@dataclass(frozen=True, eq=False)
class Revision:
    """The user's model after some rewrites. Its nodes' ids are their positions, as in a model that was just loaded."""

    model: Model
    origins: Sequence[int]  # for each node, the original's that it stands for
    histories: Sequence[tuple[str, ...]]  # and the rewrites that made it
    parent: "Revision | None" = None
    rewrite: Rewrite | None = None  # that made it of its parent
    latest: tuple[Change, ...] = ()  # what that came to
    aside: frozenset[Address] = frozenset()  # nodes with no cure. The oracle gets the model without them
    gains: int = 0  # the blockers that have gone on the way here
    max_error: float = 0.0

    @classmethod
    def of(cls, model: Model) -> "Revision":
        return cls(model, range(len(model.nodes)), [()] * len(model.nodes))

    @cached_property
    def candidate(self) -> Candidate:
        return render(self.model, shared_pack(self.model))

    @cached_property
    def addresses(self) -> dict[int, Address]:
        return addresses(self.model)

    @property
    def ids_aside(self) -> set[int]:
        return {number for number, at in self.addresses.items() if at in self.aside} if self.aside else set()

    def has_our_nodes(self, numbers: Iterable[int]) -> bool:
        """Whether a rule wrote any of these nodes."""
        return any(name in RULES for number in numbers for name in self.histories[number])

    def lineage(self) -> Iterator["Revision"]:
        """The revisions that led to this one, from the first that has a change."""
        if self.parent:
            yield from self.parent.lineage()
            yield self

    @property
    def changes(self) -> list[Change]:
        return [change for revision in self.lineage() for change in revision.latest]

    @property
    def latest_doubt(self) -> Doubt:
        return max((change.doubt for change in self.latest), default=Doubt.NONE)

    @property
    def doubt(self) -> Doubt:
        return max((change.doubt for change in self.changes), default=Doubt.NONE)
