"""The user's own measure of error."""

import hashlib
import inspect
import math
import runpy
import statistics
import sys
import threading
import traceback
import uuid
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from copy import deepcopy
from pathlib import Path

import numpy as np

from ..errors import BadInput
from ..model.tensors.fills import is_float
from .measure import RUINED, Loss

FORM = "Give --metric FILE:FUNCTION, for a function(expected, actual) of two lists of outputs that returns their error."
DISTURBANCE = 0.5  # of an output's deviation, to see which way the metric points


class Metric:
    """The mean over the samples of a function's value. It runs in this process, one call at a time."""

    def __init__(self, given: str | Callable[..., object]) -> None:
        self._lock, self._source = threading.Lock(), uuid.uuid4().bytes  # a function may differ in the next run
        self.name = given if isinstance(given, str) else getattr(given, "__name__", "the metric")
        self._function = self._loaded(given) if isinstance(given, str) else given
        parameters = inspect.signature(self._function).parameters.values()
        self._takes_number = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters) > 2

    def _loaded(self, given: str) -> Callable[..., object]:
        file, _, name = given.rpartition(":")
        if not (file and name.isidentifier()):
            raise BadInput(f"--metric {given} names no function.", FORM)
        if not (path := Path(file).expanduser()).is_file():
            raise BadInput(f"--metric: {file} is not a file.", FORM)
        sys.path.append(str(path.absolute().parent))  # it may import its neighbours, as it could when run
        try:
            with redirect_stdout(sys.stderr):
                self._source, function = path.read_bytes() + name.encode(), runpy.run_path(str(path)).get(name)
        except (Exception, SystemExit) as error:
            raise BadInput(
                f"--metric: {file} cannot be loaded: {_told(error)}", "Check that it runs by hand."
            ) from None
        if not callable(function):
            raise BadInput(f"--metric: {file} has no function {name}.", FORM)
        return function  # type: ignore[no-any-return]

    def loss(
        self, numbers: Sequence[int], expected: Sequence[Sequence[object]], results: Sequence[Sequence[object]]
    ) -> Loss:
        """`numbers` are those of the samples among all that the user gave."""
        error = statistics.fmean(map(self._value, numbers, expected, results))
        return Loss(min(error, RUINED) if not math.isnan(error) else RUINED)

    def _value(self, number: int, expected: Sequence[object], actual: Sequence[object]) -> float:
        arguments = [
            deepcopy(list(expected)),
            list(map(_shaped_like, expected, actual)),
            *([number] if self._takes_number else []),
        ]
        try:
            with self._lock, redirect_stdout(sys.stderr):  # standard output may be JSON
                value = self._function(*arguments)
        except Exception as error:
            raise BadInput(f"The metric {self.name} failed: {_told(error)}", FORM) from None
        try:
            return float(np.asarray(value).item())
        except (TypeError, ValueError):
            raise BadInput(f"The metric {self.name} returned {value!r:.80}, which is not one number.", FORM) from None

    def checked(self, numbers: Sequence[int], expected: Sequence[Sequence[object]]) -> str:
        """Raise unless it grows with the error. Returns a digest that changes with its file, and with what it gives."""
        random = np.random.default_rng(0)
        disturbed = [[_disturbed(value, random) for value in outputs] for outputs in expected]
        exact, off = (self.loss(numbers, expected, results).error for results in (deepcopy(expected), disturbed))
        if off < exact < RUINED and not self._takes_number:  # against labels, noise may help by chance
            raise BadInput(
                f"The metric {self.name} gives {exact:.3g} for the float model, and {off:.3g} for worse results.",
                "It must return an error, where lower is better. For a similarity s, return 1 - s.",
            )
        return hashlib.sha256(self._source + repr((exact, off)).encode()).hexdigest()


def _shaped_like(expected: object, actual: object) -> object:
    """Some runtimes add or drop dimensions of 1."""
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        return actual.reshape(expected.shape) if expected.squeeze().shape == actual.squeeze().shape else actual
    return actual


def _disturbed(value: object, random: np.random.Generator) -> object:
    if not (isinstance(value, np.ndarray) and is_float(value.dtype) and value.size):
        return value
    return (value + random.normal(0, DISTURBANCE * np.nan_to_num(value.std()), value.shape)).astype(value.dtype)


def _told(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    return f"{type(error).__name__}: {error}" + (
        f" ({frames[-1].filename}:{frames[-1].lineno})" if len(frames) > 1 else ""
    )
