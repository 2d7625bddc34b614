"""One night: for each track, replay what is known, check every model, and reduce what has no repro yet."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...errors import BadInput, Error, Stopped, UnusableOracle
from ...failures.signature import Verdict
from ...output.folder.ownership import FAILURES, STATE
from ...output.text import count
from ...runners import scratch
from ...runners.job import OutOfTime
from ...testbed.progress import Listener, Quiet
from ..reduce import Reduction
from ..replay import opened, rerun
from ..setup import Setup, outside_errors, set_up
from .checks import Check, Checker
from .history import History, Record
from .tracks import Track
from .triage import Group, Replayed, grouped, recognised, split_from, update

TONIGHT = ".tonight"
REPLAYING_SHARE = 1 / 2  # of a track's time, at most
CHECKING_SHARE = 2 / 3  # of the rest, where there is something to reduce
FIXED_KEPT_SECONDS = 90 * 86400
PROGRESS_SECONDS = 30.0


@dataclass
class Findings:
    """What a night found on one track."""

    key: str
    converter: str = ""
    problem: str | None = None  # why the oracle could not be used
    checks: list[Check] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    groups: dict[str, Group] = field(default_factory=dict)  # by the failure's id
    reductions: int = 0


class Night:
    def __init__(self, folder: Path, history: History, listener: Listener) -> None:
        self._folder, self._history, self._listener = folder, history, listener

    def run(self, tracks: Sequence[Track], max_time: float | None) -> list[Findings]:
        """Each track has an equal share of the time that those before it left."""
        end, found = time.monotonic() + (max_time or math.inf), []
        for index, track in enumerate(tracks):
            findings = Findings(track.key, records=self._history.records(track.key))
            try:
                with (
                    outside_errors(),
                    scratch.scratch_folder() as folder,
                    set_up(track.request, track.settings, folder, self._listener.say) as setup,
                ):
                    share = (end - time.monotonic()) / (len(tracks) - index)
                    self._run_track(track, setup, folder, findings, time.monotonic() + share)
            except UnusableOracle as error:
                findings.problem = str(error)
                done = {check.entry.key for check in findings.checks}
                rest = (entry for entry in track.entries if entry.key not in done)
                findings.checks += [Check(entry, "unjudged", "The oracle could not be used.") for entry in rest]
            for record in findings.records:
                record.status = "known" if record.announced and record.status != "fixed" else record.status
            findings.records = [record for record in findings.records if not self._expire(record)]
            found.append(findings)
        return found

    def end(self, found: Sequence[Findings]) -> None:
        """Call it once the summary is written: only then has anyone been told."""
        records = [record for findings in found for record in findings.records]
        self._history.save(replace(record, announced=True) for record in records)
        scratch.remove(self._folder / TONIGHT)

    def _run_track(self, track: Track, setup: Setup, folder: Path, findings: Findings, end: float) -> None:
        findings.converter, match = setup.oracle.label, track.settings.match
        setup.warm_up()
        self._listener.say(f"Checking {count(len(track.entries), 'model')} with {setup.oracle.label}.")
        setup.describe_sandbox(self._listener.say)
        state = self._folder / TONIGHT / hashlib.sha256(ascii(track.key).encode()).hexdigest()[:16]
        checker = Checker(track, setup, folder, state)
        until = time.monotonic() + REPLAYING_SHARE * (end - time.monotonic())
        replays = {r.id: run for r in findings.records if (run := self._replay(r, track, setup, until))}
        self._check(track, checker, findings, end)
        groups = grouped(findings.checks, match)
        findings.groups = recognised(findings.records, groups, replays, match)
        for group in (group for group in groups if group not in findings.groups.values()):
            if blame := checker.blame(group.checks[0]):
                findings.problem, blamed = blame, {check.entry.key for check in group.checks}
                findings.checks = [
                    Check(c.entry, "unjudged", blame) if c.entry.key in blamed else c for c in findings.checks
                ]
            else:
                findings.records.append(record := self._new_record(track, group, findings))
                findings.groups[record.id] = group
        judged = {check.entry.key for check in findings.checks if check.is_judged}
        if not judged and (unjudged := [check for check in findings.checks if check.result == "unjudged"]):
            findings.problem = findings.problem or unjudged[0].detail
        for record in findings.records:
            replay = replays.get(record.id)
            update(record, findings.groups.get(record.id), replay, set() if findings.problem else judged, time.time())
            if record.id in findings.groups and not (replay and replay.verdict in (Verdict.SAME, Verdict.UNKNOWN)):
                record.reduced = False  # its repro is gone, or no longer shows it
        self._history.save(findings.records)
        pending = [record for record in findings.records if record.id in findings.groups and not record.reduced]
        for index, record in enumerate(sorted(pending, key=lambda record: record.attempted)):
            if (share := (end - time.monotonic()) / (len(pending) - index)) > 0:
                findings.reductions += 1
                self._reduce(record, findings.groups[record.id], track, setup, share)

    def _check(self, track: Track, checker: Checker, findings: Findings, end: float) -> None:
        """Check the models, starting with those that have waited longest."""
        turns, began = self._history.turns(track.key), time.monotonic()
        early, told = began + CHECKING_SHARE * (end - began), began
        has_work = any(not record.reduced and record.status != "fixed" for record in findings.records)
        known = {path for record in findings.records if record.reduced for path in record.models}
        entries = sorted(track.entries, key=lambda entry: turns.get(entry.key, 0.0))

        def deadline() -> float:
            return early if has_work else end

        for check in checker.check_all(entries, deadline):
            findings.checks.append(check)
            has_work |= check.result == "fail" and check.entry.key not in known
            if time.monotonic() - told > PROGRESS_SECONDS:
                told = time.monotonic()
                self._listener.say(f"{len(findings.checks):,} of {len(track.entries):,} are checked.")
        # A model that is too slow for a whole night must not be the first of every night.
        reached = [
            c for index, c in enumerate(findings.checks) if c.result != "not reached" or (c.detail and not index)
        ]
        self._history.note_turns(track.key, (check.entry.key for check in reached))

    def _replay(self, record: Record, track: Track, setup: Setup, until: float) -> Replayed | None:
        """None if there is no repro. One that hangs leaves half the time to the others."""
        if not (self._folder / FAILURES / record.id / "repro.zip").exists():
            return None
        try:
            with opened(self._folder / FAILURES / record.id, {"match": track.settings.match}) as (repro, folder):
                verdict, failure = rerun(repro, setup, folder, Listener(), (time.monotonic() + until) / 2)
        except BadInput:  # it is damaged, and will be made again
            return None
        except (UnusableOracle, OutOfTime):
            return Replayed(Verdict.UNKNOWN)
        return Replayed(verdict, failure)

    def _new_record(self, track: Track, group: Group, findings: Findings) -> Record:
        name = group.failure.signature.free_name(lambda name: self._history.has(name) or name in findings.groups)
        record = Record(name, track.key, group.failure.signature, "", time.time(), time.time())
        if earlier := split_from(findings.records, group, track.settings.match):
            return replace(record, first_seen=earlier.first_seen, status="known", announced=True)
        return record

    def _reduce(self, record: Record, group: Group, track: Track, setup: Setup, seconds: float) -> None:
        check = next((check for check in group.checks if check.digest == record.source), group.checks[0])
        folder = self._folder / FAILURES / record.id
        if check.digest != record.source:
            scratch.remove(folder)
        record.source, record.attempted, record.note = check.digest, time.time(), ""
        self._history.save([record])
        self._listener.say(f"Reducing {check.entry.name} for the failure {record.id}: {check.detail}")
        settings = replace(track.settings_for(check.entry), max_time=seconds if math.isfinite(seconds) else None)
        try:
            outcome = Reduction(settings, Quiet(self._listener, shows_progress=False)).run(
                Path(check.entry.name), setup, folder
            )
        except Stopped:
            raise
        except Exception as error:  # a fault of ours with one model must not cost every night its summary
            reason = str(error) if isinstance(error, Error) else f"an internal error, {error!r}"
            record.note = f"It could not be reduced: {reason.splitlines()[0]}"
        else:
            record.reduced, record.line = not outcome.ran_out_of_time, str(outcome.shown_failure)
            record.note = f"The reduction stopped, because {outcome.stopped}." if outcome.stopped else ""
        if record.reduced:
            (folder / STATE / "observations.jsonl").unlink(missing_ok=True)
        self._history.save([record])

    def _expire(self, record: Record) -> bool:
        """A failure that has long been fixed loses its folder. Its signature stays, in case it comes back."""
        is_old = record.status == "fixed" and record.announced and time.time() - record.last_seen > FIXED_KEPT_SECONDS
        if is_old:
            scratch.remove(self._folder / FAILURES / record.id)
        return is_old
