"""Find out whether a failure is one of the whole model: of its opset, say, whatever its nodes are."""

from collections.abc import Collection
from dataclasses import dataclass

from onnx import helper

from ..failures.reader import Reader
from ..failures.sameness import Rules, is_same, without_operators
from ..failures.signature import Failure
from ..model.model import Model
from ..model.samples.controls import control_candidates, control_models
from ..model.samples.properties import Properties
from ..testbed.policy import PATIENT
from ..testbed.trials import Trials
from ..testbed.verdicts import Judged, Passed
from .goal import SameFailure

NUMBERED = {"opset": "opset", "ir_version": "IR version"}


@dataclass(frozen=True)
class WholeModel:
    has: str  # such as "opset 20"
    passes_with: str | None  # such as "opset 19 or lower". None if no nearby value was seen to pass


def whole_model(
    trials: Trials[SameFailure], reader: Reader, repro: Model, failure: Failure, passed: Collection[Properties]
) -> WholeModel | None:
    """`passed` has the properties of candidates that passed. These settle it without a run."""
    ours, usual = Properties.of(repro.proto), Properties.of(next(control_models()))
    if ours == usual or ours in passed or failure.signature.kind not in ("signal", "error"):
        return None

    def outcomes(properties: Properties) -> list[bool | None]:
        """For each control: True if it fails alike, False if it passes. The list ends at the first not True."""
        found: list[bool | None] = []
        for control in control_candidates(repro, properties):
            trial = trials.cold.verdict(control, PATIENT)
            theirs = reader.failure(trial.observation) if isinstance(trial, Judged) else None
            is_alike = theirs and is_same(without_operators(failure.signature), theirs, Rules("message", loose=True))
            found.append(True if is_alike else False if isinstance(trial, Passed) else None)
            if not is_alike:
                break
        return found

    if not all(outcomes(ours)):
        return None
    names = ours.differences(usual)
    name = next((n for n in names if len(names) == 1 or all(outcomes(usual.taking(n, getattr(ours, n))))), None)
    if name is None:
        return WholeModel(" and ".join(_describe(n, getattr(ours, n)) for n in names), None)
    bad, good = getattr(ours, name), getattr(usual, name)
    while name in NUMBERED and abs(bad - good) > 1:
        middle = (bad + good) // 2
        bad, good = (bad, middle) if outcomes(usual.taking(name, middle)) == [False] else (middle, good)
    side = (" or lower" if good < bad else " or higher") if name in NUMBERED else ""
    passes = outcomes(usual.taking(name, good)) == [False]
    return WholeModel(_describe(name, getattr(ours, name)), _describe(name, good) + side if passes else None)


def _describe(name: str, value: int) -> str:
    if name == "float_type":
        return f"{helper.tensor_dtype_to_np_dtype(value)} tensors"
    return f"{NUMBERED[name]} {value}" if name in NUMBERED else "dynamic shapes" if value else "static shapes"
