"""Which nodes go to the device, on bare graphs."""

import itertools

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bisect_onnx.legalize.split.placement import OUTPUTS, Flow, Tensor, is_device, place

pytestmark = pytest.mark.quick
BLOCKER = None


def sides(*work, sizes=(), **options):
    """For a chain of nodes with this work: D for each that is on the device, and H for the others."""
    graph, blockers = nx.path_graph(len(work), nx.DiGraph), {n for n, amount in enumerate(work) if amount is BLOCKER}
    tensors = [Tensor(n, [n + 1 if n + 1 in graph else OUTPUTS], size, size) for n, size in enumerate(sizes)]
    flow = Flow(
        graph, blockers, {n: amount or 0 for n, amount in enumerate(work)}, dict.fromkeys(graph, 1), {}, tensors
    )
    levels = place(flow, **options)
    return "".join("D" if is_device(levels[n]) else "H" for n in graph)


def test_a_further_device_stage_must_earn_its_crossing():
    assert sides(96, BLOCKER, 4) == "DHH"
    assert sides(4, BLOCKER, 96) == "HHD"
    assert sides(90, BLOCKER, 10) == "DHD"
    assert sides(40, BLOCKER, 1, BLOCKER, 59) == "DHHHD"


def test_cheap_nodes_get_no_stage_of_their_own():
    assert sides(0, BLOCKER, 50, 0, BLOCKER, 0) == "HHDDHH"


def test_the_cut_is_at_the_narrowest_edge_that_costs_no_work():
    assert sides(9, 0, 0, BLOCKER, sizes=[500, 100, 500, 1]) == "DDHH"
    assert sides(9, 9, 0, BLOCKER, sizes=[1, 500, 500, 1]) == "DDDH"


def test_an_oracle_for_one_interface_gets_the_first_stage():
    assert sides(30, BLOCKER, 70, only_first_stage=True) == "DHH"


def test_thousands_of_nodes_are_placed():
    work = [5, 0, 0, 0] * 500
    assert sides(*work, BLOCKER, *work, sizes=[9] * 4001) == "D" * 2000 + "H" + "D" * 2000


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data())
def test_no_placement_in_as_few_stages_has_more_work_on_the_device(data):
    nodes = range(6)
    graph = nx.DiGraph(data.draw(st.lists(st.sampled_from(list(itertools.combinations(nodes, 2))), max_size=9)))
    graph.add_nodes_from(nodes)
    blockers, work = data.draw(st.sets(st.sampled_from(nodes))), {n: data.draw(st.integers(0, 9)) for n in nodes}

    def is_allowed(levels):
        return all(levels[a] <= levels[b] for a, b in graph.edges) and not any(is_device(levels[n]) for n in blockers)

    def on_device(levels):
        return sum(work[n] for n in nodes if is_device(levels[n]))

    found = place(Flow(graph, blockers, work, dict.fromkeys(nodes, 1), {}))
    stages = min(2, max(1, len(set(filter(is_device, found.values())))))
    others = filter(is_allowed, itertools.product(range(2 * stages + 1), repeat=len(nodes)))
    assert is_allowed(found) and on_device(found) >= max(map(on_device, others))
