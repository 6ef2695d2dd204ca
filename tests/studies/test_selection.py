"""Ceilings, picks and intervals over blocks, against arithmetic and seeded simulations."""

import numpy as np
import pytest
from scipy import signal, stats

from wamprobe_jax.studies import selection
from wamprobe_jax.studies.agreement import agreement, stretches
from wamprobe_jax.studies.base import Settings


def played(random, quality, episodes=20, noise=4.0):
    """[N, E]. Every model shares each episode's luck, which is larger than its own noise."""
    luck = 10 * random.normal(size=episodes)
    return quality[:, None] + luck[None] + noise * random.normal(size=(len(quality), episodes))


@pytest.mark.parametrize("noise", [2.0, 6.0])
def test_the_ceiling_is_the_correlation_of_the_true_means_with_the_measured(noise):
    random = np.random.default_rng(0)
    quality = random.normal(size=4000)
    outcomes = played(random, quality, noise=noise)
    perfect = stats.spearmanr(quality, outcomes.mean(1))[0]
    # Spearman and Brown's formula is exact for Pearson's correlation, and near for ranks.
    assert selection.ceiling(outcomes, 0) == pytest.approx(perfect, abs=0.03)


def test_one_row_or_equal_outcomes_give_no_ceiling():
    once = np.array([[1.0, 2.0], [3.0, np.nan], [5.0, 4.0]])
    assert selection.ceiling(once, 0) is selection.best_held_out(once, 0) is None
    assert selection.ceiling(np.ones((4, 6)), 0) is None


def test_a_pick_and_its_lead_have_the_intervals_of_t_tests():
    outcomes = played(np.random.default_rng(0), np.arange(3.0))
    one = selection.earned(outcomes, np.array([0, 1, 0]), 0.9)
    lead = selection.earned(outcomes, np.array([1, 0, -1]), 0.9)
    assert one["ci"] == pytest.approx(stats.ttest_1samp(outcomes[1], 0).confidence_interval(0.9))
    assert lead["ci"] == pytest.approx(stats.ttest_rel(*outcomes[::2]).confidence_interval(0.9))

    outcomes[1, 5:] = np.nan
    fewer = selection.earned(outcomes, np.array([0, 1, 0]), 0.95)
    assert fewer["ci"] == pytest.approx(stats.ttest_1samp(outcomes[1, :5], 0).confidence_interval())


def test_held_out_episodes_take_the_luck_out_of_the_best():
    random = np.random.default_rng(0)
    equals = [random.normal(size=(100, 20)) for _ in range(8)]
    # The largest of 100 means of 20 is about 2.5 / sqrt(20), though every true mean is 0.
    assert np.mean([own.mean(1).max() for own in equals]) == pytest.approx(0.56, abs=0.1)
    assert np.mean([selection.best_held_out(own, 0) for own in equals]) == pytest.approx(
        0, abs=0.15
    )

    equals[0][7] += 5
    assert selection.best_held_out(equals[0], 0) == pytest.approx(equals[0][7].mean())


def intervals_that_cover(likeness):
    """Of 200, with default blocks and single checkpoints. Neighbours correlate by `likeness`."""
    random, truth = np.random.default_rng(0), 6 / np.pi * np.arcsin(0.5 / 2)
    covered = {None: 0, 100: 0}
    for seed in range(200):
        noise = random.normal(size=(2, 300))
        x, other = signal.lfilter([(1 - likeness**2) ** 0.5], [1, -likeness], noise)[:, 200:]
        y = 0.5 * x + 0.75**0.5 * other
        settings = Settings(hypothesis="-", bootstrap=200, seed=seed)
        for blocks in covered:
            found = agreement({"x": x}, y, settings, stretches(100, blocks), {"x": "higher"})
            low, high = found.correlations["x"]["ci"]
            covered[blocks] += low <= truth <= high
    return covered[None], covered[100]


@pytest.mark.integration
def test_blocks_keep_the_coverage_that_single_checkpoints_lose():
    in_blocks, singly = intervals_that_cover(0.7)
    # 95% of 200 is 190, with a standard deviation of 3.
    assert in_blocks >= 182
    assert singly < 175


if __name__ == "__main__":  # The table in docs/evidence/calibration.md.
    for likeness in (0, 0.7, 0.9):
        print(likeness, *(f"{count / 200:.1%}" for count in intervals_that_cover(likeness)))
