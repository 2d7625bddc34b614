"""The textbook algorithm: try each part, then each complement, then smaller parts."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def ddmin(items: Sequence[T], fails: Callable[[list[T]], bool]) -> list[T]:
    """A failing subset of the failing `items`, from which no single item can go."""
    kept, count = list(items), 2
    while len(kept) > 1:
        bounds = [(len(kept) * part // count, len(kept) * (part + 1) // count) for part in range(count)]
        parts = (kept[start:end] for start, end in bounds)
        complements = (kept[:start] + kept[end:] for start, end in bounds if count > 2)
        if found := next(filter(fails, parts), None):
            kept, count = found, 2
        elif found := next(filter(fails, complements), None):
            kept, count = found, count - 1
        elif count < len(kept):
            count = min(2 * count, len(kept))
        else:
            break
    return kept
