"""Gather what a night found into its summary."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ...errors import BadInput, UnusableOracle
from ...output.folder.ownership import FAILURES
from ...output.results.night import FRESH, STATUSES, FailureRow, ModelRow, OracleRow, Summary, date
from .history import Record
from .night import Findings


def summarize(found: Sequence[Findings], folder: Path, seconds: float) -> Summary:
    failures, models = [], []
    for findings in found:
        for record in findings.records:
            group = findings.groups.get(record.id)
            names = [check.entry.name for check in group.checks] if group else record.models.values()
            failures.append(failure_row(record, names, folder))
        ids = {check.entry.key: name for name, group in findings.groups.items() for check in group.checks}
        for check in sorted(findings.checks, key=lambda check: check.entry.name):
            name, failure = check.entry.name, ids.get(check.entry.key)
            models.append(ModelRow(name, findings.key, check.result, failure, check.detail, round(check.seconds, 2)))
    return Summary(
        seconds=seconds,
        reductions=sum(findings.reductions for findings in found),
        oracles=[OracleRow(findings.key, findings.converter, findings.problem) for findings in found],
        failures=sorted(failures, key=lambda failure: STATUSES.index(failure.status)),
        models=models,
    )


def failure_row(record: Record, models: Iterable[str], folder: Path) -> FailureRow:
    repro, minimal = f"{FAILURES}/{record.id}", None
    with suppress(OSError, ValueError, KeyError):
        result = json.loads((folder / repro / "result.json").read_bytes())
        if (folder / repro / "report.html").exists():
            minimal = result["minimal"] | {"operators": [node["op_type"] for node in result["nodes"]]}
    return FailureRow(
        id=record.id,
        status=record.status,
        oracle=record.track,
        failure=record.line,
        signature=record.signature.to_json(),
        models=sorted(models),
        first_seen=date(record.first_seen),
        last_seen=date(record.last_seen),
        repro=repro if minimal else None,
        minimal=minimal,
        note=record.note or ("" if minimal or record.status == "fixed" else "It has not been reduced yet."),
    )


def exit_code(summary: Summary) -> int:
    if any(oracle.problem for oracle in summary.oracles):
        return UnusableOracle.exit_code
    if not summary.judged:
        return BadInput.exit_code
    return int(summary.with_status(*FRESH) > 0)
