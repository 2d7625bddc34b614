"""Find the places of the original that share a repro's failure. None is an instance for its looks alone."""

from dataclasses import dataclass, field

from ..failures.signature import Failure
from ..model.graph.instances import instances, places
from ..model.graph.scopes import node_id, nodes_within
from ..model.model import Model
from .parts import Parts


@dataclass
class Pattern:
    failure: Failure
    roles: list[set[int]]  # for each node of the repro, the original's nodes that could play its part
    places: list[set[int]]  # that are cut out
    spared: list[set[int]] = field(default_factory=list)  # they look like the repro, but did not fail like it
    seen: set[int] = field(default_factory=set)  # the nodes of the places that were seen to block
    released: set[int] = field(default_factory=set)  # the nodes that `put_back` has spared once

    @property
    def nodes(self) -> set[int]:
        return set[int]().union(*self.places)


def pattern_of(parts: Parts, repro: Model, failure: Failure) -> Pattern:
    """One Conv that fails does not make all of them fail, and another blocker may be among the others.

    So each place that looks like the repro is run alone. Where that is impossible, or the repro's own place does not
    fail alone, they are all cut out, and `put_back` sorts them once the rest passes.
    """
    # An If or a Loop may be there only to hold the nodes that fail.
    nodes = [node for node in repro.nodes if len(list(nodes_within([node]))) == 1]
    own, roles = set(map(node_id, nodes)), list(instances(parts.topology, nodes).values())
    if (found := places(parts.topology, nodes)) is None:
        others = set[int]().union(*roles) - own
        return Pattern(failure, roles, [own] if own else [], [others] if others else [], seen=own)
    if len(found) == 1:
        return Pattern(failure, roles, found, seen=set(found[0]))
    if not all(place <= set(parts.dag) for place in found):
        return Pattern(failure, roles, found)
    # Converters fold what follows from constants and shapes, but not once a cut has made it an output.
    computed = sorted((place for place in found if not all(map(parts.is_foldable, place))), key=own.isdisjoint)
    failing: list[set[int]] = []
    for copies in parts.grouped(computed, by_values=True):
        if parts.fails_like(failure, parts.only(copies[0]), copies[0]):
            failing += copies
        elif copies[0] & own:
            return Pattern(failure, roles, found)
    spared = [place for place in found if place not in failing]
    return Pattern(failure, roles, failing or found, spared if failing else [], seen=set[int]().union(*failing))


def take_spared(parts: Parts, pattern: Pattern, failure: Failure, blocked: set[int]) -> bool:
    """The failure has come again without the `blocked` nodes. If spared places explain that, cut them out too."""
    spared = [place for place in pattern.spared if not place <= blocked]

    def stays_with(kept: list[set[int]]) -> bool:
        gone = blocked.union(*(place for place in spared if place not in kept))
        return parts.is_like(failure, parts.ending(parts.without(parts.with_dead_constants_and_callers(gone))))

    if not spared or stays_with([]):
        return False
    taken = [place for kind in parts.grouped(spared, by_values=False) if stays_with(kind) for place in kind] or spared
    pattern.places += taken
    pattern.spared = [place for place in spared if place not in taken]
    return True


def put_back(parts: Parts, pattern: Pattern, others: set[int]) -> bool:
    """The rest passes, so put each kind of place back into it. Returns whether any turned out to be no instance.

    `others` are the nodes that block for other reasons. A place that makes the rest fail in another way is spared
    too, so that the search meets that failure next.
    """
    seen = [place for place in pattern.places if place <= pattern.seen]
    unseen = [place for place in pattern.places if place not in seen]
    before = len(pattern.places)
    for kind in (*parts.grouped(seen, by_values=False), *parts.grouped(unseen, by_values=True)):
        kept, nodes = [place for place in pattern.places if place not in kind], set[int]().union(*kind)
        gone = parts.with_dead_constants_and_callers(others.union(*kept))
        if nodes <= pattern.seen:
            if kept and parts.sure_ending(parts.without(gone)) is None:
                pattern.places = kept
        elif parts.fails_like(pattern.failure, parts.without(gone), gone):
            pattern.seen |= nodes
        elif not nodes <= pattern.released:
            pattern.places, pattern.spared = kept, pattern.spared + kind
            pattern.released |= nodes
    return len(pattern.places) < before
