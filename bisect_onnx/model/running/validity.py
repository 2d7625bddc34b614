"""The four checks of a model. Each runs in the worker process, since each can crash or hang."""

from collections.abc import Mapping
from pathlib import Path

import onnx

from ...runners import worker
from ..samples.controls import control_models
from ..tensors.values import Value
from .runtime import is_out_of_memory, open_session, run_session

CHECKS = ("checker", "full_check", "onnxruntime_load", "onnxruntime_run")


def objection(check: str, path: Path, samples: Mapping[str, Value], bound: worker.Bound) -> str | None:
    """Why the model at `path` does not pass this check, or None if it does. Raises `Exhausted` if that is unknown."""
    try:
        return worker.call(bound, _check, check, str(path), samples if check == "onnxruntime_run" else {})
    except worker.Exhausted:
        raise
    except worker.Died as death:
        return str(death)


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
        if is_out_of_memory(error):
            raise MemoryError from None
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None
