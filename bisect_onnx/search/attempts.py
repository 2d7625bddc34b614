"""How a search asks its questions.

It lists what it would try next for as long as nothing succeeds, and learns the position of the first success. So the
tries can run side by side, and the search goes the same way as if they had run one after another.
"""

from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

T = TypeVar("T")
First: TypeAlias = Callable[[Iterable[list[T]]], int | None]
