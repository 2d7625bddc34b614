"""What a rewrite is. Its docstring's first line is what the user reads about it."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from onnx import NodeProto

from ..model.graph.scopes import subgraphs
from .site import Site, need, operator_of

Body: TypeAlias = Callable[[Site], str | Sequence[str]]  # returns the tensors that stand for the node's results


@dataclass(frozen=True)
class Rule:
    """A rewrite that replaces one node by other nodes."""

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

    def __reduce__(self) -> tuple[object, ...]:
        """The decorator has put the rule where pickle would look for its function."""
        return pkgutil.resolve_name, (f"{self.body.__module__}:{self.body.__name__}",)

    def fits(self, node: NodeProto) -> bool:
        return not self.operators or operator_of(node) in self.operators

    def apply(self, site: Site) -> None:
        """Raises `Inapplicable` if the rule does not fit the site's node."""
        need(self.fits(site.node) and not subgraphs(site.node) and site.node.output)
        site.finish(self.body(site))


def rule(
    *operators: str, caveat: str = "", alters: bool = False, through: tuple[str, ...] = ()
) -> Callable[[Body], Rule]:
    return lambda body: Rule(body, operators, caveat, alters, through)
