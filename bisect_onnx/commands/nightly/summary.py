"""A night's result as plain data, which is `summary.json`. The other reports are made from it."""

import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from ...errors import BadInput, UnusableOracle
from ...output.reports.night_reports import FRESH, ORDER, Summary, date
from .history import Record
from .night import FAILURES, Findings

FORMAT = 1
Row: TypeAlias = dict[str, Any]


def summarize(found: Sequence[Findings], folder: Path, seconds: float) -> Summary:
    failures = [_failure(record, findings, folder) for findings in found for record in findings.records]
    models = []
    for findings in found:
        ids = {check.entry.key: name for name, group in findings.groups.items() for check in group.checks}
        models += [
            {"model": check.entry.name, "oracle": findings.key, "result": check.result}
            | {"failure": ids.get(check.entry.key), "detail": check.detail, "seconds": round(check.seconds, 2)}
            for check in sorted(findings.checks, key=lambda check: check.entry.name)
        ]
    oracles = [{"oracle": f.key, "converter": f.converter, "problem": f.problem} for f in found]
    return summary_of(oracles, failures, models, sum(findings.reductions for findings in found), seconds)


def summary_of(oracles: list[Row], failures: list[Row], models: list[Row], reductions: int, seconds: float) -> Summary:
    return {
        "format": FORMAT,
        "date": date(time.time()),
        "seconds": round(seconds, 1),
        "judged": sum(model["result"] in ("pass", "fail") for model in models),
        "reductions": reductions,
        "oracles": oracles,
        "failures": sorted(failures, key=lambda failure: ORDER.index(failure["status"])),
        "models": models,
    }


def _failure(record: Record, findings: Findings, folder: Path) -> Row:
    group = findings.groups.get(record.id)
    return failure_row(
        record, [check.entry.name for check in group.checks] if group else record.models.values(), folder
    )


def failure_row(record: Record, models: Iterable[str], folder: Path) -> Row:
    repro, minimal = f"{FAILURES}/{record.id}", None
    with suppress(OSError, ValueError, KeyError):
        result = json.loads((folder / repro / "result.json").read_bytes())
        if (folder / repro / "report.html").exists():
            minimal = result["minimal"] | {"operators": [node["op_type"] for node in result["nodes"]]}
    return {
        "id": record.id,
        "status": record.status,
        "oracle": record.track,
        "failure": record.line,
        "signature": record.signature.to_json(),
        "models": sorted(models),
        "first_seen": date(record.first_seen),
        "last_seen": date(record.last_seen),
        "repro": repro if minimal else None,
        "minimal": minimal,
        "note": record.note or ("" if minimal or record.status == "fixed" else "It has not been reduced yet."),
    }


def exit_code(summary: Summary) -> int:
    if any(oracle["problem"] for oracle in summary["oracles"]):
        return UnusableOracle.exit_code
    if not summary["judged"]:
        return BadInput.exit_code
    return int(any(failure["status"] in FRESH for failure in summary["failures"]))
