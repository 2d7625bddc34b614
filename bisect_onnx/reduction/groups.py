"""Try many changes in one model, and halve where that does not keep the failure."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeAlias

from .changed_models import Changed

Group: TypeAlias = list[Changed]  # the changes that are least likely to matter come first


def harmless_together(
    changes: Sequence[Changed], keep_failure: Callable[[list[Group]], list[bool]], are_alike: bool = False
) -> list[Changed]:
    """The changes that kept the failure in a model with others. Each of the rest has been tried alone.

    `keep_failure` runs the groups of one round, which it may do side by side. Changes that `are_alike` tend to share
    their verdict, so no part of a group that lost the failure is worth a try.
    """
    harmless, pending = list[Changed](), _packed(changes)
    while pending:
        tried, pending = pending, []
        for group, keeps in zip(tried, keep_failure(tried), strict=True):
            if len(group) > 1 and keeps:
                harmless += group
            elif len(group) > 1:
                pending += [[change] for change in group] if are_alike else _halves(group)
    return harmless


def _halves(group: Group) -> list[Group]:
    """By the chance to matter, of which the last quarter has about half."""
    middle = len(group) * 3 // 4
    return [group[:middle], group[middle:]]


def _packed(changes: Sequence[Changed]) -> list[Group]:
    """As few groups as changes of the same thing allow, and of like size. The doubtful changes are spread first."""
    groups: list[Group] = []
    for change in reversed(changes):
        taken = set(_claims(change))
        free = [group for group in groups if all(taken.isdisjoint(_claims(member)) for member in group)]
        if free:
            min(free, key=len).insert(0, change)
        else:
            groups.append([change])
    return groups


def _claims(change: Changed) -> Iterator[Hashable]:
    """Two changes with a claim in common might undo each other."""
    for kind, where in change.found:
        if kind == "attribute" and isinstance(where, tuple):
            yield kind, where[0]  # of a node's attributes, one may override another
        elif kind in ("type", "shape"):  # those of other tensors follow
            yield kind
        elif kind == "declaration":  # it states types and shapes
            yield from ("type", "shape")
        else:
            yield kind, where
