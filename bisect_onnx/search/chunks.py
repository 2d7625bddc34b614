"""Searches over a list of changes that is made anew after each success."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

T = TypeVar("T")
# Each entry lists alternatives, of which at most one can be made.
Propose: TypeAlias = Callable[[], Sequence[Sequence[T]]]
Attempt: TypeAlias = Callable[[list[T]], bool]
MOST_PAIRS = 300


def each(propose: Propose[T], attempt: Attempt[T]) -> None:
    """Try one change at a time."""
    entries, index = propose(), 0
    while index < len(entries):
        if any(attempt([change]) for change in entries[index]):
            entries = propose()
        else:
            index += 1


def halves(propose: Propose[T], attempt: Attempt[T]) -> None:
    """Try all changes at once, then each half, each quarter, and at last one at a time."""
    entries = propose()
    ranks = range(max(map(len, entries))) if len(entries) > 1 else ()
    if any(attempt([entry[min(rank, len(entry) - 1)] for entry in entries]) for rank in ranks):
        entries = propose()
    size = len(entries)
    while (size := -(-min(size, len(entries)) // 2)) > 1:
        start = 0
        while start + 1 < len(entries):
            if attempt([entry[0] for entry in entries[start : start + size]]):
                entries = propose()
            else:
                start += size
    each(propose, attempt)


def pairs(propose: Propose[T], attempt: Attempt[T]) -> None:
    """Try two changes at once, for what can only go together. Neighbours come first."""

    def candidates(entries: Sequence[Sequence[T]]) -> "itertools.chain[tuple[T, T]]":
        couples = ((entries[i], entries[i + gap]) for gap in range(1, len(entries)) for i in range(len(entries) - gap))
        return itertools.chain.from_iterable(itertools.starmap(itertools.product, couples))

    while any(attempt(list(pair)) for pair in itertools.islice(candidates(propose()), MOST_PAIRS)):
        pass


def together(propose: Propose[T], attempt: Attempt[T]) -> None:
    """Try all changes at once, and no more."""
    if entries := propose():
        attempt([entry[0] for entry in entries])
