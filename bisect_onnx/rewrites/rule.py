"""What a rewrite is. Its docstring's first line is what the user reads about it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from onnx import NodeProto

from ..model.files.weights import Inapplicable

if TYPE_CHECKING:
    from .site import Site

Body: TypeAlias = Callable[["Site"], str | Sequence[str]]  # returns the tensors that stand for the node's results


@dataclass(frozen=True)
class Rule:
    """Other nodes in the place of one."""

    body: Body
    operators: tuple[str, ...]  # "domain.Name" outside the standard domain. None at all means any operator
    caveat: str = ""  # what it takes for granted, or changes about the interface
    alters: bool = False  # it gives other results, so it is only ever offered
    through: tuple[str, ...] = ()  # operators before the node that go with it

    @property
    def name(self) -> str:
        return self.body.__name__.replace("_", "-")

    @property
    def summary(self) -> str:
        return (self.body.__doc__ or self.name).partition("\n")[0]

    def fits(self, node: NodeProto) -> bool:
        return not self.operators or operator_of(node) in self.operators


def rule(
    *operators: str, caveat: str = "", alters: bool = False, through: tuple[str, ...] = ()
) -> Callable[[Body], Rule]:
    return lambda body: Rule(body, operators, caveat, alters, through)


def operator_of(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def need(condition: object) -> None:
    if not condition:
        raise Inapplicable
