"""Find the few nodes of a DAG that a failure needs: guess first, then bisect, then look among the neighbours."""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import networkx as nx

from .attempts import First

T = TypeVar("T", bound=Hashable)
MOST_SUSPECTS, MOST_COMPANIONS = 2, 3
RADII = (0, 2)
# Beyond these, the failure probably needs a path or the oracle is not monotone. Other searches do better then.
MOST_NEEDED, LONGEST_PATH, MOST_PATHS = 8, 3, 2
DENSE_FROM = 4  # nodes that lie nearer to the first needed node than the second does
# Of the chance that the failure ends at a node: the share of those that repeat earlier ones, and of the suspect.
FOR_REPEATS, FOR_THE_SUSPECT = 0.15, 0.3
FOR_THE_HARMLESS = 0.25  # of its chance stays, where a node passes alone: it may still fail with others
# A call takes about as long to start as to convert a hundred nodes, so it pays to get rid of more than that.
WORTH_DROPPING, MARGIN = 150, 8


@dataclass(frozen=True)
class Leads(Generic[T]):
    """What is known beforehand. It only orders the work."""

    suspects: Sequence[T] = ()  # the likeliest first
    is_harmless: Mapping[T, bool] = field(default_factory=dict)  # by what the node's like was seen to do alone


def guided(
    dag: "nx.DiGraph[T]",
    order: Sequence[T],
    first: First[T],
    leads: Leads[T] | None = None,
    kinds: Mapping[T, Hashable] | None = None,
    few: int = 0,
    guesses_joins: bool = True,
    fails_in_another_form: Callable[[T], bool] = lambda node: False,
) -> list[T]:
    """A failing subset of `order`, which is a topological order and fails as a whole.

    Each set that is tried is a strict subset of the last one that failed. It stops at a tight group of at most `few`
    nodes: most of those are needed, and the caller has to try each of them anyway. The last node that is
    needed gets a second chance to fail alone, `fails_in_another_form`.
    """

    def fails(kept: list[T]) -> bool:
        return first([kept]) is not None

    around = dag.to_undirected(as_view=True)
    leads = leads or Leads()
    suspects = [node for node in leads.suspects if node in dag]
    sample = _one_of_each(order, suspects, kinds, leads.is_harmless) if kinds else []
    sample = [node for node in sample if guesses_joins or dag.in_degree(node) < 2]
    # Of several nodes that fail alone, a converter stops at the first.
    harmful = sorted((node for node in sample if leads.is_harmless.get(node) is False), key=list(order).index)
    near = list(_near_suspects(dag, order, suspects))
    guesses = [*near[:1], harmful, *near[1:], sample]
    guesses = [guess for guess in guesses if 0 < len(guess) <= len(order) // 2]
    pool = list(order) if (found := first(guesses)) is None else guesses[found]
    pool = _up_to_last_needed(dag, pool, _chances(dag, pool, suspects, kinds, leads.is_harmless), first)
    needed, long_paths = list[T](), 0
    while pool:
        *pool, last = pool[: _shortest_prefix(needed, pool, first)] if needed else pool
        needed.append(last)
        rest = dag.subgraph([*needed, *pool])
        if len(needed) > 1 and len(pool) >= DENSE_FROM and len(rest) <= few and nx.is_weakly_connected(rest):
            return needed + pool
        if not pool or fails(needed) or (len(needed) == 1 and fails_in_another_form(last)):
            return needed
        path = [node for node in _between(rest, last, needed[:-1]) if node not in needed]
        if len(path) > LONGEST_PATH and (len(path) == len(pool) or fails(needed + path)):
            return needed + path
        ancestors = set().union(*(nx.ancestors(rest, node) for node in needed))
        long_paths += len(path) > LONGEST_PATH
        if len(needed) == MOST_NEEDED or long_paths == MOST_PATHS:
            cone = [node for node in pool if node in ancestors]
            return needed + (cone if 0 < len(cone) < len(pool) and fails(needed + cone) else pool)
        distance = nx.multi_source_dijkstra_path_length(around, set(needed))
        pool.sort(key=lambda node: (node not in path, distance.get(node, len(order)), node not in ancestors))
    return needed


def _near_suspects(dag: "nx.DiGraph[T]", order: Sequence[T], suspects: Sequence[T]) -> Iterator[list[T]]:
    for suspect in suspects[:MOST_SUSPECTS]:
        for radius in RADII:
            near = nx.single_source_shortest_path_length(dag.to_undirected(as_view=True), suspect, radius)
            yield [node for node in order if node in near]
    for suspect in suspects[:1]:
        # In the whole neighbourhood, a node that was cut badly may fail first and hide the failure.
        pairs = [*dag.in_edges(suspect), *dag.out_edges(suspect)]
        yield from map(list, pairs[:MOST_COMPANIONS])


def _one_of_each(
    order: Sequence[T], suspects: Sequence[T], kinds: Mapping[T, Hashable], is_harmless: Mapping[T, bool]
) -> list[T]:
    """Real models repeat their blocks, and what is rare in a model is rare in a converter's tests.

    The suspect stands for its kind, since it may need a companion that is no neighbour.
    """
    counts = Counter(kinds[node] for node in order)
    harmful = [node for node in reversed(order) if is_harmless.get(node) is False]
    firsts = {kinds[node]: node for node in (*reversed(order), *harmful, *suspects[:1])}
    return sorted(firsts.values(), key=lambda n: (n not in suspects[:1], is_harmless.get(n, False), counts[kinds[n]]))


def _chances(
    dag: "nx.DiGraph[T]",
    pool: Sequence[T],
    suspects: Sequence[T],
    kinds: Mapping[T, Hashable] | None,
    is_harmless: Mapping[T, bool],
) -> dict[T, float]:
    """How likely the shortest failing prefix is to end at each node.

    It ends where the pattern first occurs, so hardly at a node that is like an earlier one and has the same producers.
    """
    if not kinds:
        return dict.fromkeys(pool, 1.0)
    contexts = {node: (kinds[node], frozenset(kinds[other] for other in dag.predecessors(node))) for node in pool}
    counts, firsts = Counter(kinds.values()), {contexts[node]: node for node in reversed(pool)}
    chances = {node: counts[kinds[node]] ** -0.5 for node in firsts.values()}
    total, repeats = sum(chances.values()), [node for node in pool if node not in chances]
    chances |= {node: min(counts[kinds[node]] ** -0.5, FOR_REPEATS * total / len(repeats)) for node in repeats}
    chances = {node: chance * (FOR_THE_HARMLESS if is_harmless.get(node) else 1) for node, chance in chances.items()}
    for suspect in suspects[:1]:
        if suspect in pool[1:]:  # alone, it has been tried
            chances[suspect] += FOR_THE_SUSPECT * total
    return chances


def _up_to_last_needed(dag: "nx.DiGraph[T]", pool: list[T], chances: Mapping[T, float], first: First[T]) -> list[T]:
    """The shortest prefix that fails, perhaps without its far start."""
    low, may_drop = 1, True
    while low < len(pool):
        if may_drop and len(far := _far_start(dag, pool, low - 1)) >= WORTH_DROPPING:
            rest = [node for node in pool if node not in far]
            if may_drop := first([rest]) is not None:
                pool, low = rest, low - len(far)
            continue
        sizes = list(_halving(low, len(pool), [chances[node] for node in pool]))
        if may_drop:  # a long prefix that is not enough is the moment to drop it
            sizes = sizes[: 1 + sum(size < WORTH_DROPPING for size in sizes)]
        found = first(pool[:size] for size in sizes)
        low = max([low, *(size + 1 for size in sizes[:found])])
        pool = pool if found is None else pool[: sizes[found]]
    return pool


def _far_start(dag: "nx.DiGraph[T]", pool: list[T], size: int) -> set[T]:
    """Those of the first `size` nodes that are far from the others."""
    if size < WORTH_DROPPING:
        return set()
    near = nx.multi_source_dijkstra_path_length(dag.reverse(copy=False), set(pool[size:]), MARGIN)
    return set(pool[:size]).difference(near)


def _shortest_prefix(needed: list[T], pool: list[T], first: First[T]) -> int:
    """How much of `pool` has to join `needed`. All of it is enough, and none of it is not."""
    low, high = 1, len(pool)
    sizes = list(_growing(high))  # the nearest come first, so the answer is probably small
    while low < high:
        sizes = sizes or list(_halving(low, high, [1.0] * high))
        found = first(needed + pool[:size] for size in sizes)
        passed = sizes[:found]
        low, high, sizes = passed[-1] + 1 if passed else low, high if found is None else sizes[found], []
    return high


def _growing(high: int) -> Iterator[int]:
    size = 1
    while size < high:
        yield size
        size *= 3 if size > 2 else 2


def _halving(low: int, high: int, chances: Sequence[float]) -> Iterator[int]:
    """The sizes that a bisection tries while none is enough. Each halves the chances that are left."""
    sums = [0.0, *itertools.accumulate(chances)]
    while low < high:
        half = (sums[low - 1] + sums[high]) / 2
        middle = min((abs(sums[size] - half), size) for size in range(low, high))[1]
        yield middle
        low = middle + 1


def _between(dag: "nx.DiGraph[T]", node: T, others: list[T]) -> list[T]:
    """The shortest path that joins `node` with one of `others`: along the edges if there is one."""
    for graph in (dag, dag.reverse(copy=False), dag.to_undirected(as_view=True)):
        lengths = nx.single_source_shortest_path_length(graph, node) if others else {}
        if reachable := [other for other in others if other in lengths]:
            return list(nx.shortest_path(graph, node, min(reachable, key=lengths.__getitem__)))
    return []
