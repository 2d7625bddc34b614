"""Read a strategy file: which passes, in which order, with which search."""

import tomllib
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from ..errors import BadInput
from ..passes import NODE_PASSES, PASSES
from ..schemas import Table, describe, one_of
from ..testbed.settings import Settings
from ..texts import read_text

FORMAT = 1
BUILT_IN = ("default", "quick", "thorough", "ddmin")
NODE_SET_SEARCHES = ("guided", "ddmin")
SEARCHES = ("each", "halves", "together", "pairs", *NODE_SET_SEARCHES)
MOST_RESTARTS = 100


@dataclass(frozen=True)
class Step:
    passes: tuple[str, ...]
    search: str
    above: int = field(default=0, compare=False)  # it is left out for a model with no more nodes than this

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
        """The first stage, and those that have no pass but the ones which lower the node count."""
        lowers = (s for s in self.stages[1:] if all(set(p.passes) <= NODE_PASSES and p.search != "pairs" for p in s))
        return Strategy((self.stages[0], *lowers))

    def without(self, name: str) -> "Strategy":
        def kept(stage: tuple[Step, ...]) -> tuple[Step, ...]:
            steps = (replace(step, passes=tuple(other for other in step.passes if other != name)) for step in stage)
            return tuple(step for step in steps if step.passes)

        return Strategy(tuple(map(kept, self.stages)), self.explain, self.restarts)


class _StepTable(Table):
    passes: list[Annotated[str, one_of(PASSES, "pass")]] = Field(alias="pass", min_length=1)
    search: Annotated[str, one_of(SEARCHES, "search")] = "halves"

    @field_validator("passes", mode="before")
    @classmethod
    def _as_list(cls, value: object) -> object:
        return value if isinstance(value, list) else [value]

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if self.search in NODE_SET_SEARCHES and self.passes != ["cut"]:
            raise ValueError(f"the search {self.search} works with the pass cut alone")
        return self


class _StageTable(Table):
    above: int = Field(0, ge=0)
    steps: list[_StepTable] = Field(default_factory=list)


class _StrategyFile(Table):
    format: int
    extends: Annotated[str, one_of(BUILT_IN, "strategy")] | None = None
    explain: bool = True
    restarts: int = Field(0, ge=0, le=MOST_RESTARTS)
    stages: list[_StageTable] = Field(default_factory=list)


def load_strategy(name: str) -> Strategy:
    if name in BUILT_IN:
        text = (resources.files("bisect_onnx.strategies") / f"{name}.toml").read_text(encoding="utf-8")
    else:
        text = read_text(Path(name), "The strategy", f"Use one of {', '.join(BUILT_IN)}, or the path of a TOML file.")
    try:
        return _parse(tomllib.loads(text))
    except ValueError as error:
        problem = f"The strategy {name} is malformed: {describe(error)}."
        raise BadInput(problem, "docs/strategies.md has the format.") from None


def strategy_for(settings: Settings) -> Strategy:
    strategy = load_strategy(settings.strategy)
    return strategy.without("rename") if settings.keep_names else strategy


def _parse(data: dict[str, Any]) -> Strategy:
    if (found := data.get("format")) != FORMAT:
        newer = isinstance(found, int) and found > FORMAT
        raise ValueError(f"format {found} needs a newer onnx-bisect" if newer else f"it must say format = {FORMAT}")
    file = _StrategyFile.model_validate(data)
    base = load_strategy(file.extends) if file.extends else Strategy(())
    own = (tuple(Step(tuple(s.passes), s.search, stage.above) for s in stage.steps) for stage in file.stages)
    stages = (*base.stages, *own)
    if not any(stages):
        raise ValueError("it has no steps")
    return Strategy(stages, data.get("explain", base.explain), data.get("restarts", base.restarts))
