"""SIMPLER's mean maximum rank violation."""

import numpy as np
import pytest

from wamprobe_jax.metrics import mean_maximum_rank_violation as mmrv

TRUTH = [0.1, 0.2, 0.5, 0.9]


@pytest.mark.parametrize(
    ("predicted", "expected"),
    [
        ([10.0, 20.0, 30.0, 40.0], 0),
        ([1.0, 3.0, 2.0, 4.0], (0.3 + 0.3) / 4),
        ([4.0, 3.0, 2.0, 1.0], (0.8 + 0.7 + 0.4 + 0.8) / 4),
        # A tie is charged only to the better policy of each pair.
        ([1.0, 1.0, 1.0, 1.0], (0 + 0.1 + 0.4 + 0.8) / 4),
        ([1.0, np.nan, 3.0, 4.0], np.nan),
    ],
)
def test_each_policy_is_charged_its_largest_misordered_true_gap(predicted, expected):
    assert float(mmrv(predicted, TRUTH)) == pytest.approx(expected, nan_ok=True)


def test_only_the_order_of_the_predictions_counts():
    predicted, truth = np.random.default_rng(0).random((2, 50, 4), np.float32)
    found = mmrv(predicted, truth)
    np.testing.assert_array_equal(found, mmrv(np.exp(3 * predicted), truth))
    np.testing.assert_array_equal(found == 0, (predicted.argsort() == truth.argsort()).all(1))
