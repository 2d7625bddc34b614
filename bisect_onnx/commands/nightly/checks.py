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

from ...errors import BadInput, UnusableOracle
from ...failures.signature import Failure
from ...model.files.load import load
from ...model.model import Model
from ...runners.job import Cancelled, OutOfTime
from ...testbed.blame import check_blame
from ...testbed.first_run import first_run
from ...testbed.policy import FIRST, PATIENT, Policy, RunMode
from ...testbed.progress import Listener
from ...testbed.store import Store
from ...testbed.testbed import Crowded, Testbed, default_jobs
from ..setup import Setup
from .model_list import Entry
from .tracks import Track

MOST_FALSE_STARTS = 3  # models on which the oracle cannot even run, before it is given up for the night
Result = Literal["pass", "fail", "unreadable", "unjudged", "not reached"]


@dataclass(frozen=True)
class Check:
    entry: Entry
    result: Result
    detail: str = ""
    failure: Failure | None = None
    size: tuple[int, int] = (0, 0)  # nodes and bytes
    digest: str = ""
    seconds: float = 0.0
    peak_memory: int = 0

    @property
    def is_judged(self) -> bool:
        return self.result in ("pass", "fail")


class Checker:
    def __init__(self, track: Track, setup: Setup, folder: Path, state: Path) -> None:
        """`folder` is scratch space. With the observations in `state`, a killed night is taken up again."""
        self._track, self._setup, self._folder = track, setup, folder
        self._stores: dict[object, Store] = {}
        for settings in map(track.settings_for, track.entries):
            if (key := f"{settings.rtol}-{settings.atol}") not in self._stores:
                (state / key).mkdir(parents=True, exist_ok=True)
                self._stores[key] = setup.store(state / key, settings)
        self._jobs, self._stopping = 1, threading.Event()
        self._testbeds: set[Testbed] = set()

    def check_all(self, entries: Sequence[Entry], deadline: Callable[[], float]) -> Iterator[Check]:
        """The first run is made alone, to learn how much memory one takes."""
        pending, false_starts, setup = list(reversed(entries)), 0, self._setup
        while pending:
            yield (check := self._check(pending.pop(), deadline, alone=True, mode=FIRST))
            if check.is_judged:
                self._jobs = self._track.settings.jobs or default_jobs(setup.oracle, setup.runner, check.peak_memory)
                break
            if (false_starts := false_starts + (check.result == "unjudged")) == MOST_FALSE_STARTS:
                yield from (Check(entry, "unjudged", "The oracle could not be used.") for entry in reversed(pending))
                return
        crowded = []
        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                futures = {e.key: pool.submit(self._check, e, deadline, self._jobs == 1) for e in reversed(pending)}
                for entry in reversed(pending):
                    try:
                        yield futures[entry.key].result()
                    except Crowded:
                        crowded.append(entry)
            except BaseException:
                self._stopping.set()
                for testbed in list(self._testbeds):
                    testbed.abort()
                raise
        yield from map(partial(self._check, deadline=deadline, alone=True), crowded)

    def blame(self, check: Check) -> str | None:
        """Why this failure is not the model's, if it is not."""
        try:
            with self._opened(check.entry) as (testbed, model, policy):
                if (first := first_run(testbed, model, policy, Listener(), to_reduce=False)).failure:
                    check_blame(testbed, first, policy)
        except (UnusableOracle, BadInput) as error:
            return str(error)
        return None

    def _check(self, entry: Entry, deadline: Callable[[], float], alone: bool, mode: RunMode = PATIENT) -> Check:
        if self._stopping.is_set() or time.monotonic() > deadline():
            return Check(entry, "not reached")
        try:
            with self._opened(entry) as (testbed, model, policy):
                policy = replace(policy, beside_others=not alone, jobs=self._jobs, deadline=deadline())
                first = first_run(testbed, model, policy, Listener(), mode, to_reduce=False)
        except (OutOfTime, Cancelled):
            return Check(entry, "not reached", "Its run was cut short.")
        except BadInput as error:
            return Check(entry, "unreadable", str(error))
        except UnusableOracle as error:
            return Check(entry, "unjudged", str(error))
        original, run = first.candidate, first.observation
        digest = replace(original, stands_apart=False).digest
        check = Check(entry, "pass", "", None, original.extent, digest, run.seconds, run.peak_memory)
        if first.failure:
            return replace(check, result="fail", detail=str(first.failure), failure=first.failure)
        return check

    @contextmanager
    def _opened(self, entry: Entry) -> Iterator[tuple[Testbed, Model, Policy]]:
        if Path(entry.name).is_dir():
            raise BadInput(f"{entry.name} holds no .onnx file that can be read.", "Check the path.")
        settings = self._track.settings_for(entry)
        policy = Policy.of(settings, shortcuts=False)  # a model's one run is the last word on it, so it is cold
        with (
            tempfile.TemporaryDirectory(dir=self._folder) as folder,
            self._setup.open_testbed(settings, Path(folder), self._stores[f"{settings.rtol}-{settings.atol}"]) as bed,
        ):
            self._testbeds.add(bed)
            try:
                yield bed, load(Path(entry.name), Path(folder), settings.seed), policy
            finally:
                self._testbeds.discard(bed)
