"""Group tonight's failures, and tell which earlier failure each group is."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...failures.sameness import Rules, is_alike, is_same
from ...failures.signature import Failure, Match, Verdict
from .checks import Check
from .history import Record


@dataclass(frozen=True, eq=False)
class Group:
    checks: Sequence[Check]  # the cheapest first

    @property
    def failure(self) -> Failure:
        assert self.checks[0].failure
        return self.checks[0].failure

    def has_a_model_of(self, record: Record) -> bool:
        return any(
            check.entry.key in record.models or check.entry.name in record.models.values() for check in self.checks
        )


@dataclass(frozen=True)
class Replayed:
    """What a stored repro did on tonight's converter."""

    verdict: Verdict
    failure: Failure | None = None


def grouped(checks: Iterable[Check], match: Match) -> list[Group]:
    found: list[tuple[Failure, list[Check]]] = []
    for check in sorted(checks, key=lambda check: (check.size, check.entry.name)):
        if failure := check.failure:
            if group := next((group for first, group in found if _are_one(first, failure, match)), None):
                group.append(check)
            else:
                found.append((failure, [check]))
    return [Group(group) for _, group in found]


def _are_one(first: Failure, second: Failure, match: Match) -> bool:
    """An empty signature shows no likeness. Then only logs that are equal to the letter do."""
    is_open = first.signature.is_empty and match != "signal"
    return is_alike(first, second, Rules(match)) and not (is_open and first.log != second.log)


def recognised(
    records: Sequence[Record], groups: Sequence[Group], replays: Mapping[str, Replayed], match: Match
) -> dict[str, Group]:
    """Tonight's group for each earlier failure that has one.

    Offsets change with every build, so the repro's crash on tonight's build says where to look. If the repro no longer
    fails, or there is none yet, a group is the same failure if it is alike and has one of the same models.
    """
    found = {}
    for record in records:
        replay, rules = replays.get(record.id), Rules(match)
        tonight = replay.failure if replay and replay.verdict is Verdict.SAME else None
        ranked = sorted(groups, key=lambda group: all(check.digest != record.source for check in group.checks))
        by_repro = (group for group in ranked if tonight and is_same(group.failure.signature, tonight, rules))
        by_signature = (group for group in ranked if _shows(group, record, rules))
        if group := next(by_repro, None) or next(by_signature, None):
            found[record.id] = group
    for record in (record for record in records if record.id not in found):
        for group in (group for group in groups if group not in found.values()):
            if group.has_a_model_of(record) and _shows(group, record, Rules(match, across_builds=True)):
                found[record.id] = group
                break
    return found


def split_from(records: Sequence[Record], group: Group, match: Match) -> Record | None:
    """The reported failure that this group was a part of, while one line of a log stood for a failure."""
    earlier = (r for r in records if r.signature.evidence is None and r.status != "fixed" and r.announced)
    return next((r for r in earlier if group.has_a_model_of(r) and _shows(group, r, Rules(match, True))), None)


def _shows(group: Group, record: Record, rules: Rules) -> bool:
    if record.signature.evidence is None:
        return is_same(record.signature, group.failure, rules)
    return is_alike(Failure(record.signature, record.line), group.failure, rules)


def update(record: Record, group: Group | None, replay: Replayed | None, judged: set[str], now: float) -> None:
    """`judged` has the models that got a verdict tonight."""
    unjudged = {path: name for path, name in record.models.items() if path not in judged and os.path.exists(path)}
    before, verdict = record.status, replay.verdict if replay else Verdict.PASS
    if group:
        own = replay.failure if replay and replay.verdict is Verdict.SAME else None
        record.signature, record.line = group.failure.signature, str(own or group.failure)
        record.models = unjudged | {check.entry.key: check.entry.name for check in group.checks}
    if group or verdict is Verdict.SAME:
        record.last_seen = now
        record.status = "back" if before == "fixed" else "known" if record.announced else before
    elif judged and not unjudged and verdict is not Verdict.UNKNOWN:
        record.status = "fixed"
    elif before != "fixed" and record.announced:
        record.status = "known"
    record.announced &= record.status == before
