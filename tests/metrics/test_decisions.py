"""The decision kernels, against a loop over every way to break a tie."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wamprobe_jax.metrics import decision_optimism, decision_regret

SMALL = st.lists(st.integers(-2, 2), min_size=5, max_size=5).map(np.float32)
MASKS = st.lists(st.booleans(), min_size=5, max_size=5).filter(any).map(np.array)


@given(SMALL, SMALL, SMALL, MASKS)
def test_tied_scores_share_the_choice(scores, predicted, values, where):
    present = np.flatnonzero(where)
    picks = [k for k in present if scores[k] == max(scores[present])]
    regret = np.mean([max(values[present]) - values[k] for k in picks])
    optimism = np.mean([predicted[k] - values[k] for k in picks])
    scores[~where] = np.nan
    np.testing.assert_allclose(decision_regret(scores, values, where=where), regret, atol=1e-6)
    found = decision_optimism(scores, predicted, values, where=where)
    np.testing.assert_allclose(found, optimism, atol=1e-6)


def test_a_score_that_is_not_finite_or_an_empty_context_is_undefined():
    values, scores = np.arange(5, dtype=np.float32), np.float32([0, 1, np.nan, 3, 4])
    assert np.isnan(decision_regret(scores, values, where=np.ones(5, bool)))
    assert np.isnan(decision_regret(values, values, where=np.zeros(5, bool)))
