"""The four checks of a model. Each runs in the worker process, since each can crash or hang."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx

from ..runners import worker
from .controls import control_models
from .runtime import open_session, run_session
from .values import Value

CHECKS = ("checker", "full_check", "onnxruntime_load", "onnxruntime_run")
SECONDS = 600.0


def objection(check: str, path: Path, samples: Mapping[str, Value], seconds: float = SECONDS) -> str | None:
    """Why the model at `path` does not pass this check, or None if it does."""
    try:
        return worker.call(seconds, _check, check, str(path), samples if check == "onnxruntime_run" else {})
    except worker.Died as death:
        return str(death)


def passed(checks: Iterable[str], path: Path, samples: Mapping[str, Value], seconds: float = SECONDS) -> set[str]:
    """Those of `checks` that the model passes."""
    wanted, found = set(checks), set()
    for weak, strong in (CHECKS[:2], CHECKS[2:]):
        # The second of each pair includes the first.
        if strong in wanted and objection(strong, path, samples, seconds) is None:
            found |= {weak, strong}
        elif weak in wanted and objection(weak, path, samples, seconds) is None:
            found.add(weak)
    return found & wanted


def warm_up() -> None:
    """Start the worker at once, and let it pay for the first use of each library while we read the model."""
    worker.fork_now(_use_libraries)


def _use_libraries() -> None:
    model = next(control_models())
    open_session(model.SerializeToString())
    onnx.checker.check_model(model, full_check=True)


def _check(check: str, path: str, samples: Mapping[str, Value]) -> str | None:
    try:
        if check in CHECKS[:2]:
            onnx.checker.check_model(path, full_check=check == "full_check")
        elif check == "onnxruntime_load":
            open_session(path)
        else:
            run_session(open_session(path), samples)
    except Exception as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None
