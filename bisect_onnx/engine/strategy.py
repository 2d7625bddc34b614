"""Read a strategy file: which passes, in which order, with which search."""

import tomllib
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from ..errors import BadInput
from ..passes import NODE_PASSES, PASSES
from ..texts import decoded

FORMAT = 1
BUILT_IN = ("default", "quick", "thorough", "ddmin")
NODE_SET_SEARCHES = ("guided", "ddmin")
SEARCHES = ("each", "halves", "together", "pairs", *NODE_SET_SEARCHES)
MOST_RESTARTS = 100


@dataclass(frozen=True)
class Step:
    passes: tuple[str, ...]
    search: str

    def __str__(self) -> str:
        return f"{'+'.join(self.passes)} ({self.search})"


@dataclass(frozen=True)
class Strategy:
    stages: tuple[tuple[Step, ...], ...]
    explain: bool = True
    restarts: int = 0

    def has(self, name: str) -> bool:
        return any(name in step.passes for stage in self.stages for step in stage)

    def for_nodes(self) -> "Strategy":
        """The stages up to the last that has no pass but those which lower the node count."""
        lowers = [all(set(step.passes) <= NODE_PASSES and step.search != "pairs" for step in s) for s in self.stages]
        return Strategy(self.stages[: max((i + 1 for i, found in enumerate(lowers) if found), default=1)])

    def without(self, name: str) -> "Strategy":
        def kept(stage: tuple[Step, ...]) -> tuple[Step, ...]:
            steps = (Step(tuple(other for other in step.passes if other != name), step.search) for step in stage)
            return tuple(step for step in steps if step.passes)

        return Strategy(tuple(map(kept, self.stages)), self.explain, self.restarts)


class _Malformed(Exception):
    pass


def load_strategy(name: str) -> Strategy:
    try:
        built_in = resources.files("bisect_onnx.strategies") / f"{name}.toml"
        data = built_in.read_bytes() if name in BUILT_IN else Path(name).read_bytes()
    except OSError as error:
        raise BadInput(
            f"The strategy {name} is not built in, and cannot be read as a file: {error.strerror}.",
            f"Use one of {', '.join(BUILT_IN)}, or the path of a TOML file.",
        ) from None
    try:
        return _parse(tomllib.loads(decoded(data)))
    except (tomllib.TOMLDecodeError, _Malformed) as error:
        raise BadInput(f"The strategy {name} is malformed: {error}.", "docs/strategies.md has the format.") from None


def _parse(data: dict[str, Any]) -> Strategy:
    if (found := data.get("format")) != FORMAT:
        newer = isinstance(found, int) and found > FORMAT
        raise _Malformed(f"format {found} needs a newer onnx-bisect" if newer else f"it must say format = {FORMAT}")
    _check_table(data, {"format": int, "extends": str, "explain": bool, "restarts": int, "stages": list})
    base = load_strategy(_one_of(data["extends"], BUILT_IN, "strategy")) if "extends" in data else Strategy(())
    stages = []
    for stage in data.get("stages", []):
        _check_table(stage, {"steps": list})
        stages.append(tuple(map(_step, stage.get("steps", []))))
    if not any((*base.stages, *stages)):
        raise _Malformed("it has no steps")
    if not 0 <= (restarts := data.get("restarts", base.restarts)) <= MOST_RESTARTS:
        raise _Malformed(f"restarts must be from 0 to {MOST_RESTARTS}")
    return Strategy((*base.stages, *stages), data.get("explain", base.explain), restarts)


def _step(data: Any) -> Step:
    _check_table(data, {"pass": object, "search": str})
    names = data.get("pass") if isinstance(data.get("pass"), list) else [data.get("pass")]
    passes = tuple(_one_of(name, tuple(PASSES), "pass") for name in names or [None])
    search = _one_of(data.get("search", "halves"), SEARCHES, "search")
    if search in NODE_SET_SEARCHES and passes != ("cut",):
        raise _Malformed(f"the search {search} works with the pass cut alone")
    return Step(passes, search)


def _check_table(data: object, types: dict[str, type]) -> None:
    if not isinstance(data, dict):
        raise _Malformed(f"{data!r} should be a table with {', '.join(types)}")
    for key, value in data.items():
        if not isinstance(value, types[_one_of(key, tuple(types), "key")]):
            raise _Malformed(f"{key} = {value!r} should be of type {types[key].__name__}")


def _one_of(value: object, choices: tuple[str, ...], what: str) -> str:
    if value not in choices:
        raise _Malformed(f"there is no {what} {value!r} (use one of: {', '.join(choices)})")
    return str(value)
