"""Run a job by calling a Python function on its model."""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from pathlib import Path

from .. import scratch
from ..background import in_background
from ..isolation import Isolation
from ..job import Cancel, Job, Observation
from .files import furnished
from .runner import LocalRunner


class FunctionRunner(LocalRunner):
    in_process = True

    def __init__(self, folder: Path, function: Callable[[Path], object], is_timed: bool = False) -> None:
        """If it `is_timed`, each call gets a thread, which is left behind when its time is up."""
        super().__init__(folder, Isolation(frozenset()))
        self._function, self._is_timed = function, is_timed

    def run(self, job: Job, cancel: Cancel) -> Observation:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        try:
            with furnished(folder, job):
                return self._observe(partial(self._function, folder / "files" / job.model), job.limits.seconds)
        finally:
            scratch.remove(folder)

    def _observe(self, call: Callable[[], object], seconds: float) -> Observation:
        start = time.monotonic()
        if self._is_timed:
            future = in_background(call)
            if not wait([future], seconds).done:
                return Observation("timeout", seconds=time.monotonic() - start)
            call = future.result
        fails = call()
        return Observation("exit", int(bool(fails)), seconds=time.monotonic() - start)
