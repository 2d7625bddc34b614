"""What the rules for regions share. Such a rule stands at a region's last node, and writes the nodes before it anew."""

from collections.abc import Callable, Collection, Sequence

from onnx import NodeProto

from ..site import Site, need, operator_of

MOST_DEPTH, MOST_NODES = 100, 1000
RESHAPES = ("Reshape", "Unsqueeze", "Squeeze", "Flatten", "Identity")


def upstream(g: Site, name: str, operators: Collection[str]) -> Site | None:
    """The node that computes the tensor, if it has one of these operators. It is for reading: only `g` writes."""
    node = g.rewriter.producers.get(name)
    if node is None or operator_of(node) not in operators or g.facts.is_constant(name):
        return None
    return Site(g.rewriter, node)


def repeat(g: Site, old: Site, operands: Sequence[str], **changes: object) -> list[str]:
    """Write an earlier node again, with other operands or attributes."""
    return g.write(old.op, operands, len(old.node.output), True, **(old.attributes | changes))


def is_last(g: Site, continues: Callable[[NodeProto, int], bool]) -> bool:
    """Whether a result is needed outside the region. `continues` says whether a reader's operand is inside."""
    results = set(g.node.output)
    readings = [
        continues(node, slot)
        for node in g.rewriter.producers.values()
        for slot, name in enumerate(node.input)
        if name in results
    ]
    return not (readings and all(readings) and results.isdisjoint(g.rewriter.returned))


class Region:
    """Writes a stand-in for each tensor that is asked for, once. A subclass says how, and asks for the operands'."""

    def __init__(self, g: Site) -> None:
        self.g = g
        self.taken: list[str] = []  # the operators of the nodes that were written anew
        self._written, self._depth = dict[str, str](), 0

    def of(self, name: str) -> str:
        if name not in self._written:
            need(self._depth < MOST_DEPTH and len(self.g.nodes) < MOST_NODES)
            self._depth += 1
            if (old := self.inner_node(name)) is None:
                self._written[name] = self.enter(name)
            else:
                self.taken.append(old.op)
                self._written.update(zip(old.node.output, self.rewrite(old), strict=False))
            self._depth -= 1
        return self._written[name]

    def inner_node(self, name: str) -> Site | None:
        """The node that computes the tensor, if it belongs to the region."""
        raise NotImplementedError

    def enter(self, name: str) -> str:
        """The stand-in for a tensor from outside the region."""
        raise NotImplementedError

    def rewrite(self, old: Site) -> list[str]:
        """The stand-ins for the results of a node of the region."""
        raise NotImplementedError
