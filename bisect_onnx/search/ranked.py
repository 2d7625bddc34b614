"""Find a few items that are enough together, where the likeliest come first and each try is costly."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import networkx as nx

from .attempts import First

T = TypeVar("T", bound=Hashable)
# Whether the items, each with the chance that it is needed, are too many to be worth finding.
Excess: TypeAlias = Callable[[Mapping[T, float]], bool]
GROWTH = 1.7  # of the number of items that go at once. Where most are needed, two singles come before a pair
NEAR = 2  # edges between items that tend to be needed together
# It pays to try the near items alone if this many are left, and a stretch of one such part of them had none needed.
SPARSE_FROM = 8
PARTS = 6  # of the remaining items, of which none may be needless if the search is to give up
LEAST_EVIDENCE = 6  # needed items, before their density says how many more there will be


class TooMany(Exception):
    """So many of the items turn out to be needed that the search was not taken to its end."""


def few(ranked: Sequence[T], guess: int, graph: "nx.Graph[T]", first: First[T], is_excess: Excess[T]) -> list[T] | None:
    """A few of `ranked` that are enough, or None if not even all are. The empty set is known not to be enough.

    It starts with the first `guess` items, or with half of them if that is 0. Raises `TooMany` once `is_excess` says
    so. The last set that `first` took is then the best one. `first` may be asked twice for a set.
    """
    low, size = 1, guess or max(1, len(ranked) // 2)
    while first([list(ranked[:size])]) is None:
        if size >= len(ranked):
            return None
        low, size = size + 1, max(size + 2, size * (2 if low == 1 else 3))
    is_blind = not guess or size > 4 * guess + SPARSE_FROM  # the ranking has told nothing
    return _narrowed(list(ranked[:size]), low, is_blind, graph, first, is_excess)


def _narrowed(
    pool: list[T], low: int, is_blind: bool, graph: "nx.Graph[T]", first: First[T], is_excess: Excess[T]
) -> list[T]:
    """Find the needed items from the last to the first. Fewer than `low` items of `pool` are not enough."""
    needed, dropped, stride = list[T](), 0, len(pool) // 4
    step = len(pool) if is_blind or low > 1 else 1  # a guess that holds is likely to be near the answer
    while size := _shortest_prefix(needed, pool, low, step, stride, first):
        gap = len(pool) - size
        dropped += gap if needed else 0
        *pool, last = pool[:size]
        needed.append(last)
        while len(needed) >= LEAST_EVIDENCE and is_excess(_chances(needed, pool, dropped)):
            rest = _without_a_part(needed, pool, first)
            pool, dropped = rest, dropped + len(pool) - len(rest)
        low, stride = 0, max(gap, dropped // len(needed)) // 2
        if len(pool) >= SPARSE_FROM and (len(needed) == 1 or gap * SPARSE_FROM >= len(pool)):
            near = nx.multi_source_dijkstra_path_length(graph, set(needed), NEAR)
            close = [item for item in pool if item in near]
            pool, low = (pool, 1) if first([close + needed]) is None else (close, 0)
        # Items that help only together lie next to each other. Otherwise the next is about as far as the last ones.
        stride = max(stride, len(pool) // 2) if is_blind and len(needed) < LEAST_EVIDENCE else stride
        step = 1 if not pool or graph.has_edge(last, pool[-1]) else max(1, stride)
    return needed[::-1]


def _chances(needed: list[T], pool: list[T], dropped: int) -> dict[T, float]:
    return dict.fromkeys(pool, len(needed) / (len(needed) + dropped)) | dict.fromkeys(needed, 1.0)


def _without_a_part(needed: list[T], pool: list[T], first: First[T]) -> list[T]:
    """The needed items may only lie close together. Raises `TooMany` if each part of `pool` has some."""
    step = max(1, -(-len(pool) // PARTS))
    rests = [pool[:start] + pool[start + step :] for start in range(0, len(pool), step)]
    if (found := first(rest + needed for rest in rests)) is None:
        raise TooMany
    return rests[found]


def _shortest_prefix(needed: list[T], pool: list[T], low: int, step: float, stride: int, first: First[T]) -> int:
    """How much of `pool` has to join `needed`. It drops `step` items, then ever more, and bisects when that fails."""
    high, is_bracketed = len(pool), False
    while low < high:
        size = (low + high) // 2 if is_bracketed else max((low + high) // 2, high - int(step))
        if first([pool[:size] + needed]) is None:
            low, is_bracketed = size + 1, True
        else:
            high, step = size, max(GROWTH * step, stride)
    return high


def without_needless(kept: list[T], first: First[T], doubt: Callable[[T], float]) -> list[T]:
    """An item that was needed beside others may be needless without them, so each is tried on the final set.

    Every success starts the round again. So the items go by `doubt`, the highest first.
    """
    while True:
        order = sorted(kept, key=doubt)[::-1]
        if (found := first([other for other in kept if other != item] for item in order)) is None:
            return kept
        kept = [other for other in kept if other != order[found]]
