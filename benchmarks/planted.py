"""Planted bugs: oracles that fail on a chosen pattern, so that the true minimum is known."""

import itertools

import networkx as nx
import onnx


def nodes_of(model):
    """Every node, those in bodies and functions too."""
    pending = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for node in pending:
        pending += [inner for attribute in node.attribute for inner in attribute.g.node]
    return pending


def flow(model):
    """A DAG over the positions in `nodes_of`, each with its `node`."""
    nodes = nodes_of(model)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    dag = nx.DiGraph()
    dag.add_nodes_from((index, {"node": node}) for index, node in enumerate(nodes))
    dag.add_edges_from((producers[n], index) for index, node in enumerate(nodes) for n in node.input if n in producers)
    return dag


def fails_if(condition):
    """An oracle from a condition on the model."""
    return lambda path: condition(onnx.load(path, load_external_data=False))


def fails_on_chain(*operators):
    """Fails if nodes of these operators feed each other in this order."""

    def condition(model):
        dag = flow(model)
        ends = list(dag)
        for operator in operators:
            found = [index for index in ends if dag.nodes[index]["node"].op_type == operator]
            ends = [reader for index in found for reader in dag.successors(index)]
        return bool(found)

    return fails_if(condition)


def fails_on_nodes(names, joined=None):
    """Fails if the nodes with these names are there. `joined` is "edge" or "path" if each must also feed the next."""

    def condition(model):
        dag = flow(model)
        by_name = {node.name: index for index, node in dag.nodes(data="node")}
        is_joined = {None: lambda *_: True, "edge": dag.has_edge, "path": lambda a, b: nx.has_path(dag, a, b)}[joined]
        present = all(name in by_name for name in names)
        return present and all(is_joined(by_name[a], by_name[b]) for a, b in itertools.pairwise(names))

    return fails_if(condition)
