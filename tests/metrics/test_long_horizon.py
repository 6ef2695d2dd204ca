"""AutoWorldModel-Bench's score, against arithmetic."""

import numpy as np
import pytest

from wamprobe_jax import metrics

STILL, ALIVE = np.zeros((20, 3, 2)), np.ones((20, 3), bool)


def score(predicted, said=ALIVE, alive=ALIVE):
    return float(metrics.long_horizon_score(predicted, STILL, said, alive))


def test_the_errors_of_the_axes_add_up():
    assert score(STILL + np.array([0.2, -0.2])) == pytest.approx(0.9 * 0.6 + 0.1)


def test_the_three_horizons_have_their_weights():
    predicted, said = STILL.copy(), ALIVE.copy()
    predicted[[0, 9, 19], :, 0] = np.array([0.1, 0.2, 0.4])[:, None]
    said[19, 1:] = False  # precision 1 and recall 1/3 make an F1 of 0.5
    assert score(predicted, said) == pytest.approx(0.1 * 0.91 + 0.2 * 0.82 + 0.7 * 0.59)


def test_a_dead_entity_counts_and_the_clip_comes_after_the_mean():
    predicted, alive = STILL.copy(), ALIVE.copy()
    predicted[:, 0, 0], alive[:, 0] = 1.5, False
    assert score(predicted, alive, alive) == pytest.approx(0.9 * 0.5 + 0.1)
    assert score(3 * predicted, alive, alive) == pytest.approx(0.1)


def test_f1_is_perfect_only_if_neither_side_has_a_positive():
    assert score(STILL, ~ALIVE, ~ALIVE) == 1
    assert score(STILL, ALIVE, ~ALIVE) == pytest.approx(0.9)


def test_a_masked_horizon_leaves_no_score():
    assert np.isnan(metrics.long_horizon_score(STILL, STILL, where=np.arange(20) < 19))
