"""An oracle that is a Python function. `FunctionRunner` calls it."""

from collections.abc import Sequence
from pathlib import Path

from .protocol import Oracle, Recipe


class FunctionOracle(Oracle):
    def __init__(self, function: object) -> None:
        self.label = getattr(function, "__name__", "a function")

    def portable(self, model: object, read: Sequence[Path], scrub: object) -> Recipe:
        return Recipe(self.spec, own_files=["the Python function that was the oracle"])

    def describe(self) -> dict[str, str]:
        return {"Converter": "a Python function"}
