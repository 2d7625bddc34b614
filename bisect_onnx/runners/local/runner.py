"""Run a job on this machine, under the supervisor."""

import json
import os
import select
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from .. import resources, scratch
from ..isolation import SUPERVISOR, Isolation
from ..job import (
    FILES_TOKEN,
    FILES_VARIABLE,
    OUTPUTS_TOKEN,
    VIEW_VARIABLE,
    Cancel,
    Cancelled,
    Crash,
    Ending,
    Frame,
    Job,
    Limits,
    Observation,
)
from ..log import BoundedLog, open_channel
from ..runner import Runner
from ..supervisor.view import TEMPORARY
from ..supervisor.warm import IF_INSTALLED
from .files import can_run_again, furnished
from .forkserver import ForkServer
from .keeper import POLL_SECONDS, Keeper
from .refusals import Refusals

RUN_FOLDER = "<scratch>"  # stands for the run's folder in logs, which would otherwise differ from run to run
MOST_TRIES, WIDEN_AFTER = 8, 3  # a converter that stops at the first refusal shows only one place in each try
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1", "NO_COLOR": "1"}


class LocalRunner(Runner):
    def __init__(self, folder: Path, isolation: Isolation) -> None:
        self.isolation, self.memory_limit = isolation, resources.default_limit()
        self._folder = folder
        self._servers: dict[object, ForkServer] = {}
        self._writable: frozenset[str] = frozenset()
        self._lock, self._remover = threading.Lock(), scratch.Remover()

    def slots(self) -> int:
        return resources.usable_cores()

    def close(self) -> None:
        for server in self._servers.values():
            server.close()
        self._remover.wait()

    def prepare(self, job: Job) -> None:
        if job.warm and job.warm.modules:
            self._server(job)
        if job.halves:
            self._server(_second_half(job))

    def _server(self, job: Job) -> ForkServer | None:
        if not (job.warm and sys.platform == "linux"):
            return None
        with self._lock:
            key = job.warm.python, job.warm.arguments[0], job.warm.modules, job.warm.env
            if key not in self._servers:
                folder = Path(tempfile.mkdtemp(prefix="warm-", dir=self._folder))
                (folder / "tmp").mkdir()
                modules = (IF_INSTALLED, *job.warm.modules) if job.warm.learns else job.warm.modules
                request = self._request(job, folder) | {"argv": job.warm.arguments, "preload": modules}
                self._servers[key] = ForkServer(job.warm, folder, request)
            return self._servers[key]

    def run(self, job: Job, cancel: Cancel) -> Observation:
        """A run that was refused a write says nothing, so it is made again with a throwaway copy of that place."""
        server = self._server(job)
        for tries in range(1, MOST_TRIES + 1):
            writable, ready = self._writable, server if server and server.is_ready(cancel) else None
            ran = self._run(job, cancel, ready) if ready or job.halves else None
            ran = ran or self._run(replace(job, halves=None), cancel, None)
            assert ran
            observation, refusals = ran
            if refusals.wanted(self.isolation) <= writable or not can_run_again(job):
                break
            with self._lock:
                self._writable |= refusals.wanted(self.isolation, widely=tries >= WIDEN_AFTER)
        return observation

    def _run(self, job: Job, cancel: Cancel, server: ForkServer | None) -> tuple[Observation, Refusals] | None:
        """None if the run has to be made again without forks, as when a warm process has died."""
        with self._furnished(job, server) as folder:
            if not job.halves:
                return self._supervise(job, folder, cancel, server)
            ran = self._supervise(replace(job, argv=job.halves.converter), folder, cancel, server)
            if ran is None or (ran[0].ending, ran[0].code) != ("exit", 0):
                return ran
            checked = self._check(job, folder, ran[0], cancel)
            return (checked, ran[1]) if checked else None

    def _check(self, job: Job, folder: Path, converted: Observation, cancel: Cancel) -> Observation | None:
        """Run the second half on what the first has left in `folder`. Returns what both have shown."""
        files, second = folder / "files", _second_half(job)
        server = self._server(second)
        has_dead_link = not all(path.exists() for path in files.iterdir())  # into the first half's own view
        if has_dead_link or not (second.warm and server and server.is_ready(cancel)):
            return None
        with self._furnished(second, server) as own:
            outputs = own / "files" / "outputs"
            words = (
                w.replace(FILES_TOKEN, str(files)).replace(OUTPUTS_TOKEN, str(outputs)) for w in second.warm.arguments
            )
            limits = replace(job.limits, seconds=job.limits.seconds - converted.seconds)
            second = replace(second, warm=replace(second.warm, arguments=tuple(words)), limits=limits)
            if (ran := self._supervise(second, own, cancel, server)) is None:
                return None
            if any(outputs.iterdir()):
                scratch.remove(files / "outputs")
                outputs.rename(files / "outputs")
        checked = ran[0]
        return replace(
            checked,
            log=converted.log + checked.log.replace(str(folder), RUN_FOLDER),
            seconds=converted.seconds + checked.seconds,
            peak_memory=max(converted.peak_memory, checked.peak_memory),
            read=(*converted.read, *checked.read),
            refused=converted.refused,
            warm=converted.warm,
            crashes=(*converted.crashes, *checked.crashes),
        )

    @contextmanager
    def _furnished(self, job: Job, server: ForkServer | None) -> Iterator[Path]:
        """A folder for one run. Afterwards, its outputs go to where the job wants them."""
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=server.folder if server else self._folder))
        try:
            with furnished(folder, job):
                yield folder
                outputs = folder / "files" / "outputs"
                if job.results and outputs.is_dir() and not outputs.is_symlink():
                    scratch.remove(job.results)
                    outputs.rename(job.results)
        finally:
            self._remover.remove(folder)

    def _request(self, job: Job, folder: Path) -> dict[str, Any]:
        return {
            "argv": job.argv,
            "env": {**os.environ, **environment(job, str(folder), os.environ)},
            "scratch": str(folder),
            "mirror": job.mirror and str(job.mirror),
            "in_place_of": job.in_place_of and str(job.in_place_of),
            "model": job.model,
            "writable": sorted(self._writable),
            "audit": job.audit,
            "features": sorted(self.isolation.features),
            "parent": os.getpid(),
        }

    def _supervise(
        self, job: Job, folder: Path, cancel: Cancel, server: ForkServer | None
    ) -> tuple[Observation, Refusals] | None:
        request = self._request(job, folder)
        if server and job.warm:
            request["argv"] = [word.replace(FILES_TOKEN, str(folder / "files")) for word in job.warm.arguments]
        log, start = BoundedLog(server.log if server else None), time.monotonic()
        with ExitStack() as stack:
            question, answer = (stack.enter_context(tempfile.TemporaryFile(dir=self._folder)) for _ in range(2))
            question.write(json.dumps(request).encode() + b"\n")
            question.seek(0)
            reader, writer = open_channel()
            stack.callback(os.close, reader)
            try:
                if server:
                    keeper = server.fork([question.fileno(), answer.fileno(), writer], cancel)
                else:
                    keeper = Keeper.start(SUPERVISOR, question, answer.fileno(), writer)
            finally:
                os.close(writer)
            if keeper is None:
                return None
            try:
                ending, peak = _watch(keeper, reader, log, job.limits, folder, cancel)
            finally:
                keeper.end()
            while select.select([reader], [], [], 0)[0] and log.read_from(reader):
                pass
            answer.seek(0)
            report: dict[str, Any] = json.loads(answer.readline() or "{}") if ending is None else {}
        if server and not (report or ending):
            server.usable = False
            return None
        if not scratch.has_room(folder):
            ending = "disk"
        read = [*report.get("read", ()), *(server.imported() if server and job.audit else ())]
        report["read"] = [path for path in read if not path.startswith(str(self._folder)) and os.path.isfile(path)]
        refusals = Refusals.of(report, self.isolation, str(folder))
        report["refused"] = refusals.describe()
        text = without_run_folder(log.text(), str(folder), request["mirror"])
        is_warm = bool(server and job.warm and not job.warm.only_launches)
        return observed(report, ending, text, time.monotonic() - start, peak, job.limits, is_warm), refusals


