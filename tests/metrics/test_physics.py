import numpy as np
import pytest

from wamprobe_jax import metrics

COMMANDS = np.random.default_rng(0).normal(size=(3, 10, 2))


@pytest.mark.parametrize("delay", [0, 1, 3])
def test_lag_is_the_delay(delay):
    moves = np.pad(COMMANDS, ((0, 0), (delay, 0), (0, 0)))[:, :10]
    assert metrics.command_tracking(moves, COMMANDS).lag == delay


def test_tracking_tells_direction_from_magnitude():
    assert metrics.command_tracking(COMMANDS / 2, COMMANDS) == pytest.approx((1, 0.5, 0))
    assert metrics.command_tracking(-COMMANDS, COMMANDS)[:2] == pytest.approx((-1, 1))
    assert metrics.command_tracking(0 * COMMANDS, COMMANDS) == pytest.approx((0, 0, 2))


def test_tracking_counts_only_free_steps():
    free = np.tile(np.arange(10) < 5, (3, 1))
    blocked = np.where(free[..., None], COMMANDS, 0)
    assert metrics.command_tracking(blocked, COMMANDS, where=free)[:2] == pytest.approx((1, 1))
    assert np.isnan(metrics.command_tracking(blocked, COMMANDS, where=free & False)).all()


def test_a_fault_that_the_truth_shows_too_does_not_count():
    moves, steps = np.array([[3.0], [0.0]]), np.array([True, True])
    assert metrics.violation_rate(moves, moves, 1.0) == 0
    assert metrics.limit_violation_rate(moves, moves, [0.0], [1.0]) == 0
    assert metrics.excess_motion(moves / 2, moves, steps, steps) == 0
    assert metrics.penetration([-1.0, 0.0], [0.0, -2.0]) == 0
    assert metrics.discontinuity(moves, moves[::-1]) == 0


def test_contact_time_counts_steps_between_first_touches():
    assert metrics.contact_time_error([0, 1, 0, 0], [0, 0, 0, 1]) == 2
    assert metrics.contact_time_error([0, 0, 0, 0], [0, 0, 0, 0]) == 0
    assert metrics.contact_time_error([0, 1, 0, 0], [0, 0, 0, 1], where=[1, 1, 0, 0]) == 1
