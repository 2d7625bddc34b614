"""Find where a stretch of failing items starts and ends, when some items cannot be tested."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def span(items: Sequence[T], bad: T, fails: Callable[[T], bool | None]) -> tuple[T | None, T, T, T | None]:
    """The item before the stretch that holds `bad`, its first and its last, and the item after it.

    `fails` gives None for an item to skip.
    """
    at = items.index(bad)
    first, before = _edge([*reversed(items[: at + 1])], fails)
    return before, first, *_edge([*items[at:]], fails)


def _edge(items: list[T], fails: Callable[[T], bool | None]) -> tuple[T, T | None]:
    """The last that fails and the next. The first item fails.

    Steps double outwards: the edge is usually near, and far items may fail for old reasons of their own.
    """
    low, high, step = 0, len(items), 1
    while low + 1 < high:
        at = min(low + step, high - 1) if high == len(items) else (low + high) // 2
        verdict = fails(items[at])
        if verdict is None:
            del items[at]
            high -= 1
        elif verdict:
            low, step = at, 2 * step
        else:
            high = at
    return items[low], items[high] if high < len(items) else None
