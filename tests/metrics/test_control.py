import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import ndcg_score

from wamprobe_jax import metrics

K = 6
tied = st.lists(st.integers(-2, 2), min_size=K, max_size=K).filter(lambda x: len(set(x)) > 1)


@given(tied, tied)
def test_ranking_equals_scipy_and_scikit_learn_with_ties(scores, returns):
    s, r = np.array(scores, float), np.array(returns, float)
    unequal = [(i, j) for i, j in itertools.permutations(range(K), 2) if r[i] > r[j]]
    regret = r.max() - r[s == s.max()].mean()
    expected = {
        "spearman": stats.spearmanr(s, r).statistic,
        "kendall_tau": stats.kendalltau(s, r).statistic,
        "ndcg": ndcg_score([r - r.min()], [s]),
        "pairwise_accuracy": np.mean([(s[i] > s[j]) + (s[i] == s[j]) / 2 for i, j in unequal]),
        "top1_regret": regret,
        "normalized_regret": regret / np.ptp(r),
    }
    for name, value in expected.items():
        assert getattr(metrics, name)(s, r) == pytest.approx(value, abs=1e-5), name
    cut = ndcg_score([r - r.min()], [s], k=2)
    assert metrics.ndcg(s, r, cutoff=2) == pytest.approx(cut, abs=1e-5)


def test_constant_scores_get_chance():
    returns = np.arange(K, dtype=float)
    found = metrics.ranking(np.zeros(K), returns)
    assert (found.spearman, found.kendall_tau, found.pairwise_accuracy) == (0, 0, 0.5)
    assert found.top1_regret == 2.5
    assert found.ndcg == pytest.approx(ndcg_score([returns], [np.zeros(K)]))


def test_tied_returns_leave_only_the_regret_defined():
    found = metrics.ranking(np.arange(K), np.ones(K))._asdict()
    assert found.pop("top1_regret") == 0
    assert np.isnan(list(found.values())).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_score_gives_nan_unless_masked(bad):
    scores, returns = np.array([1, bad, 3, 2, 0, 5]), np.array([2, 9, 1, 4, 3, 0.0])
    assert np.isnan(metrics.ranking(scores, returns)).all()
    kept = np.isfinite(scores)
    np.testing.assert_allclose(
        metrics.ranking(scores, returns, where=kept),
        metrics.ranking(scores[kept], returns[kept]),
        atol=1e-6,
    )


def test_rounding_within_the_tolerance_invents_no_ranking():
    returns = np.array([1, 1 + 1e-6, 0, 0, -1, -2])
    scores = returns + np.array([2e-6, 0, 1e-6, 0, 0, 0])
    assert metrics.spearman(scores, returns) < 1
    assert list(metrics.ranking(scores, returns, tolerance=1e-4)) == [1, 1, 1, 1, 0, 0]


def test_thousands_of_candidates_rank_rightly_in_linear_memory():
    random = np.random.default_rng(0)
    returns = random.normal(size=(2, 4096)).round(1)
    scores = (returns + random.normal(size=returns.shape)).astype(np.float32)
    compiled = jax.jit(metrics.ranking).lower(scores, returns).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4096**2 / 4
    found = compiled(scores, returns)
    assert found.kendall_tau[0] == pytest.approx(
        stats.kendalltau(scores[0], returns[0])[0], abs=1e-4
    )
    assert found.spearman[1] == pytest.approx(stats.spearmanr(scores[1], returns[1])[0], abs=1e-4)


def test_success_metrics_need_the_outcomes_that_they_ask_about():
    assert np.isnan(metrics.optimism_bias([True, True], [True, True]))
    assert np.isnan(metrics.outcome_accuracy([True, False], [False, False]))
    assert metrics.outcome_accuracy([True] * 4, [True, False, False, False]) == 0.5
