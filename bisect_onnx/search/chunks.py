"""Searches over a list of changes that is made anew after each success."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from .attempts import First

T = TypeVar("T")
# Each entry lists alternatives, of which at most one can be made.
Propose: TypeAlias = Callable[[], Sequence[Sequence[T]]]
MOST_PAIRS = 300


def each(propose: Propose[T], first: First[T]) -> None:
    """Try one change at a time."""
    start = 0
    while True:
        tries = [(index, change) for index, entry in enumerate(propose()) if index >= start for change in entry]
        if (found := first([change] for _, change in tries)) is None:
            return
        start = tries[found][0]


def halves(propose: Propose[T], first: First[T]) -> None:
    """Try all changes at once, then each half, each quarter, and at last one at a time."""
    entries = propose()
    if len(entries) > 1 and first(all_at_once(entries)) is not None:
        entries = propose()
    size = len(entries)
    while (size := -(-min(size, len(entries)) // 2)) > 1:
        start = 0
        while True:
            starts = range(start, len(entries) - 1, size)
            if (found := first([entry[0] for entry in entries[at : at + size]] for at in starts)) is None:
                break
            start, entries = starts[found], propose()
    each(propose, first)


def pairs(propose: Propose[T], first: First[T]) -> None:
    """Try two changes at once, for what can only go together. Neighbours come first."""

    def candidates(entries: Sequence[Sequence[T]]) -> "itertools.chain[tuple[T, T]]":
        couples = ((entries[i], entries[i + gap]) for gap in range(1, len(entries)) for i in range(len(entries) - gap))
        return itertools.chain.from_iterable(itertools.starmap(itertools.product, couples))

    while first(map(list, itertools.islice(candidates(propose()), MOST_PAIRS))) is not None:
        pass


def together(propose: Propose[T], first: First[T]) -> None:
    """Try all changes at once, and no more."""
    if entries := propose():
        first(all_at_once(entries))


def all_at_once(entries: Sequence[Sequence[T]]) -> Iterator[list[T]]:
    """All changes, with the first alternative of each, then with the second, and so on."""
    ranks = range(max(map(len, entries), default=0))
    return ([entry[min(rank, len(entry) - 1)] for entry in entries] for rank in ranks)
