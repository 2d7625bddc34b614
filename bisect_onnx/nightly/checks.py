"""Check every model of a track once."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from ..engine.examiner import Crowded, Examiner, Manner, OutOfTime, default_jobs
from ..engine.progress import Listener
from ..engine.start import FIRST, Start, check_blame, first_run
from ..engine.store import Store
from ..errors import BadInput, UnusableOracle
from ..model.load import load
from ..oracles.oracle import Oracle
from ..oracles.signature import Failure, Reader
from ..runners import scratch
from ..runners.job import Cancelled
from ..runners.runner import Runner
from .roster import Entry
from .tracks import Track

MOST_FALSE_STARTS = 3  # models on which the oracle cannot even run, before it is given up for the night
Result = Literal["pass", "fail", "unreadable", "unjudged", "not reached"]


@dataclass(frozen=True)
class Check:
    entry: Entry
    result: Result
    detail: str = ""
    failure: Failure | None = None
    reader: Reader | None = None
    size: tuple[int, int] = (0, 0)  # nodes and bytes
    digest: str = ""
    seconds: float = 0.0
    peak_memory: int = 0

    @property
    def is_judged(self) -> bool:
        return self.result in ("pass", "fail")


class Checker:
    def __init__(self, track: Track, oracle: Oracle, runner: Runner, folder: Path, state: Path) -> None:
        """`folder` is scratch space. With the observations in `state`, a killed night is taken up again."""
        self._track, self._oracle, self._runner, self._folder = track, oracle, runner, folder
        self._stores: dict[object, Store] = {}
        for settings in map(track.settings_for, track.entries):
            if (key := f"{settings.rtol}-{settings.atol}") not in self._stores:
                (state / key).mkdir(parents=True, exist_ok=True)
                self._stores[key] = Store(state / key, oracle, runner, settings)
        self._jobs, self._stopping = 1, threading.Event()
        self._examiners: set[Examiner] = set()
        self.deadline: Callable[[], float] = lambda: float("inf")

    def check_all(self, entries: Sequence[Entry]) -> Iterator[Check]:
        """The first run is made alone, to learn how much memory one takes."""
        pending, false_starts = list(reversed(entries)), 0
        while pending:
            yield (check := self._check(pending.pop(), alone=True, manner=FIRST))
            if check.is_judged:
                self._jobs = self._track.settings.jobs or default_jobs(self._oracle, self._runner, check.peak_memory)
                break
            if (false_starts := false_starts + (check.result == "unjudged")) == MOST_FALSE_STARTS:
                yield from (Check(entry, "unjudged", "The oracle could not be used.") for entry in reversed(pending))
                return
        crowded = []
        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                futures = {entry.key: pool.submit(self._check, entry, self._jobs == 1) for entry in reversed(pending)}
                for entry in reversed(pending):
                    try:
                        yield futures[entry.key].result()
                    except Crowded:
                        crowded.append(entry)
            except BaseException:
                self._stopping.set()
                for examiner in list(self._examiners):
                    examiner.abort()
                raise
        yield from map(partial(self._check, alone=True), crowded)

    def blame(self, check: Check) -> str | None:
        """Why this failure is not the model's, if it is not."""
        try:
            with self._examining(check.entry) as (examiner, folder):
                start = self._start(check.entry, examiner, folder, FIRST)
                if start.failure:
                    check_blame(start, examiner, folder)
        except (UnusableOracle, BadInput) as error:
            return str(error)
        return None

    def _check(self, entry: Entry, alone: bool, manner: Manner = Manner(patient=True)) -> Check:  # noqa: B008
        if self._stopping.is_set() or time.monotonic() > self.deadline():
            return Check(entry, "not reached")
        with self._examining(entry) as (examiner, folder):
            examiner.beside_others, examiner.jobs, examiner.deadline = not alone, self._jobs, self.deadline()
            try:
                start = self._start(entry, examiner, folder, manner)
            except (OutOfTime, Cancelled):
                return Check(entry, "not reached", "Its run was cut short.")
            except BadInput as error:
                return Check(entry, "unreadable", str(error))
            except UnusableOracle as error:
                return Check(entry, "unjudged", str(error))
        original, seen = start.original, start.seen
        size = len(original.model.nodes), original.size
        check = Check(entry, "pass", "", None, None, size, original.digest, seen.seconds, seen.peak_memory)
        if start.failure:
            return replace(check, result="fail", detail=str(start.failure), failure=start.failure, reader=start.reader)
        return check

    def _start(self, entry: Entry, examiner: Examiner, folder: Path, manner: Manner) -> Start:
        if Path(entry.name).is_dir():
            raise BadInput(f"{entry.name} holds no .onnx file that can be read.", "Check the path.")
        model = load(Path(entry.name), folder, examiner.settings.seed)
        return first_run(model, examiner, Listener(), manner, to_reduce=False)

    @contextmanager
    def _examining(self, entry: Entry) -> Iterator[tuple[Examiner, Path]]:
        settings, folder = self._track.settings_for(entry), Path(tempfile.mkdtemp(dir=self._folder))
        store = self._stores[f"{settings.rtol}-{settings.atol}"]
        try:
            with Examiner(self._oracle, self._runner, settings, folder, store) as examiner:
                # A fork is not charged for the libraries that it leaves alone.
                examiner.shortcuts = settings.memory_limit is None and settings.repeat is None
                self._examiners.add(examiner)
                try:
                    yield examiner, folder
                finally:
                    self._examiners.discard(examiner)
        finally:
            scratch.remove(folder)
