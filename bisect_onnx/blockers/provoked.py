"""Tell a failure of the user's model from one that only our cuts bring in."""

import networkx as nx

from ..failures.signature import Failure
from ..model.editing.cut_edges import handing_on
from ..model.files.render import Candidate
from ..model.graph.scopes import MAIN
from ..model.model import Model
from ..model.tensors.weights import Inapplicable
from .parts import Parts


def is_of_interface(parts: Parts, part: Candidate, failure: Failure) -> bool:
    """Whether the part's inputs, or its outputs, fail like this without its nodes, while the original's do not."""

    def fails_alike(model: Model, of_inputs: bool) -> bool:
        values = model.inputs if of_inputs else list(model.proto.graph.output)
        try:
            samples = {v.name: model.samples[v.name] if v.name in model.samples else value(v.name) for v in values}
        except Inapplicable:
            return False
        return bool(values) and parts.is_like(failure, parts.ending(parts.rendered(handing_on(model, values, samples))))

    def value(name: str) -> object:
        return parts.analysis.trace.value((MAIN, name))

    return any(fails_alike(part.model, side) and not fails_alike(parts.original, side) for side in (True, False))


def is_own(parts: Parts, gone: set[int], failure: Failure, repro: set[int]) -> bool:
    """Whether the failure could be shown on nodes and edges that the original has.

    `gone` was cut out of the original, what was left had this failure, and `repro` has the nodes that it takes.
    """
    dag, suspects = parts.dag, gone | repro
    if parts.is_like(failure, parts.ending(parts.covered(parts.without(gone), suspects))):
        return True
    if not repro:
        return False
    # Another failure may hide it there, so look at its own place: with the original's neighbours, and without.
    repro = set(map(parts.outermost, repro))
    rest = dag.subgraph(repro | (set(dag) - gone))
    below, above = (set[int]().union(*(walk(rest, n) for n in repro)) for walk in (nx.descendants, nx.ancestors))
    place = repro | (below & above)
    around = place.union(*(nx.all_neighbors(dag, number) for number in place))
    is_at_cut = not around.isdisjoint(gone)
    for nodes in (around, place):
        ending = parts.ending(parts.covered(parts.only(nodes), suspects))
        if parts.is_like(failure, ending):
            return True
        if ending is None and (is_at_cut or parts.is_like(failure, parts.ending(parts.only(place)))):
            return False
    ending = parts.ending(parts.only(around))
    return parts.is_like(failure, ending) or not (is_at_cut or ending is None)
