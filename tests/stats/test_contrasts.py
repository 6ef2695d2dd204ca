import numpy as np
import pytest
from scipy import stats as scipy_stats

from wamprobe_jax import stats

# Wording by criterion.
COUNTS = np.array([[4, 34], [19, 47]])


def arranged(successes, design):
    """[2, 2, N] with units shared by all cells, by each wording's criteria, or by none."""
    size = successes.shape[-1]
    blocks = {"paired": [0, 0, 0, 0], "rescored": [0, 0, 1, 1], "independent": [0, 1, 2, 3]}[design]
    spread = np.full((4, 4, size), np.nan)
    spread[range(4), blocks] = successes.reshape(4, size)
    return spread.reshape(2, 2, -1)


@pytest.mark.parametrize("design", ["paired", "rescored", "independent"])
def test_effects_of_wording_and_criterion(design):
    result = stats.factorial(arranged(np.arange(100) < COUNTS[:, :, None], design))
    np.testing.assert_allclose(result.a_within_b.difference, [[0.15, 0.13]])
    np.testing.assert_allclose(result.b_within_a.difference, [[0.30, 0.28]])
    np.testing.assert_allclose([*result.main_a.difference, *result.main_b.difference], [0.14, 0.29])
    difference, low, high, p = (own.item() for own in result.interaction)
    assert difference == pytest.approx(-0.02)
    assert low < 0 < high
    assert p > 0.5
    assert result.p_values == pytest.approx((*result.main_a.p_value, *result.main_b.p_value, p))
    assert max(result.p_values[:2]) < 0.01


def test_simple_effects_are_exact_and_errors_are_binomial():
    successes = np.arange(100) < COUNTS[:, :, None]
    result = stats.factorial(arranged(successes, "rescored"))
    assert result.a_within_b.p_value[0, 1] == scipy_stats.fisher_exact([[34, 66], [47, 53]]).pvalue
    assert result.b_within_a.p_value[0, 0] == pytest.approx(2 * 0.5**30)
    rates = COUNTS / 100
    error = np.sqrt((rates * (1 - rates) / 99 + 1e-4).sum())
    high = stats.factorial(arranged(successes, "independent")).interaction.high
    assert high.item() == pytest.approx(-0.02 + scipy_stats.t.ppf(0.975, 99) * error)


def test_more_levels_and_a_real_interaction():
    counts = np.array([[20, 30, 40], [30, 40, 90]])
    result = stats.factorial(np.arange(100) < counts[:, :, None])
    np.testing.assert_allclose(result.interaction.difference, [[0, 0.4]], atol=1e-12)
    np.testing.assert_allclose(result.b_within_a.difference, [[0.1, 0.1], [0.2, 0.6]])
    assert result.p_values[2] < 1e-6


def test_no_successes_still_leave_doubt():
    result = stats.factorial(np.zeros((2, 2, 50)))
    assert result.interaction.low < 0 < result.interaction.high
    assert stats.mean_of_rates([0, 0], [50, 50]).high > 1 - 0.025 ** (1 / 100)


@pytest.mark.parametrize(
    "values", [np.zeros((1, 2, 9)), np.full((2, 2, 9), 0.5), np.zeros((2, 2, 1)), np.zeros((2, 2))]
)
def test_bad_designs_are_refused(values):
    with pytest.raises(ValueError, match=r"successes|two units"):
        stats.factorial(values)


@pytest.mark.integration
@pytest.mark.parametrize("design", ["paired", "rescored", "independent"])
@pytest.mark.parametrize("size", [20, 100])
def test_false_positives_of_the_interaction(design, size, monkeypatch):
    monkeypatch.setattr(stats.contrasts, "_exact_p", lambda *_: None)
    rng, rates, hits = np.random.default_rng(0), np.array([[0.04, 0.34], [0.19, 0.49]]), 0
    for _ in range(2000):
        # A looser criterion passes all that a stricter one does, and some starts are easier.
        luck = rng.normal(size=(2, 2 if design == "independent" else 1, size))
        if design == "paired":
            luck = 0.6 * luck + 0.8 * rng.normal(size=size)
        successes = luck < scipy_stats.norm.ppf(rates)[:, :, None]
        hits += stats.factorial(arranged(successes, design)).p_values[2] < 0.05
    print(design, size, hits / 2000)
    # The standard error is 0.005.
    assert 0.01 < hits / 2000 < 0.06


@pytest.mark.integration
@pytest.mark.parametrize(("tasks", "trials"), [(2, 10), (5, 50), (50, 10)])
@pytest.mark.parametrize("top", [0.1, 1])
def test_coverage_of_a_mean_over_tasks(tasks, trials, top):
    rng, rates, sizes = np.random.default_rng(0), np.linspace(0.01, top, tasks), [trials] * tasks
    found = [stats.mean_of_rates(rng.binomial(sizes, rates), sizes) for _ in range(2000)]
    coverage = np.mean([own.low <= rates.mean() <= own.high for own in found])
    print(tasks, trials, top, coverage)
    assert coverage > 0.935