def _second_half(job: Job) -> Job:
    assert job.halves
    return Job(job.halves.check.python, audit=job.audit, warm=job.halves.check)


def observed(
    report: Mapping[str, Any], ending: Ending | None, log: str, seconds: float, peak: int, limits: Limits, warm: bool
) -> Observation:
    """What a supervisor reported, unless a limit gave the `ending`."""
    peak = max(peak, report.get("peak_memory", 0))
    if ending is None and peak > limits.memory:
        ending = "memory"  # it went over the limit between two looks
    return Observation(
        ending=ending or report.get("ending", "broken"),
        code=0 if ending else report.get("code", 0),
        log=log,
        frames=() if ending else tuple(Frame(*frame) for frame in report.get("frames", ())),
        overflow=report.get("overflow", False),
        seconds=seconds,
        peak_memory=peak,
        read=tuple(report.get("read", ())),
        refused=tuple(report.get("refused", ())),
        warm=warm,
        crashes=tuple(
            Crash(**{**crash, "frames": tuple(Frame(*frame) for frame in crash["frames"])})
            for crash in (() if ending else report.get("crashes", ()))
        ),
    )


def without_run_folder(log: str, folder: str, mirror: str | None) -> str:
    """Paths in the view become the real ones."""
    for above in PurePosixPath(mirror or "/").parents[:-1]:
        log = log.replace(f"{above}/{TEMPORARY}", f"{folder}/tmp")
    return log.replace(f"{folder}/work/", "/").replace(folder, RUN_FOLDER)


def environment(job: Job, folder: str, inherited: Mapping[str, str]) -> dict[str, str]:
    """What a run in `folder` gets on top of the variables that it inherits."""
    # LeakSanitizer cannot run under ptrace, and would fail every model.
    asan = ":".join(filter(None, [inherited.get("ASAN_OPTIONS"), "detect_leaks=0"]))
    ours = {FILES_VARIABLE: f"{folder}/files", "TMPDIR": f"{folder}/tmp", "ASAN_OPTIONS": asan}
    view = {VIEW_VARIABLE: f"{folder}/work"} if job.in_place_of else {}
    return {**QUIET, **job.env, **dict(job.warm.env if job.warm else ()), **ours, **view}


def _watch(
    keeper: Keeper, reader: int, log: BoundedLog, limits: Limits, folder: Path, cancel: Cancel
) -> tuple[Ending | None, int]:
    """Collect output until the supervisor ends or a limit is hit. Returns that limit, and the peak memory."""
    start = looked = time.monotonic()
    peak, watched = 0, [keeper.lifeline, reader]
    while keeper.lifeline not in (ready := select.select(watched, [], [], POLL_SECONDS)[0]):
        if ready and not log.read_from(reader):
            watched.remove(reader)
        if cancel.is_set():
            raise Cancelled
        now = time.monotonic()
        if now - looked < POLL_SECONDS:
            continue
        looked = now
        peak = max(peak, resources.resident(keeper.converter_processes(), limits.memory))
        if peak > limits.memory:
            return "memory", peak
        if now - start > limits.seconds:
            return "timeout", peak
        if not scratch.has_room(folder):
            return "disk", peak
    return None, peak
