"""Which places of the original share a repro's failure."""

from collections.abc import Hashable
from dataclasses import dataclass

from ..failures.signature import Failure
from ..model.graph.instances import instances, places
from ..model.graph.scopes import node_id, nodes_within
from ..model.model import Model
from .parts import Parts
from .provoked import with_covered_edges

MOST_KINDS = 16  # of instances that get a run of their own


@dataclass
class Pattern:
    places: list[set[int]]
    spared: list[set[int]]  # they look like the repro, but did not fail like it
    roles: list[set[int]]  # for each node of the repro, those that could play its part

    @property
    def nodes(self) -> set[int]:
        return set[int]().union(*self.places)


def pattern_of(parts: Parts, repro: Model, failure: Failure) -> Pattern:
    """One Conv that fails does not make all of them fail, and another blocker may be among the others.

    So one instance of each kind is run alone. That says something only if the repro's own place fails alone.
    """
    # An If or a Loop may be there only to hold the nodes that fail.
    nodes = [node for node in repro.nodes if len(list(nodes_within([node]))) == 1]
    own, roles = set(map(node_id, nodes)), list(instances(parts.topology, nodes).values())
    if (found := places(parts.topology, nodes)) is None:
        others = set[int]().union(*roles) - own
        return Pattern([own] if own else [], [others] if others else [], roles)
    if len(found) == 1 or not all(place <= set(parts.dag) for place in found):
        return Pattern(found, [], roles)
    # Converters fold what follows from constants and shapes, but not once a cut has made it an output.
    computed = [place for place in found if not all(map(parts.is_foldable, place))]
    kinds = _kinds(parts, sorted(computed, key=own.isdisjoint))[:MOST_KINDS]
    failing = [place for kind in kinds if _fails_alone(parts, kind[0], failure) for place in kind]
    if not failing or any(place & own and place not in failing for place in computed):
        return Pattern(found, [], roles)
    return Pattern(failing, [place for place in found if place not in failing], roles)


def take_spared(parts: Parts, pattern: Pattern, failure: Failure, blocked: set[int]) -> bool:
    """The failure has come again without the `blocked` nodes. Returns whether the spared places explain that."""
    spared = [place for place in pattern.spared if not place <= blocked]

    def stays_with(kept: list[set[int]]) -> bool:
        gone = blocked.union(*(place for place in spared if place not in kept))
        return parts.is_like(failure, parts.ending(parts.without(parts.with_what_goes_too(gone))))

    if not spared or stays_with([]):
        return False
    taken = [place for kind in _kinds(parts, spared)[:MOST_KINDS] if stays_with(kind) for place in kind] or spared
    pattern.places += taken
    pattern.spared = [place for place in spared if place not in taken]
    return True


def drop_harmless(parts: Parts, pattern: Pattern, others: set[int]) -> None:
    """The rest passes. A kind of place with which it still does is no instance. `others` block for other reasons."""
    for kind in _kinds(parts, pattern.places)[:MOST_KINDS]:
        kept = [place for place in pattern.places if place not in kind]
        if kept and parts.sure_ending(parts.without(parts.with_what_goes_too(others.union(*kept)))) is None:
            pattern.places = kept


def _fails_alone(parts: Parts, place: set[int], failure: Failure) -> bool:
    ending = parts.ending(alone := parts.only(place))
    if ending is not None and not parts.is_like(failure, ending):  # the cut's own failure may hide it
        ending = parts.ending(with_covered_edges(parts, alone, place))
    return parts.is_like(failure, ending)


def _kinds(parts: Parts, found: list[set[int]]) -> list[list[set[int]]]:
    kinds: dict[Hashable, list[set[int]]] = {}
    for place in found:
        kinds.setdefault(parts.kind(place), []).append(place)
    return list(kinds.values())
