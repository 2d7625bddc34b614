"""Edits that keep a model's meaning. None knows a converter: the oracle chooses among them.

They ask onnx and onnxruntime about types and constants, so they are applied in the worker process.
"""

import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType

from ..model.model import Model
from ..model.running.facts import Facts
from . import catalogue, spellings
from .kinds import Kind
from .rewriter import Rewriter
from .rule import Rule
from .site import need
from .whole import WholeChange, whole_changes


def _rules_in(*modules: ModuleType) -> list[Rule]:
    return [found for module in modules for found in vars(module).values() if isinstance(found, Rule)]


_MODULES = [f"{catalogue.__name__}.{found.name}" for found in pkgutil.iter_modules(catalogue.__path__)]
OPERATOR_RULES = list(dict.fromkeys(_rules_in(*map(importlib.import_module, _MODULES))))
BARRIERS = [spellings.barrier_after, spellings.barrier_before, spellings.firm_barrier_before, spellings.extra_output]
SPELLINGS = [found for found in _rules_in(spellings) if found not in (*BARRIERS, spellings.function_body)]
# In the order in which they are tried: those that change least come first.
RULES = {found.name: found for found in (*SPELLINGS, *OPERATOR_RULES, spellings.function_body, *BARRIERS)}


STAND_INS = [*(found for found in OPERATOR_RULES if not (found.caveat or found.alters)), spellings.function_body]


@dataclass(frozen=True)
class Trade:
    """What was written for one node, and what that costs."""

    steps: tuple[tuple[str, Kind], ...]  # each rule of the chain, with the kind that it was applied to
    numbers: tuple[int, ...]  # the node, and then those that went with it
    written: tuple[str, ...]  # operators
    operations: int | None  # more than before. None if a size is not known
    bytes: int  # of constants, more than before


@dataclass(frozen=True)
class Rewritten:
    model: Model  # a new node has the id of the one that it stands for
    replaced: list[int]
    trades: Mapping[int, Trade] = field(default_factory=dict)


def changes_for(model: Model) -> list[WholeChange]:
    return list(whole_changes(model, STAND_INS))


def apply_change(model: Model, facts: Facts, change: WholeChange) -> Rewritten:
    """Raises `Inapplicable` if the change fails or changes nothing."""
    rewriter = Rewriter(model, facts)
    change.body(rewriter)
    result = rewriter.finish()
    need(result.proto != model.proto or result.paired != model.paired)
    return Rewritten(result, list(rewriter.replaced))
