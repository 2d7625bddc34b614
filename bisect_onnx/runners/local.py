"""Run a job on this machine, under the supervisor."""

import itertools
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from . import memory, scratch
from .isolation import SUPERVISOR, Isolation
from .job import FILES_VARIABLE, Ending, Frame, Job, Limits, Observation
from .log import BoundedLog, open_channel

POLL_SECONDS = 0.05
GRACE_SECONDS = 5.0
MIRRORED_ENTRIES = 20_000
RUN_FOLDER = "<scratch>"  # stands for the run's folder in logs, which would otherwise differ from run to run
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1", "NO_COLOR": "1"}


class LocalRunner:
    def __init__(self, folder: Path, isolation: Isolation) -> None:
        self._folder = folder
        self._isolation = isolation

    def run(self, job: Job) -> Observation:
        with ExitStack() as stack:
            folder = Path(tempfile.mkdtemp(prefix="run-", dir=self._folder))
            stack.callback(scratch.remove, folder)
            stack.enter_context(_furnished(folder, job))
            observation = self._supervise(job, folder)
            outputs = folder / "files" / "outputs"
            if job.results and outputs.is_dir() and not outputs.is_symlink():
                scratch.remove(job.results)
                outputs.rename(job.results)
            return observation

    def _supervise(self, job: Job, folder: Path) -> Observation:
        reader, writer = open_channel()
        request = {
            "argv": job.argv,
            "env": _environment(job, folder),
            "cwd": str(folder / ("work" if job.mirror else "files")),
            "scratch": str(folder),
            "mirror": job.mirror and str(job.mirror),
            "features": sorted(self._isolation.features - (set() if job.audit else {"audit"})),
            "parent": os.getpid(),
        }
        log, start = BoundedLog(), time.monotonic()
        with ExitStack() as stack:
            stack.callback(os.close, reader)
            question, answer = (stack.enter_context(tempfile.TemporaryFile(dir=self._folder)) for _ in range(2))
            question.write(json.dumps(request).encode() + b"\n")
            question.seek(0)
            try:
                process = subprocess.Popen(
                    SUPERVISOR, stdin=question, stdout=answer, stderr=writer, start_new_session=True
                )
            finally:
                os.close(writer)
            try:
                ending, peak = _watch(process, reader, log, job.limits, folder)
            finally:
                _end(process)
            while select.select([reader], [], [], 0)[0] and log.read_from(reader):
                pass
            answer.seek(0)
            report: dict[str, Any] = json.loads(answer.readline() or "{}") if ending is None else {}
        peak = max(peak, report.get("peak_memory", 0))
        if ending is None and peak > job.limits.memory:
            ending = "memory"  # it went over the limit between two looks
        if report.get("full") or not scratch.has_room(folder):
            ending = "disk"
        return Observation(
            ending=ending or report.get("ending", "broken"),
            code=0 if ending else report.get("code", 0),
            log=log.text().replace(str(folder), RUN_FOLDER),
            frames=() if ending else tuple(Frame(*frame) for frame in report.get("frames", ())),
            overflow=report.get("overflow", False),
            seconds=time.monotonic() - start,
            peak_memory=peak,
            read=tuple(path for path in report.get("read", ()) if not path.startswith(str(self._folder))),
            refused=tuple(report.get("refused", ())) if self._isolation.confines else (),
        )


@contextmanager
def _furnished(folder: Path, job: Job) -> Iterator[None]:
    """Lay out the run's folder, and take back what was lent."""
    for name in ("files/outputs", "files/inputs", "work", "tmp"):
        (folder / name).mkdir(parents=True)
    scratch.need_room(folder, sum(file.path.stat().st_size for file in job.files.values() if not file.lent))
    if job.mirror:
        with suppress(OSError), os.scandir(job.mirror) as entries:
            for entry in itertools.islice(entries, MIRRORED_ENTRIES):
                (folder / "work" / entry.name).symlink_to(entry.path)
    lent = []
    try:
        for name, file in job.files.items():
            target = folder / "files" / name
            if file.lent:
                file.path.rename(target)
                lent.append((target, file.path, _stamp(target)))
            else:
                shutil.copyfile(file.path, target)
        yield
    finally:
        for target, home, stamp in lent:
            with suppress(OSError):
                if _stamp(target) == stamp:
                    target.rename(home)


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _environment(job: Job, folder: Path) -> dict[str, str]:
    # LeakSanitizer cannot run under ptrace, and would fail every model.
    asan = ":".join(filter(None, [os.environ.get("ASAN_OPTIONS"), "detect_leaks=0"]))
    ours = {FILES_VARIABLE: str(folder / "files"), "TMPDIR": str(folder / "tmp"), "ASAN_OPTIONS": asan}
    return {**os.environ, **QUIET, **job.env, **ours}


def _watch(
    process: subprocess.Popen[bytes], reader: int, log: BoundedLog, limits: Limits, folder: Path
) -> tuple[Ending | None, int]:
    """Collect output until the supervisor ends or a limit is hit. Returns that limit, and the peak memory."""
    start = looked = time.monotonic()
    peak = 0
    while process.poll() is None:
        if select.select([reader], [], [], POLL_SECONDS)[0] and not log.read_from(reader):
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
        now = time.monotonic()
        if now - looked < POLL_SECONDS:
            continue
        looked = now
        peak = max(peak, memory.resident(_converter_processes(process.pid), limits.memory))
        if peak > limits.memory:
            return "memory", peak
        if now - start > limits.seconds:
            return "timeout", peak
        if not scratch.has_room(folder):
            return "disk", peak
    return None, peak


def _converter_processes(supervisor: int) -> list[psutil.Process]:
    """Everything below the supervisor's two processes."""
    with suppress(psutil.Error):
        return [child for child in psutil.Process(supervisor).children(recursive=True) if child.ppid() != supervisor]
    return []


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        process.terminate()  # the supervisor then ends all that is below it
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
