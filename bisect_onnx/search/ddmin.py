"""The textbook algorithm: try each part, then each complement, then smaller parts."""

from collections.abc import Sequence
from typing import TypeVar

from .attempts import First

T = TypeVar("T")


def ddmin(items: Sequence[T], first: First[T]) -> list[T]:
    """A failing subset of the failing `items`, from which no single item can go."""
    kept, count = list(items), 2
    while len(kept) > 1:
        parts = [slice(len(kept) * part // count, len(kept) * (part + 1) // count) for part in range(count)]
        if (found := first(kept[part] for part in parts)) is not None:
            kept, count = kept[parts[found]], 2
        elif count > 2 and (found := first(kept[: part.start] + kept[part.stop :] for part in parts)) is not None:
            del kept[parts[found]]
            count -= 1
        elif count < len(kept):
            count = min(2 * count, len(kept))
        else:
            break
    return kept
