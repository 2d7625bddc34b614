"""Run a finished bundle as its reader will: unpacked, by its own `repro.sh`."""

import os
import sys
import zipfile
from pathlib import Path

from ..engine.policy import FRESH, IMPORT_SECONDS, Policy
from ..engine.testbed import Testbed
from ..failures.log_parser import log_end
from ..failures.reader import Reader
from ..failures.sameness import Rules, is_same
from ..failures.signature import CANNOT_START, CUT_SHORT, Failure
from ..output.outcome import SecondOpinion
from ..output.report_data import ReportData
from ..runners.job import FILES_VARIABLE, File, Job, Limits, Observation
from ..runners.scratch import need_room

TIMED_OUT, SCRIPT_BROKE = 124, 125  # exit codes of `timeout`, and of `repro.sh` before it gets to the converter
MOST_COPIED = 1 << 30  # bytes of the user's folder, which the script copies for a command without {model}


def second_opinion(
    report: ReportData, bundle: Path, testbed: Testbed, policy: Policy, reader: Reader, scratch: Path
) -> SecondOpinion | None:
    """None if the bundle has no script. It sees the user's folder only if it says that it needs files from there."""
    outcome, recipe, settings = report.outcome, report.recipe, testbed.settings
    if recipe.run is None:
        return None
    needs_folder = bool(recipe.own_files or (testbed.oracle.spec.in_place_of and not recipe.included))
    if settings.cluster:
        return SecondOpinion(None, "the converter is on a cluster")
    if needs_folder and testbed.oracle.spec.in_place_of and _is_larger(Path.cwd(), MOST_COPIED):
        return SecondOpinion(None, "it would copy this folder, which is large")
    with zipfile.ZipFile(bundle) as archive:
        need_room(scratch, sum(entry.file_size for entry in archive.infolist()))
        files = {f"bundle/{name}": Path(archive.extract(name, scratch / "bundle")) for name in archive.namelist()}
    seconds = policy.seconds(FRESH, outcome.best.extent, 0)
    job = Job(
        ("sh", "-c", f'exec bash "${FILES_VARIABLE}/bundle/repro.sh"'),
        {name: File(path, borrowed=True) for name, path in files.items()},
        Limits(seconds + IMPORT_SECONDS, max(testbed.runner.memory_limit, 2 * testbed.memory_limit(policy))),
        {**({} if settings.remote else {"PYTHON": sys.executable}), **recipe.env, **report.scrub.withheld},
        mirror=Path.cwd() if needs_folder else None,
    )
    for _ in range(1 if policy.repeat == 1 else 2 * policy.repeat):
        if _shows(outcome.shown_failure, run := testbed.run_job(job), reader, Rules(settings.match, loose=True)):
            return SecondOpinion(True, "")
    if run.ending in CUT_SHORT or (settings.remote and run.code in (SCRIPT_BROKE, *CANNOT_START)):
        return SecondOpinion(None, f"it gave no verdict ({run.ending}): {' '.join(log_end(run.log)[-1:]).strip()}")
    found = reader.failure(run)
    return SecondOpinion(False, f"it fails in another way: {found}" if found else "it passes")


def _shows(failure: Failure, run: Observation, reader: Reader, rules: Rules) -> bool:
    signature = failure.signature
    if signature.kind == "timeout":
        return (run.ending, run.code) == ("exit", TIMED_OUT)
    if signature.kind == "mismatch":
        return "MISMATCH: " + (signature.message if rules.match != "signal" else "") in run.log
    found = reader.failure(run)
    return bool(found and (reader.expects(run) or not found.log) and is_same(signature, found, rules))


def _is_larger(folder: Path, most: int) -> bool:
    for parent, _, names in os.walk(folder, followlinks=True):
        paths = filter(os.path.isfile, (os.path.join(parent, name) for name in names))
        if (most := most - 4096 - sum(map(os.path.getsize, paths))) < 0:
            return True
    return False
