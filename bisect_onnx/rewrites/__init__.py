"""Edits that keep a model's meaning. None knows a converter: the oracle chooses among them.

They ask onnx and onnxruntime about types and constants, so they are applied in the worker process.
"""

import importlib
import pkgutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType

from ..model.model import Model
from ..model.running.facts import Facts
from ..model.tensors.weights import Inapplicable
from . import catalogue, spellings
from .rewriter import Rewriter
from .rule import Rule
from .site import Site, need
from .whole import WholeChange, whole_changes


def _rules_in(*modules: ModuleType) -> list[Rule]:
    return [found for module in modules for found in vars(module).values() if isinstance(found, Rule)]


_MODULES = [f"{catalogue.__name__}.{found.name}" for found in pkgutil.iter_modules(catalogue.__path__)]
OPERATOR_RULES = list(dict.fromkeys(_rules_in(*map(importlib.import_module, _MODULES))))
BARRIERS = [spellings.barrier_after, spellings.barrier_before, spellings.firm_barrier_before, spellings.extra_output]
SPELLINGS = [found for found in _rules_in(spellings) if found not in (*BARRIERS, spellings.function_body)]
# In the order in which they are tried: those that change least come first.
RULES = {found.name: found for found in (*SPELLINGS, *OPERATOR_RULES, spellings.function_body, *BARRIERS)}


@dataclass(frozen=True)
class Rewritten:
    model: Model  # a new node has the id of the one that it stands for
    replaced: list[int]


def changes_for(model: Model) -> list[WholeChange]:
    exact = [found for found in OPERATOR_RULES if not (found.caveat or found.alters)]
    return list(whole_changes(model, [*exact, spellings.function_body]))


def apply_rule(model: Model, facts: Facts, name: str, numbers: Collection[int]) -> Rewritten:
    """Apply the rule `name` wherever it fits among `numbers`, outside functions. Raises `Inapplicable` if nowhere."""
    rewriter = Rewriter(model, facts)
    for node in rewriter.visit(numbers):
        with suppress(Inapplicable):
            RULES[name].apply(Site(rewriter, node))
    need(rewriter.replaced)
    return Rewritten(rewriter.finish(), list(rewriter.replaced))


def apply_change(model: Model, facts: Facts, summary: str) -> Rewritten:
    """Make the whole-model change with this `summary`. Raises `Inapplicable` if that fails or changes nothing."""
    rewriter, fitting = Rewriter(model, facts), [change for change in changes_for(model) if change.summary == summary]
    need(fitting)
    fitting[0].body(rewriter)
    result = rewriter.finish()
    need(result.proto != model.proto or result.paired != model.paired)
    return Rewritten(result, list(rewriter.replaced))
