"""Group tonight's failures, and tell which earlier failure each group is."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...failures.signature import Judge, Match, Signature, Verdict, same_across_builds
from ...runners.job import Observation
from .checks import Check
from .history import Record


@dataclass(frozen=True, eq=False)
class Group:
    checks: Sequence[Check]  # the cheapest first

    @property
    def signature(self) -> Signature:
        assert self.checks[0].failure
        return self.checks[0].failure.signature


@dataclass(frozen=True)
class Replayed:
    """What a stored repro did on tonight's converter. Without `observation`, it could not be run."""

    verdict: Verdict
    observation: Observation | None = None


def grouped(checks: Iterable[Check], match: Match) -> list[Group]:
    found: dict[object, list[Check]] = {}
    for check in sorted(checks, key=lambda check: (check.size, check.entry.name)):
        if check.failure:
            found.setdefault(check.failure.signature.key(match), []).append(check)
    return list(map(Group, found.values()))


def recognised(
    records: Sequence[Record], groups: Sequence[Group], replays: Mapping[str, Replayed], match: Match
) -> dict[str, Group]:
    """Tonight's group for each earlier failure that has one.

    Offsets change with every build, so the repro's crash on tonight's build says where to look. If the repro no longer
    fails, or there is none yet, a group is the same failure if it is alike and has one of the same models.
    """

    def shows(replay: Replayed | None, group: Group) -> bool:
        if not (
            replay and replay.observation and replay.verdict is Verdict.SAME and (reader := group.checks[0].reader)
        ):
            return False
        return Judge(reader, group.signature, match).verdict(replay.observation) is Verdict.SAME

    found = {}
    for record in records:
        by_repro = (group for group in groups if shows(replays.get(record.id), group))
        by_signature = (group for group in groups if group.signature.key(match) == record.signature.key(match))
        if group := next(by_repro, None) or next(by_signature, None):
            found[record.id] = group
    for record in (record for record in records if record.id not in found):
        for group in (group for group in groups if group not in found.values()):
            has_its_model = any(check.entry.key in record.models for check in group.checks)
            if has_its_model and same_across_builds(group.signature, record.signature, match):
                found[record.id] = group
                break
    return found


def update(record: Record, group: Group | None, replay: Replayed | None, judged: set[str], now: float) -> None:
    """`judged` has the models that got a verdict tonight."""
    unjudged = {path: name for path, name in record.models.items() if path not in judged and os.path.exists(path)}
    before, verdict = record.status, replay.verdict if replay else Verdict.PASS
    if group:
        record.signature, record.line = group.signature, group.checks[0].detail
        record.models = unjudged | {check.entry.key: check.entry.name for check in group.checks}
    if group or verdict is Verdict.SAME:
        record.last_seen = now
        record.status = "back" if before == "fixed" else "known" if record.announced else before
    elif judged and not unjudged and verdict is not Verdict.UNKNOWN:
        record.status = "fixed"
    elif before != "fixed" and record.announced:
        record.status = "known"
    record.announced &= record.status == before
