"""Branches for actions that are discrete, off centre, without a no-op, or the user's own."""

import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wamprobe_jax as wp
from wamprobe_jax.core.suite import FAMILIES
from wamprobe_jax.simulation.around import actions_around, rule_schedule
from wamprobe_jax.simulation.families import branch_actions, family_schedule
from wamprobe_jax.toysim.pointmass import PointMass

KEYS = np.random.default_rng(0).integers(2**32, size=(64, 2), dtype=np.uint32)


def box(low, high, **more):
    return wp.ActionSpec("a", tuple(map(str, range(len(low)))), low, high, **more)


def numbered(names):
    return np.array([FAMILIES.index(name) for name in names], np.int8)


def around(spec, reference, spread, branches=8):
    families = rule_schedule(wp.BranchRule(spread), spec, branches, reference.shape[1], None)
    inputs = (KEYS, numbered(families), reference, reference[:, 0], np.float32(spread or 0))
    return np.asarray(actions_around(spec, *inputs))


@settings(max_examples=6)
@given(st.lists(st.integers(2, 5), min_size=1, max_size=2), st.sampled_from([None, 0.01]))
def test_discrete_branches_differ_as_early_as_they_can(choices, spread):
    spec = box(
        (0,) * len(choices), tuple(c - 1 for c in choices), choices=tuple(choices), no_op=None
    )
    reference = np.random.default_rng(1).integers(choices, size=(64, 3, len(choices)))
    actions = around(spec, reference, spread)
    assert actions.dtype == np.int32
    assert ((actions >= 0) & (actions < np.array(choices))).all()
    steps = next(n for n in (1, 2, 3) if math.prod(choices) ** n >= 8)
    assert all(len(np.unique(own[:, :steps], axis=0)) == 8 for own in actions)
    np.testing.assert_array_equal(actions[:, 0, :steps], reference[:, :steps])


def test_later_choices_are_drawn_afresh_as_often_as_the_spread_says():
    spec = box((0,), (3,), choices=(4,), no_op=None)
    later = around(spec, np.zeros((64, 42, 1), int), 0.4)[:, 1:, 2:]
    shares = np.bincount(later.ravel()) / later.size
    np.testing.assert_allclose(shares, [0.7, 0.1, 0.1, 0.1], atol=0.01)


def test_branches_lie_around_the_policy_at_the_spread_or_fill_the_box():
    spec, reference = box((0, 100), (512, 101), no_op=None), np.float32([[[256, 100.5]] * 5] * 64)
    near = around(spec, reference, 0.1)
    np.testing.assert_array_equal(near[:, 0], reference)
    moved = abs(near[:, 1:] - reference[:, None]) / [256, 0.5]
    assert 0.09 < moved.max() <= 0.1001
    # The sum of two uniform draws has a mean size of a third of its largest.
    assert moved.mean() == pytest.approx(0.1 / 3, rel=0.1)
    anywhere = around(spec, reference, None)
    np.testing.assert_allclose(anywhere.min((0, 1, 2)), [0, 100], atol=2)
    np.testing.assert_allclose(anywhere.mean((0, 1, 2)), [256, 100.5], rtol=0.03)


def families_of(spec, expert):
    names, no_op = family_schedule(spec, 8), np.zeros((64, spec.size), np.float32)
    actions = branch_actions(spec, KEYS, numbered(names), expert, no_op, np.float32(1))
    return dict(zip(names, np.asarray(actions).swapaxes(0, 1), strict=False))


def test_an_arms_families_reach_both_ends_of_a_box_that_is_off_centre():
    found = families_of(box((0.0,), (1.0,)), np.full((64, 5, 1), 0.9, np.float32))
    assert found["random_valid"].max() > 0.95
    assert "orthogonal" not in found


def test_orthogonal_turns_every_axis_of_a_wide_action():
    expert = np.random.default_rng(2).uniform(0.1, 1, (64, 5, 6)).astype(np.float32)
    turned = families_of(box((-1.0,) * 6, (1.0,) * 6), expert)["orthogonal"]
    np.testing.assert_allclose((turned * expert).sum(2), 0, atol=1e-6)
    np.testing.assert_allclose((turned**2).sum(2), (expert**2).sum(2), rtol=1e-5)


def test_the_users_function_gives_the_branches(episodic):
    def steady(rng, observation, actions, count):
        return np.ones((count, *actions.shape)) * np.linspace(-1, 1, count)[:, None, None]

    suite = wp.suite(episodic.Walk(branch_actions=steady), contexts=3, branches=3, horizon=2)
    np.testing.assert_array_equal(suite.actions[2, :, :, 0], [[-1, -1], [0, 0], [1, 1]])
    for wrong, cause in (
        (lambda *given: steady(*given)[1:], r"\[branches, horizon, action\] = \(8, 12, 1\)"),
        (lambda *given: 2 * steady(*given), "numbers from"),
    ):
        with pytest.raises(wp.InputError, match=cause):
            wp.suite(episodic.Walk(branch_actions=wrong), contexts=3)


def test_too_few_choices_for_the_branches_are_refused(episodic):
    with pytest.raises(wp.InputError, match="only 3 different branches"):
        wp.suite(episodic.Walk(discrete=True), horizon=1)


def test_absolute_control_without_a_no_op_is_named_with_its_remedy():
    task = PointMass().task
    action = dataclasses.replace(task.layout.action, control="absolute", no_op=())

    class Absolute(PointMass):
        @property
        def task(self):
            return dataclasses.replace(task, layout=dataclasses.replace(task.layout, action=action))

    with pytest.raises(wp.InputError, match=r"absolute.*Give no_op"):
        wp.suite(Absolute())


def test_stored_starts_are_never_asked_for_past_their_end(episodic):
    asked = []

    class Stored(episodic.Walk):
        takes_any_batch = False

        def max_contexts(self, split):
            return 20

        def starts(self, keys, split, indices, horizon):
            asked.extend(indices)
            return super().starts(keys, split, indices, horizon)

    assert (len(wp.suite(Stored())), max(asked)) == (20, 19)
    with pytest.raises(wp.InputError, match="has 20 stored starts"):
        wp.suite(Stored(), contexts=21)


@pytest.mark.parametrize(
    ("method", "array"),
    [
        ("starts", "history"),
        ("starts", "expert_actions"),
        ("rollout", "states"),
        ("rollout", "rewards"),
    ],
)
def test_a_simulators_wrong_shape_is_named(episodic, method, array):
    def wrong(self, *given):
        right = getattr(episodic.Walk, method)(self, *given)
        return right._replace(**{array: getattr(right, array)[..., None]})

    with pytest.raises(wp.InputError, match=rf"must give \w+\.{array} as \[contexts"):
        wp.suite(type("Wrong", (episodic.Walk,), {method: wrong})(), contexts=3)


def test_a_host_simulators_poses_keep_their_precision(episodic):
    class Precise(episodic.Walk):
        def starts(self, *given):
            starts = super().starts(*given)
            return starts._replace(poses=np.full(starts.poses.shape, 2**40 + 5))

    frames = wp.suite(Precise(), contexts=3).frames
    assert frames._pieces[0][0].history_poses[0, 0, 0] == 2**40 + 5
