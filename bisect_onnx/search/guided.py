"""Find the few nodes of a DAG that a failure needs: guess first, then bisect, then look among the neighbours."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

import networkx as nx

from .attempts import First

T = TypeVar("T", bound=Hashable)
MOST_SUSPECTS, MOST_COMPANIONS = 2, 3
RADII = (0, 2)
# Beyond these, the failure probably needs a path or the oracle is not monotone. Other searches do better then.
MOST_NEEDED, LONGEST_PATH = 8, 3


def guided(
    dag: "nx.DiGraph[T]",
    order: Sequence[T],
    first: First[T],
    suspects: Sequence[T] = (),
    kinds: Mapping[T, Hashable] | None = None,
) -> list[T]:
    """A failing subset of `order`, which is a topological order and fails as a whole.

    Each set that is tried is a strict subset of the last one that failed.
    """

    def fails(kept: list[T]) -> bool:
        return first([kept]) is not None

    around = dag.to_undirected(as_view=True)
    guesses = [guess for guess in _guesses(dag, order, suspects, kinds) if len(guess) <= len(order) // 2]
    pool = list(order) if (found := first(guesses)) is None else guesses[found]
    needed: list[T] = []
    while pool:
        *pool, last = pool[: _shortest_prefix(needed, pool, first)]
        needed.append(last)
        if not pool or fails(needed):
            return needed
        rest = dag.subgraph([*needed, *pool])
        path = [node for node in _between(rest, last, needed[:-1]) if node not in needed]
        if len(path) > LONGEST_PATH and (len(path) == len(pool) or fails(needed + path)):
            return needed + path
        ancestors = set().union(*(nx.ancestors(rest, node) for node in needed))
        if len(needed) == MOST_NEEDED:
            cone = [node for node in pool if node in ancestors]
            return needed + (cone if 0 < len(cone) < len(pool) and fails(needed + cone) else pool)
        distance = nx.multi_source_dijkstra_path_length(around, set(needed))
        pool.sort(key=lambda node: (node not in path, distance.get(node, len(order)), node not in ancestors))
    return needed


def _guesses(
    dag: "nx.DiGraph[T]", order: Sequence[T], suspects: Sequence[T], kinds: Mapping[T, Hashable] | None
) -> Iterator[list[T]]:
    for suspect in suspects[:MOST_SUSPECTS]:
        for radius in RADII:
            near = nx.single_source_shortest_path_length(dag.to_undirected(as_view=True), suspect, radius)
            yield [node for node in order if node in near]
    for suspect in suspects[:1]:
        # In the whole neighbourhood, a node that was cut badly may fail first and hide the failure.
        pairs = [*dag.in_edges(suspect), *dag.out_edges(suspect)]
        yield from map(list, pairs[:MOST_COMPANIONS])
    if kinds:
        # Real models repeat their blocks, and what is rare in a model is rare in a converter's tests.
        # The suspect stands for its kind, since it may need a companion that is no neighbour.
        counts = Counter(kinds[node] for node in order)
        firsts = {kinds[node]: node for node in (*reversed(order), *suspects[:1])}
        yield sorted(firsts.values(), key=lambda node: (node not in suspects[:1], counts[kinds[node]]))


def _shortest_prefix(needed: list[T], pool: list[T], first: First[T]) -> int:
    """How much of `pool` has to join `needed`. All of it is enough, and none of it is not."""
    low, high = 1, len(pool)
    sizes = list(_growing(high)) if needed else []  # the nearest come first, so the answer is probably small
    while low < high:
        sizes = sizes or list(_halving(low, high))
        found = first(needed + pool[:size] for size in sizes)
        passed = sizes[:found]
        low, high, sizes = passed[-1] + 1 if passed else low, high if found is None else sizes[found], []
    return high


def _growing(high: int) -> Iterator[int]:
    size = 1
    while size < high:
        yield size
        size *= 3 if size > 2 else 2


def _halving(low: int, high: int) -> Iterator[int]:
    """The sizes that a bisection tries while none is enough."""
    while low < high:
        yield (middle := (low + high) // 2)
        low = middle + 1


def _between(dag: "nx.DiGraph[T]", node: T, others: list[T]) -> list[T]:
    """The shortest path that joins `node` with one of `others`: along the edges if there is one."""
    for graph in (dag, dag.reverse(copy=False), dag.to_undirected(as_view=True)):
        lengths = nx.single_source_shortest_path_length(graph, node) if others else {}
        if reachable := [other for other in others if other in lengths]:
            return list(nx.shortest_path(graph, node, min(reachable, key=lengths.__getitem__)))
    return []
