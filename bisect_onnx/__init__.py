"""Shrink an ONNX model that crashes a converter. These names are the public API; everything else is private."""

from typing import TYPE_CHECKING

from .errors import Error

if TYPE_CHECKING:
    from .api import CheckResult, PrecisionResult, Result, WorkaroundResult, check, precision, reduce, workaround

__all__ = [
    "CheckResult",
    "Error",
    "PrecisionResult",
    "Result",
    "WorkaroundResult",
    "check",
    "precision",
    "reduce",
    "workaround",
]


def __getattr__(name: str) -> object:
    # The command line and the worker process import this package too, and need not wait for all of it.
    if name in __all__:
        from . import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
