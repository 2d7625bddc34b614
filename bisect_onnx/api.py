"""The Python API, and the same operations in the form that the command line needs."""

import errno
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack

import onnx

from .engine.examiner import Examiner
from .engine.folder import MINIMAL, claim
from .engine.outcome import Outcome
from .engine.progress import Listener
from .engine.reduction import Reduction
from .engine.settings import Settings
from .engine.start import check_sandbox, first_run, shared_pack
from .engine.strategy import load_strategy
from .errors import Stopped
from .model.files import render
from .model.load import load
from .oracles.resolve import OracleRequest, resolve
from .oracles.signature import Failure, Match
from .report.bundle import write_reports
from .report.dossier import Dossier, gather
from .runners.scratch import scratch_folder

PathLike: TypeAlias = str | os.PathLike[str]
ModelLike: TypeAlias = PathLike | onnx.ModelProto
OracleLike: TypeAlias = str | Callable[[Path], object]


class CheckOptions(TypedDict, total=False):
    oracle_options: Mapping[str, object]
    oracle_python: PathLike
    with_requirements: Sequence[str]
    input_shapes: Mapping[str, Sequence[int]]
    inputs: PathLike
    expect: str
    compare: bool
    rtol: float
    atol: float
    timeout: float
    memory_limit: int
    sandbox: str
    seed: int


class ReduceOptions(CheckOptions, total=False):
    match: Match
    strategy: PathLike
    max_time: float
    keep_names: bool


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


def reduce(
    model: ModelLike, oracle: OracleLike, *, output: PathLike | None = None, **options: Unpack[ReduceOptions]
) -> Result:
    """Shrink `model` to the smallest that fails `oracle` in the same way.

    `oracle` is a preset, a command with `{model}`, or a function that takes a model's path and returns whether it
    fails. With `output`, that folder gets all that the command line writes. Raises `Error`.
    """
    request, settings = _parse(oracle, options)
    with scratch_folder() as folder:
        target = Path(output) if output is not None else folder / "output"
        run = Run(Listener(), reports=output is not None)
        details = run.reduce(_as_file(model, folder), request, settings, target)
        reduced = onnx.load(target / MINIMAL)
    return Result(reduced, details["status"], details["signature"], details["oracle_calls"], details)


def check(model: ModelLike, oracle: OracleLike, **options: Unpack[CheckOptions]) -> CheckResult:
    """Run the oracle once. Raises `Error`."""
    request, settings = _parse(oracle, options)
    with scratch_folder() as folder:
        failure = check_once(_as_file(model, folder), request, settings, Listener())
    return CheckResult(failure is not None, failure.signature.to_json() if failure else None)


def _parse(oracle: OracleLike, given: Mapping[str, Any]) -> tuple[OracleRequest, Settings]:
    options = {name: value for name, value in given.items() if value is not None}
    python = options.pop("oracle_python", None)
    settings = {key: str(value) for key, value in options.pop("oracle_options", {}).items()}
    request = OracleRequest(oracle, settings, python and Path(python), options.pop("with_requirements", ()))
    for name, convert in (("inputs", Path), ("strategy", os.fspath)):
        if name in options:
            options[name] = convert(options[name])
    return request, Settings(**options)


def _as_file(model: ModelLike, folder: Path) -> Path:
    if not isinstance(model, onnx.ModelProto):
        return Path(model)
    (folder / "given.onnx").write_bytes(model.SerializeToString())
    return folder / "given.onnx"


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise Stopped(
            f"The disk is full, or nearly{f', at {error.filename}' if error.filename else ''}.",
            "Free some space, or set TMPDIR and -o to a larger disk. Then run the same command again.",
        ) from None


def check_once(path: Path, request: OracleRequest, settings: Settings, listener: Listener) -> Failure | None:
    with disk_errors(), scratch_folder() as folder:
        model = load(path, folder, settings.seed)
        examiner = Examiner(resolve(request, listener.say), settings, folder, folder)
        start = first_run(model, examiner, listener)
        if start.failure:
            check_sandbox(start.seen, None, examiner)
        return start.failure


class Run:
    """One reduction. After an interruption or an error, it still has what was found until then."""

    def __init__(self, listener: Listener, reports: bool = True) -> None:
        self._listener, self._reports = listener, reports
        self.outcome: Outcome | None = None
        self.dossier: Dossier | None = None
        self.details: dict[str, Any] | None = None

    def reduce(self, path: Path, request: OracleRequest, settings: Settings, output: Path) -> dict[str, Any]:
        strategy = load_strategy(settings.strategy)
        if settings.keep_names:
            strategy = strategy.without("rename")
        with disk_errors(), scratch_folder() as scratch:
            model = load(path, scratch, settings.seed)
            with claim(output, path, render(model, shared_pack(model)).digest) as folder:
                oracle = resolve(request, self._listener.say)
                began = time.monotonic()
                examiner = Examiner(oracle, settings, scratch, folder.state)
                reduction = Reduction(model, examiner, strategy, folder, self._listener, began)
                self.outcome = outcome = reduction.outcome
                try:
                    reduction.run()
                except BaseException as error:
                    outcome.stopped = "it was interrupted" if isinstance(error, KeyboardInterrupt) else "of an error"
                    with suppress(OSError):
                        self.details = reduction.write_result(whole=False)
                    raise
                self.details = reduction.write_result(whole=True)
                if self._reports:
                    dossier = gather(outcome, path, examiner.store.files)
                    write_reports(dossier, output, examiner.expected(outcome.best) if outcome.seen.difference else {})
                    self.dossier = dossier
                return self.details
