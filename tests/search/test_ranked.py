import math

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisect_onnx.search.ranked import TooMany, few, without_needless

pytestmark = pytest.mark.quick


def searched(size, is_enough, guess=1, most=math.inf):
    """The result, and how many sets it took."""
    answers = {frozenset(): False}

    def first(tries):
        for position, kept in enumerate(map(frozenset, tries)):
            if answers.setdefault(kept, is_enough(kept)):
                return position
        return None

    try:
        kept = few(range(size), guess, nx.path_graph(size), first, lambda chances: sum(chances.values()) > most)
    except TooMany:
        return TooMany, len(answers) - 1
    return kept and without_needless(kept, first, lambda item: 0), len(answers) - 1


@given(st.integers(1, 120), st.data())
def test_the_needed_items_are_found_whatever_the_guess(size, data):
    needed = data.draw(st.sets(st.integers(0, size - 1), min_size=1, max_size=8))
    assert searched(size, needed.issubset, data.draw(st.integers(0, size)))[0] == sorted(needed)


@given(st.integers(2, 14), st.integers(0, 1000))
def test_no_item_can_go_also_where_more_items_can_do_harm(size, seed):
    def is_enough(kept):
        return len(kept) == size or (bool(kept) and hash((seed, *sorted(kept))) % 3 == 0)

    kept = set(searched(size, is_enough)[0])
    assert is_enough(kept)
    assert not any(is_enough(kept - {item}) for item in kept)


def test_a_right_guess_costs_one_try_for_each_item():
    assert searched(10_000, {0, 1, 2}.issubset, guess=3) == ([0, 1, 2], 4)


@pytest.mark.parametrize(("size", "budget"), [(100, 16), (1000, 19), (10_000, 22)])
def test_without_any_ranking_ten_times_the_items_cost_a_few_more_tries(size, budget):
    for start in (3, size // 3, size - 10):
        kept, tries = searched(size, {start, start + 1, start + 2}.issubset, guess=0)
        assert kept == [start, start + 1, start + 2]
        assert tries <= budget


def test_there_is_no_answer_if_all_items_are_not_enough():
    assert searched(1000, lambda kept: False) == (None, 8)


def test_it_gives_up_early_where_most_items_are_needed():
    result, tries = searched(1000, lambda kept: len(kept) >= 900, guess=900, most=500)
    assert (result, tries <= 14) == (TooMany, True)


def test_a_long_stretch_of_needed_items_is_not_taken_for_most():
    needed = {*range(40, 50), *range(180, 192)}
    assert searched(200, needed.issubset, guess=0, most=100)[0] == sorted(needed)
