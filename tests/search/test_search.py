import math

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisect_onnx.search import chunks
from bisect_onnx.search.ddmin import ddmin
from bisect_onnx.search.guided import Leads, guided

pytestmark = pytest.mark.quick


def one_by_one(succeeds):
    return lambda tries: next((index for index, attempt in enumerate(tries) if succeeds(attempt)), None)


def counting(needed, tried):
    return one_by_one(lambda kept: tried.append(kept) or needed <= set(kept))


@given(st.integers(1, 80), st.data())
def test_ddmin_finds_the_needed_items(size, data):
    needed = data.draw(st.sets(st.integers(0, size - 1), min_size=1, max_size=5))
    assert set(ddmin(range(size), counting(needed, []))) == needed


@given(st.sets(st.integers(0, 39), min_size=1), st.integers(0, 99))
def test_ddmin_is_one_minimal_where_the_oracle_is_not_monotone(needed, salt):
    def fails(kept):
        return len(kept) == 40 or (needed <= set(kept) and hash((salt, *kept)) % 3)

    kept = ddmin(range(40), one_by_one(fails))
    assert fails(kept)
    assert not any(len(kept) > 1 and fails([other for other in kept if other != item]) for item in kept)


@given(st.integers(2, 60), st.integers(0, 99), st.data())
def test_guided_search_keeps_only_the_needed_nodes_and_paths_between_them(size, seed, data):
    dag = nx.gn_graph(size, seed=seed).reverse()
    needed = data.draw(st.sets(st.integers(0, size - 1), min_size=1, max_size=3))
    suspects = data.draw(st.lists(st.integers(0, size - 1), max_size=2))
    kept = set(guided(dag, list(range(size)), counting(needed, []), Leads(suspects)))
    between = {node for a in needed for b in needed for node in nx.shortest_path(dag.to_undirected(), a, b)}
    assert needed <= kept <= between


@pytest.mark.parametrize("needed", [{700}, {700, 701}, {699, 700, 701}])
def test_neighbours_cost_little_more_than_one_bisection(needed):
    tried = []
    assert set(guided(nx.path_graph(1000, nx.DiGraph), range(1000), counting(needed, tried))) == needed
    assert len(tried) <= math.log2(1000) + 3 * len(needed) + 1  # the last one pays for dropping the start


def test_a_right_suspect_costs_one_call():
    tried = []
    assert guided(nx.path_graph(1000, nx.DiGraph), range(1000), counting({5}, tried), Leads([5])) == [5]
    assert len(tried) == 1


def test_a_suspect_is_tried_with_each_neighbour_where_the_neighbourhood_fails_otherwise():
    def fails(kept):
        return {50, 51} <= set(kept) and (49 not in kept or 0 in kept)

    assert sorted(guided(nx.path_graph(100, nx.DiGraph), range(100), one_by_one(fails), Leads([50]))) == [50, 51]


@pytest.mark.parametrize(("search", "left"), [(chunks.each, [3, 4]), (chunks.halves, [3, 4]), (chunks.pairs, [])])
def test_only_pairs_removes_what_must_go_together(search, left):
    items = [0, 1, 2, 3, 4, 5, 6, 7]

    def attempt(changes):
        allowed = {3, 4}.isdisjoint(changes) or sorted(changes) == [3, 4]
        items[:] = [item for item in items if not (allowed and item in changes)]
        return allowed

    search(lambda: [[item] for item in items], one_by_one(attempt))
    assert items == left


def blocks_with_one_odd_pair(size, odd):
    """A path of two kinds in turns, but for one place."""
    return nx.path_graph(size, nx.DiGraph), {node: node % 2 if node <= odd else 1 - node % 2 for node in range(size)}


def test_the_bisection_goes_to_where_the_model_does_not_repeat_itself():
    (dag, kinds), tried = blocks_with_one_odd_pair(140, 90), []
    assert set(guided(dag, range(140), counting({90, 91}, tried), kinds=kinds)) == {90, 91}
    assert len(tried) <= 8


def test_a_long_start_that_is_not_enough_is_dropped_at_once():
    tried = []
    assert guided(nx.path_graph(1000, nx.DiGraph), range(1000), counting({990}, tried)) == [990]
    assert sum(map(len, tried)) < 2500  # prefixes alone would have 9,000


@given(st.sets(st.integers(0, 399), min_size=1, max_size=2))
def test_a_start_that_is_needed_stays(needed):
    assert needed <= set(guided(nx.path_graph(400, nx.DiGraph), range(400), counting(needed, [])))
