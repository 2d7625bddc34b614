"""Run a job by calling a Python function on its model."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from ..isolation import Isolation
from ..job import Cancel, Job, Observation
from .files import furnished
from .runner import LocalRunner


class FunctionRunner(LocalRunner):
    in_process = True

    def __init__(self, folder: Path, function: Callable[[Path], object]) -> None:
        super().__init__(folder, Isolation(frozenset()))
        self._function = function

    def run(self, job: Job, cancel: Cancel) -> Observation:
        with tempfile.TemporaryDirectory(dir=self._folder) as folder, furnished(Path(folder), job):
            start = time.monotonic()
            fails = self._function(Path(folder, "files", job.model))
            return Observation("exit", int(bool(fails)), seconds=time.monotonic() - start)
