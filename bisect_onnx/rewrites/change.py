"""What a change to the whole model is, and how to make one of several steps."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

from onnx import ModelProto

from ..model.graph.scopes import all_nodes, initializer_names, node_id, reads, scopes
from ..model.model import Model, copy_of
from ..model.running.facts import Facts
from ..model.tensors.weights import Inapplicable
from .rewriter import Rewriter

Step: TypeAlias = Callable[[Rewriter], None]  # a function of a module or a partial of one, so that it can be pickled
MOST_ROUNDS = 32


@dataclass(frozen=True)
class WholeChange:
    name: str
    summary: str
    body: Step
    caveat: str = ""
    alters = False


class Steps:
    """Makes one change of steps that each work on the last one's result, with new facts and new ids."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter, self._replaced = rewriter, set[int]()
        self.model, self._facts = rewriter.source, rewriter.facts
        self._origins = {number: number for number in self.model.ids}

    def take(self, step: Step) -> bool:
        """Take a step, and tell whether it changed the model."""
        rewriter = Rewriter(self.model, self._facts)
        step(rewriter)
        if (result := rewriter.finish()).proto == self.model.proto:
            return False
        self._replaced.update(self._origins[number] for number in rewriter.replaced)
        proto, origins = copy_of(result.proto), {}
        for position, node in enumerate(all_nodes(proto)):
            origins[position], node.metadata_props[-1].value = self._origins[node_id(node)], str(position)
        self.model, self._origins = replace(result, proto=proto), origins
        self._facts = Facts.of(self.model)
        return True

    def attempt(self, step: Step) -> bool:
        """As `take`, for a step that may be `Inapplicable`."""
        with suppress(Inapplicable):
            return self.take(step)
        return False

    def repeat(self, steps: Sequence[Step]) -> bool:
        """Take the steps in turn until none changes the model, and tell whether any did."""
        idle = 0
        for turn in range(MOST_ROUNDS * len(steps)):
            idle = 0 if self.attempt(steps[turn % len(steps)]) else idle + 1
            if idle == len(steps):
                return turn >= len(steps)
        return True

    def finish(self) -> None:
        """Hand the result to the rewriter that the steps began with, with the ids that the nodes had there."""
        proto = copy_of(self.model.proto)
        for node in all_nodes(proto):
            node.metadata_props[-1].value = str(self._origins[node_id(node)])
        self._rewriter.adopt(proto, self._replaced - _without_a_place(proto, self._rewriter.source))
        self._rewriter.drop_unused_imports()


def _without_a_place(new: ModelProto, old: Model) -> set[int]:
    """The ids whose nodes read a new tensor of another id's nodes, so that they cannot be compared on their own."""
    known = {name for scope in scopes(old.proto) for name in scope.defined}
    known |= {name for scope in scopes(new) if scope.graph for name in initializer_names(scope.graph)}
    makers = {(name, node_id(node)) for node in all_nodes(new) for name in node.output}
    makers |= {(name, node_id(scope.owner)) for scope in scopes(new) if scope.owner for name in scope.inputs}
    return {
        node_id(node)
        for node in all_nodes(new)
        if any(name not in known and (name, node_id(node)) not in makers for name in reads(node))
    }
