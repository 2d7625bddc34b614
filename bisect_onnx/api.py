"""The Python API."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack

import onnx

from .commands import check as checking
from .commands.precision import Precision
from .commands.reduce import Reduction
from .commands.workaround import Workaround
from .failures.signature import Match
from .model.samples.given import InMemory
from .output.folder.repro_folder import MINIMAL
from .presets.resolve import OracleRequest
from .runners.job import MODEL_FILE
from .runners.scratch import scratch_folder
from .testbed.progress import Listener
from .testbed.settings import Settings

PathLike: TypeAlias = str | os.PathLike[str]
ModelLike: TypeAlias = PathLike | onnx.ModelProto
Sample: TypeAlias = Mapping[str, Any]  # an array for each input
OracleLike: TypeAlias = str | Callable[[Path], object]


class _RunOptions(TypedDict, total=False):
    oracle_options: Mapping[str, object]
    oracle_python: PathLike
    with_requirements: Sequence[str]
    input_shapes: Mapping[str, Sequence[int]]
    inputs: PathLike | Sample | Sequence[Sample]
    timeout: float
    memory_limit: int
    sandbox: str
    repeat: int
    remote: str


class _SearchOptions(_RunOptions, total=False):
    max_time: float
    jobs: int
    preload: Sequence[str]
    cluster: str


class CheckOptions(_RunOptions, total=False):
    expect: str
    compare: bool
    rtol: float
    atol: float
    seed: int


class ReduceOptions(CheckOptions, _SearchOptions, total=False):
    match: Match
    strategy: PathLike
    keep_names: bool
    include_script: bool


class PrecisionOptions(_SearchOptions, total=False):
    max_error: float
    metric: str | Callable[..., object]


@dataclass(frozen=True)
class Result:
    """What `reduce` found. `details` is the content of `result.json`."""

    model: onnx.ModelProto
    status: str
    signature: Mapping[str, Any]
    oracle_calls: int
    details: Mapping[str, Any]


@dataclass(frozen=True)
class CheckResult:
    """What `check` saw. `signature` is None if the model passes."""

    fails: bool
    signature: Mapping[str, Any] | None


@dataclass(frozen=True)
class WorkaroundResult:
    """What `workaround` made. The model converts only if `status` is "cured". `details` is `workaround.json`."""

    model: onnx.ModelProto
    status: str
    changes: Sequence[Mapping[str, Any]]
    caveats: Sequence[str]
    details: Mapping[str, Any]


@dataclass(frozen=True)
class PrecisionResult:
    """What `precision` found. No node of `keep` can go only if `status` is "found". `details` is `precision.json`."""

    status: str
    keep: Sequence[Mapping[str, Any]]
    error_before: float
    error_after: float
    oracle_calls: int
    details: Mapping[str, Any]


def reduce(
    model: ModelLike, oracle: OracleLike, *, output: PathLike | None = None, **options: Unpack[ReduceOptions]
) -> Result:
    """Shrink `model` to the smallest that fails `oracle` in the same way.

    `oracle` is a preset, a command, or a function that takes a model's path and returns whether it
    fails. With `output`, that folder gets all that the command line writes. Raises `Error`.
    """
    request, settings = _parse(oracle, options)
    with scratch_folder() as folder:
        target = Path(output) if output is not None else folder / "output"
        reduction = Reduction(settings, Listener(), reports=output is not None)
        details = reduction.run(_as_file(model, folder), request, target).details
        reduced = onnx.load(target / MINIMAL)
    return Result(reduced, details["status"], details["signature"], details["oracle_calls"], details)


def check(model: ModelLike, oracle: OracleLike, **options: Unpack[CheckOptions]) -> CheckResult:
    """Run the oracle on `model`, and say how it ends. Raises `Error`."""
    request, settings = _parse(oracle, options)
    with scratch_folder() as folder:
        failure = checking.check(_as_file(model, folder), request, settings, Listener())
    return CheckResult(failure is not None, failure.signature.to_json() if failure else None)


def workaround(
    model: ModelLike, oracle: OracleLike, *, output: PathLike | None = None, **options: Unpack[ReduceOptions]
) -> WorkaroundResult:
    """Change `model` into one with the same results that `oracle` accepts.

    With `output`, that folder gets all that the command line writes. Raises `Error`.
    """
    request, settings = _parse(oracle, options)
    with scratch_folder() as folder:
        target = Path(output) if output is not None else folder / "output"
        search = Workaround(settings, Listener(), repros=output is not None)
        details = search.run(_as_file(model, folder), request, target).details
        changed = onnx.load(target / MODEL_FILE)
    return WorkaroundResult(changed, details["status"], details["changes"], details["caveats"], details)


def precision(
    model: ModelLike, oracle: str, *, output: PathLike | None = None, **options: Unpack[PrecisionOptions]
) -> PrecisionResult:
    """Find the fewest nodes of `model` to keep in float, so that it is accurate on `inputs` after `oracle`.

    With `output`, that folder gets all that the command line writes. Raises `Error`.
    """
    max_error, metric = options.pop("max_error", None), options.pop("metric", None)
    request, settings = _parse(oracle, options)
    with scratch_folder() as folder:
        target = Path(output) if output is not None else folder / "output"
        details = (
            Precision(settings, Listener(), max_error, metric).run(_as_file(model, folder), request, target).details
        )
    errors = details["error_before"], details["error_after"]
    return PrecisionResult(details["status"], details["keep"], *errors, details["oracle_calls"], details)


def _parse(oracle: OracleLike, given: Mapping[str, Any]) -> tuple[OracleRequest, Settings]:
    options = {name: value for name, value in given.items() if value is not None}
    python = options.pop("oracle_python", None)
    settings = {key: str(value) for key, value in options.pop("oracle_options", {}).items()}
    request = OracleRequest(
        oracle, settings, python and Path(python), options.pop("with_requirements", ()), options.pop("preload", ())
    )
    for name, convert in (("inputs", _as_inputs), ("strategy", os.fspath)):
        if name in options:
            options[name] = convert(options[name])
    return request, Settings(**options)


def _as_inputs(given: object) -> Path | InMemory:
    return Path(given) if isinstance(given, str | os.PathLike) else InMemory.of(given)


def _as_file(model: ModelLike, folder: Path) -> Path:
    if not isinstance(model, onnx.ModelProto):
        return Path(model)
    (folder / "given.onnx").write_bytes(model.SerializeToString())
    return folder / "given.onnx"
