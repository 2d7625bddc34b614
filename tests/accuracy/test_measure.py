import numpy as np
import pytest

from bisect_onnx.accuracy.measure import RUINED, OwnScale, Reference

pytestmark = pytest.mark.quick
RANDOM = np.random.default_rng(0)


def loss(expected, change, are_probabilities=False):
    references = [
        Reference([value], {0: np.ones(value.shape, bool)} if are_probabilities else {}) for value in expected
    ]
    return OwnScale(["y"], references[:4], references[4:]).loss([[change(value)] for value in expected[:4]])


def in_steps_of(step):
    return lambda value: np.round(value / step) * step


def test_the_error_is_a_share_of_the_range():
    assert loss([np.tile([2.0, 6.0], (1, 32)).reshape(1, 1, 64)] * 4, lambda value: value + 1).error == 0.25


@pytest.mark.parametrize(("shape", "axis"), [((1, 5, 100), 1), ((1, 100, 5), 2), ((1, 5), 1)])
def test_a_score_beside_boxes_counts_on_its_own_scale_in_any_layout(shape, axis):
    sizes = np.array([640, 640, 640, 640, 1]).reshape(-1, *[1] * (len(shape) - 1 - axis))
    expected = [RANDOM.uniform(0, 1, shape) * sizes for _ in range(8)]
    assert loss(expected, in_steps_of(640 / 255)).error > 0.2
    assert loss(expected, in_steps_of(sizes / 255)).error < 0.005


def test_the_worst_part_is_named():
    expected = [RANDOM.uniform(0, 1, (1, 3, 64)) * [[640], [1], [640]] for _ in range(4)]
    assert loss(expected, in_steps_of(2.5)).where.startswith("y, at position 1 of axis 1")


def test_a_class_that_never_shows_is_no_loss_but_a_small_quantity_is():
    expected = [RANDOM.uniform(0, 1, (1, 3, 64)) * [[1], [1], [1e-4]] for _ in range(4)]
    assert loss(expected, in_steps_of(1 / 255), are_probabilities=True).error < 0.005
    assert loss(expected, in_steps_of(1 / 255)).error > 0.2


def test_scores_count_however_small_they_are_beside_the_boxes():
    expected = [RANDOM.uniform(0, 1, (1, 2, 64)) * [[640], [1e-5]] for _ in range(4)]
    references = [Reference([value], {0: value < 1e-4}) for value in expected]
    assert OwnScale(["y"], references, []).loss([[in_steps_of(2.5)(value)] for value in expected]).error > 0.5


def test_a_channel_that_training_has_shut_is_no_loss():
    expected = [RANDOM.normal(0, 1, (1, 50, 4)) * [1, 1, 1e-8, 1e-31] for _ in range(4)]
    assert loss(expected, lambda value: value + 0.01).error < 0.01


def test_a_channel_that_a_relu_all_but_shuts_is_no_loss():
    expected = [np.maximum(RANDOM.uniform(-1, 1, (1, 4, 500)) - [[0], [0], [0], [0.99]], 0) for _ in range(4)]
    assert loss(expected, lambda value: value + 0.005).error < 0.05


@pytest.mark.parametrize("count", [1, 2, 12])
def test_a_classifiers_error_is_not_that_of_a_class_that_hardly_moved_by_chance(count):
    expected = [RANDOM.normal(0, 1, (1, 1000)) for _ in range(count)]
    assert 0.003 < loss(expected, lambda value: value + RANDOM.normal(0, 0.02, value.shape)).error < 0.012


def test_samples_may_differ_in_length():
    expected = [RANDOM.uniform(0, 1, (1, length, 2)) * [640, 1] for length in (20, 30, 40, 50)]
    assert "position 1 of axis 2" in loss(expected, in_steps_of(2.5)).where


@pytest.mark.parametrize("change", [lambda v: v * np.nan, lambda v: v + np.inf, lambda v: v[:, 1:], np.transpose])
def test_results_that_cannot_be_compared_are_ruined(change):
    assert loss([RANDOM.normal(0, 1, (4, 9))], change).error == RUINED


def test_what_is_infinite_or_constant_or_empty_in_float_too_is_no_loss():
    for value in (np.array([[-np.inf, 1, np.nan, 2]]), np.zeros((2, 3)), np.zeros((0, 4)), np.array(3.0)):
        assert loss([value], np.copy).error == 0


def test_labels_count_by_the_share_that_differs():
    assert loss([np.arange(10)], lambda labels: np.minimum(labels, 7)).error == 0.2
