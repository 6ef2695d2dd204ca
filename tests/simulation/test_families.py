import numpy as np
import pytest
from scipy import stats

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import ActionSpec
from wamprobe_jax.core.suite import FAMILIES
from wamprobe_jax.simulation.draws import normal, uniform
from wamprobe_jax.simulation.families import branch_actions, family_schedule

# The gripper lies between the motion axes, and its range is not centred on zero.
SPEC = ActionSpec("arm", ("x", "grip", "y"), (-2, 0, -2), (2, 1, 2), (1,), usual_range=0.5)
PLAIN = ActionSpec("point", ("x",), (-1,), (1,))
EXPERT = np.float32([0.8, 0.9, -0.2])


def actions(branches=9, horizon=5, contexts=50, reach=1.0):
    families = np.int8([FAMILIES.index(name) for name in family_schedule(SPEC, branches)])
    keys = np.arange(2 * contexts, dtype=np.uint32).reshape(-1, 2)
    expert = np.tile(EXPERT, (contexts, horizon, 1))
    no_op = np.tile(np.float32([0, 0.3, 0]), (contexts, 1))
    return np.asarray(branch_actions(SPEC, keys, families, expert, no_op, np.float32(reach)))


def of_family(name, **options):
    return actions(**options)[:, family_schedule(SPEC, 9).index(name)]


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("no_op", (0, 0.3, 0)),
        ("expert", (0.8, 0.9, -0.2)),
        ("reverse", (-0.8, 0.9, 0.2)),
        ("orthogonal", (0.2, 0.9, 0.8)),
        ("gripper_toggle", (0.8, 0.1, -0.2)),
    ],
)
def test_fixed_families(family, expected):
    np.testing.assert_allclose(of_family(family), np.tile(expected, (50, 5, 1)), atol=1e-6)


def test_scaled_shrinks_the_motion_alone():
    factor = of_family("scaled") / EXPERT
    np.testing.assert_allclose(factor[..., 0], factor[..., 2], atol=1e-6)
    np.testing.assert_allclose(factor[..., 1], 1, atol=1e-6)
    assert 0.2 <= factor[..., 0].min() < 0.3 < 0.7 < factor[..., 0].max() <= 0.8


def test_directional_keeps_one_heading_and_holds_the_gripper():
    directional = of_family("directional")
    assert not np.ptp(directional, axis=1).any()
    np.testing.assert_allclose(directional[..., 1], 0.3)
    assert np.abs(directional[..., ::2]).max(-1).min() >= 0.5


def test_perturbed_stays_near_the_expert_and_random_fills_the_range():
    assert 0.4 < np.abs(of_family("perturbed") - EXPERT).max() <= 0.6
    random = of_family("random_valid")
    assert stats.kstest(random[..., 0].ravel(), stats.uniform(-1, 2).cdf).pvalue > 0.001
    assert stats.kstest(random[..., 1].ravel(), stats.uniform(0, 1).cdf).pvalue > 0.001


@pytest.mark.parametrize(("reach", "largest"), [(1, 1), (2, 2), (5, 2)])
def test_actions_stay_within_the_bounds(reach, largest):
    reached = actions(reach=reach)
    assert np.abs(reached[..., ::2]).max() == largest
    assert 0 <= reached[..., 1].min() <= reached[..., 1].max() <= 1
    np.testing.assert_array_equal(reached[:, 1], actions()[:, 1])


def test_more_branches_or_steps_never_change_earlier_ones():
    many = actions(branches=4000, horizon=7, contexts=2)
    assert len(np.unique(many[0].reshape(4000, -1), axis=0)) == 4000
    np.testing.assert_allclose(many[:, :9, :5], actions()[:2], atol=1e-6)
    np.testing.assert_array_equal(many[:, :2, :5], actions(branches=2, contexts=2))


def test_schedules():
    assert family_schedule(SPEC, 2) == ("no_op", "expert")
    assert "gripper_toggle" not in family_schedule(PLAIN, 100)
    assert family_schedule(PLAIN, 4, ["scaled"]) == ("no_op", "expert", "scaled", "scaled")


@pytest.mark.parametrize(
    ("chosen", "message"),
    [(["revers"], "reverse"), (["gripper_toggle"], "needs a gripper"), (["reverse"], "only 3")],
)
def test_impossible_schedules_are_refused(chosen, message):
    with pytest.raises(InputError, match=message):
        family_schedule(PLAIN, 4, chosen)


@pytest.mark.parametrize(("draw", "law"), [(uniform, stats.uniform), (normal, stats.norm)])
def test_draws_follow_their_law_and_neighbours_are_uncorrelated(draw, law):
    values = np.asarray(draw(np.uint32([0, 1]), np.arange(200), 200))
    assert stats.kstest(values.ravel(), law.cdf).pvalue > 0.001
    for grid in (values, values.T):
        assert stats.pearsonr(grid[1:].ravel(), grid[:-1].ravel()).pvalue > 0.001
