"""Run a finished bundle as its reader will: unpacked, by its own `repro.sh`.

The script and its files are known before the reports are, so that run can start early, and confirm the model too. It
counts for the bundle only if the finished one has those very bytes.
"""

import os
import sys
import zipfile
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from ..failures.log_parser import log_end
from ..failures.reader import Reader
from ..failures.sameness import Rules, is_same
from ..failures.signature import CANNOT_START, CUT_SHORT, Failure
from ..output.bundle import manifest
from ..output.bundle.privacy import Source
from ..output.bundle.report_data import ReportData, gather
from ..output.bundle.script import script_files
from ..output.folder.repro_folder import MINIMAL
from ..output.results.outcome import Outcome, SecondOpinion
from ..runners.job import FILES_VARIABLE, Cancel, File, Job, Limits, Observation
from ..runners.scratch import need_room
from ..testbed.policy import FRESH, IMPORT_SECONDS, Policy
from ..testbed.testbed import Testbed

TIMED_OUT, SCRIPT_BROKE = 124, 125  # exit codes of `timeout`, and of `repro.sh` before it gets to the converter
MOST_COPIED = 1 << 30  # bytes of the user's folder, which the script copies for a command without {model}
FOR_READERS = {"report.md", "log.txt", "build_model.py", "passing.onnx", manifest.NAME}  # the script needs none of them


@dataclass(frozen=True)
class EarlyRun:
    outcome: Outcome  # with the model that is likely to be the result
    job: Job
    result: Future[Observation]
    cancel: Cancel

    def fails_alike(self) -> bool:
        """Whether it shows the original's failure, by the same rules as any candidate's run."""
        goal, run = self.outcome.baseline.goal, self.result.result()
        judge = goal.failures
        if not (goal.refused.issuperset(run.refused) and _shows(judge.target, run, judge.reader, judge.rules)):
            return False
        return judge.target.signature.kind == "mismatch" or judge.wording.has_required(run.log)

    def vouches_for(self, report: ReportData, bundle: Path, testbed: Testbed) -> bool:
        """Whether it did all that a run of the finished bundle would do, and failed as the report says."""
        with zipfile.ZipFile(bundle) as archive:
            names = set(archive.namelist()) - FOR_READERS
            if {f"bundle/{name}" for name in names} != self.job.files.keys():
                return False
            files = {name: File(archive.read(name)) for name in names}
        is_the_same = self.job == _job(report, files, testbed, report.outcome.baseline.policy)
        return is_the_same and _shows_reported(report, self.result.result())


def start_early(outcome: Outcome, source: Source, testbed: Testbed) -> EarlyRun | None:
    """None where the script's run is no plain run of the converter, or would cost much more than one."""
    best, run, policy = outcome.best, outcome.observation, outcome.baseline.policy
    is_about_limits = outcome.failure.signature.kind not in ("signal", "error", "mismatch")
    if is_about_limits or best.packs or policy.repeat > 1 or testbed.settings.remote:
        return None
    report = gather(outcome, source, testbed.store.files)
    if report.recipe.run is None or _obstacle(report, testbed):
        return None
    expected = testbed.expected(best, policy) if run.difference else {}
    files = script_files(report.recipe, report.failure.signature.kind, outcome.settings, best) | {MINIMAL: best.data}
    files |= {f"inputs/{name}": data for name, data in best.inputs.items()}
    files |= {f"expected/{name}": data for name, data in expected.items()}
    job, cancel = _job(report, {name: File(data) for name, data in files.items()}, testbed, policy), Cancel()
    return EarlyRun(outcome, job, testbed.start_job(job, cancel), cancel)


def second_opinion(report: ReportData, bundle: Path, testbed: Testbed) -> SecondOpinion:
    if obstacle := _obstacle(report, testbed):
        return SecondOpinion(None, obstacle)
    baseline, scratch = report.outcome.baseline, report.outcome.best.model.store
    policy, reader = baseline.policy, baseline.goal.failures.reader
    with zipfile.ZipFile(bundle) as archive:
        need_room(scratch, sum(entry.file_size for entry in archive.infolist()))
        paths = {name: Path(archive.extract(name, scratch / "bundle")) for name in archive.namelist()}
    job = _job(report, {name: File(path, borrowed=True) for name, path in paths.items()}, testbed, policy)
    for _ in range(1 if policy.repeat == 1 else 2 * policy.repeat):
        if _shows_reported(report, run := testbed.run_job(job)):
            return SecondOpinion(True, "")
    if run.ending in CUT_SHORT or (testbed.settings.remote and run.code in (SCRIPT_BROKE, *CANNOT_START)):
        return SecondOpinion(None, f"it gave no verdict ({run.ending}): {' '.join(log_end(run.log)[-1:]).strip()}")
    found = reader.failure(run)
    return SecondOpinion(False, f"it fails in another way: {found}" if found else "it passes")


def _needs_folder(report: ReportData, testbed: Testbed) -> bool:
    return bool(report.recipe.own_files or (testbed.oracle.template.in_place_of and not report.recipe.included))


def _obstacle(report: ReportData, testbed: Testbed) -> str | None:
    if testbed.settings.cluster:
        return "the converter is on a cluster"
    if _needs_folder(report, testbed) and testbed.oracle.template.in_place_of and _is_larger(Path.cwd(), MOST_COPIED):
        return "it would copy this folder, which is large"
    return None


def _job(report: ReportData, files: Mapping[str, File], testbed: Testbed, policy: Policy) -> Job:
    """The script sees the user's folder only if the bundle says that it needs files from there."""
    seconds = policy.seconds(FRESH, report.outcome.best.extent, 0)
    python = {} if testbed.settings.remote else {"PYTHON": sys.executable}
    return Job(
        ("sh", "-c", f'exec bash "${FILES_VARIABLE}/bundle/repro.sh"'),
        {f"bundle/{name}": file for name, file in files.items()},
        Limits(seconds + IMPORT_SECONDS, max(testbed.runner.memory_limit, 2 * testbed.memory_limit(policy))),
        {**python, **report.recipe.env, **report.scrub.withheld},
        mirror=Path.cwd() if _needs_folder(report, testbed) else None,
    )


def _shows_reported(report: ReportData, run: Observation) -> bool:
    outcome = report.outcome
    rules = Rules(outcome.settings.match, loose=True)
    return _shows(outcome.shown_failure, run, outcome.baseline.goal.failures.reader, rules)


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
