"""What every toy world must do."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from wamprobe_jax.catalog.benchmarks import ARCADE_GAMES
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import EXPERT, NO_OP
from wamprobe_jax.toysim.pointmass import PointMass

WORLDS = ["pointmass", "blockpush", "gripper-catch", "occluded-object"]
RULES = ["first-contact", "near-miss", "catch", "release", "reappear"]
ALL = WORLDS + [f"scenario-{rule}" for rule in RULES]
GAMES = [
    pytest.param(f"arcade-{name}", marks=[] if name == "pong" else pytest.mark.integration)
    for name in ARCADE_GAMES
]
# A few float32 roundings of positions near 1.
ROUNDING = 1e-5


def resets(world, split):
    keys = jax.random.wrap_key_data(np.arange(1000, dtype=np.uint32).reshape(-1, 2))
    return jax.vmap(lambda key: world.reset(key, split))(keys)


def paths(suite):
    """[N, K, 1 + H, D] states from the start on."""
    start = np.broadcast_to(suite.initial[:, None, None], suite.futures[:, :, :1].shape)
    return np.concatenate([start, suite.futures], axis=2)


def mean_spearman(suite, futures):
    scores = suite.task.layout.evaluate(suite.task.reward, futures, np).sum(-1)
    ranks = (stats.rankdata(values.round(4), axis=1) for values in (scores, suite.returns))
    return stats.pearsonr(*ranks, axis=1).statistic.mean()


@pytest.mark.parametrize("name", ALL + GAMES)
def test_contract(toy, name):
    world, suite = toy(name)
    task, layout, states = world.task, world.task.layout, paths(suite)
    assert task.name == name.removeprefix("scenario-")
    assert task.instruction
    assert suite.futures.shape == (1000, 8, 12, layout.size)
    assert suite.history.shape == (1000, world.history, layout.size)
    assert states.dtype == np.float32
    assert np.isfinite(states).all()
    assert set(suite.contexts.phases) <= set(world.phases)
    assert not np.ptp(states[..., layout.column_mask("setting")], axis=2).any()
    assert not suite.unstable.any()
    assert (suite.actions >= layout.action.low).all()
    assert (suite.actions <= layout.action.high).all()


@pytest.mark.parametrize("name", ALL)
def test_the_effector_goes_where_it_is_sent_and_through_nothing(toy, name):
    world, suite = toy(name)
    task, layout, states = world.task, world.task.layout, paths(suite)
    assert np.abs(suite.actions[..., :2]).max() <= layout.action.usual_range + ROUNDING

    limits, effector = layout.fields[0], states[..., layout.columns("effector")]
    low, high = np.float32(limits.low), np.float32(limits.high)
    commanded = effector[:, :, :-1] + task.kinematics.gain * suite.actions[..., :2]
    np.testing.assert_allclose(effector[:, :, 1:], np.clip(commanded, low, high), atol=ROUNDING)
    for contact in task.contacts:
        assert layout.evaluate(contact.gap, states, np).min() > -ROUNDING


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("x64", [False, True])
def test_a_noisy_step_keeps_the_state_in_float32(toy, name, x64):
    world = dataclasses.replace(toy(name)[0], noise=0.1)
    assert toy(name)[0].noise_size == 0 < world.noise_size

    def step(key):
        state = world.reset(key, "test")
        after = world.step(state, world.expert(state), jnp.ones(world.noise_size, jnp.float32))
        return after.effector, world.observe(after), world.lead_in(after)

    with jax.enable_x64(x64):
        shapes = jax.tree.leaves(jax.eval_shape(step, jax.random.key(0)))
    assert {leaf.dtype.name for leaf in shapes} == {"float32"}


@pytest.mark.parametrize("name", WORLDS)
def test_contexts_and_branches_vary(toy, name):
    world, suite = toy(name)
    assert np.ptp(suite.initial[:, world.task.layout.column_mask("setting")], axis=0).min() > 0.015
    assert np.mean(np.ptp(suite.returns, axis=1) > world.task.tolerance) >= 0.9
    for phase in world.phases:
        assert np.mean(suite.contexts.phases == phase) > 0.15
    for contact in world.task.contacts:
        gaps = world.task.layout.evaluate(contact.gap, suite.futures, np)
        touches = (gaps <= contact.margin).any(-1)
        assert np.mean(touches.any(1) & ~touches.all(1)) >= 0.5


@pytest.mark.parametrize("name", WORLDS)
def test_the_expert_succeeds_and_holding_still_does_not(toy, name):
    world, suite = toy(name)
    assert suite.successes[:, EXPERT].mean() > 0.8
    assert suite.successes[:, NO_OP].mean() < 0.05

    advance = jax.jit(jax.vmap(lambda state: world.step(state, world.expert(state), None)))
    for split in ("test", "ood_object", "ood_layout"):
        state = resets(world, split)
        for _ in range(40):
            state = advance(state)
        last = np.asarray(jax.vmap(world.observe)(state))
        assert world.task.layout.evaluate(world.task.success.condition, last, np).mean() >= 0.95


@pytest.mark.parametrize("name", WORLDS)
def test_mirrored_futures_rank_backwards(toy, name):
    suite = toy(name)[1]
    assert mean_spearman(suite, 2 * suite.futures[:, :1] - suite.futures) < -0.5


def test_the_arm_alone_ranks_pushes_badly(toy):
    suite = toy("blockpush")[1]
    is_block = suite.task.layout.column_mask("object")
    assert mean_spearman(suite, np.where(is_block, suite.futures[:, :1], suite.futures)) < 0.5


@pytest.mark.parametrize("name", ["pointmass", "blockpush", "gripper-catch"])
def test_the_observed_state_is_markov(toy, name):
    world, suite = toy(name)
    structure = jax.tree.structure(jax.eval_shape(lambda: world.reset(jax.random.key(0), "test")))

    def step(observed, action):
        unobserved = [jnp.nan] * (structure.num_leaves - len(observed))
        state = jax.tree.unflatten(structure, [*observed, *unobserved])
        return world.observe(world.step(state, action, None))

    before = paths(suite)[:, :, :-1]
    flat = (array.reshape(-1, array.shape[-1]) for array in (before, suite.actions))
    after = jax.jit(jax.vmap(step))(*flat).reshape(before.shape)
    np.testing.assert_allclose(after, suite.futures, atol=ROUNDING)


def pushing_angle(state):
    return -(state.block - state.effector).unit.dot((state.goal - state.block).unit)


@pytest.mark.parametrize(
    ("name", "split", "quantity"),
    [
        ("pointmass", "ood_object", lambda s: s.goal_radius),
        ("pointmass", "ood_layout", lambda s: (s.goal - s.effector).length),
        ("blockpush", "ood_object", lambda s: s.block_radius),
        ("blockpush", "ood_object", lambda s: s.friction),
        ("blockpush", "ood_layout", pushing_angle),
        ("gripper-catch", "ood_object", lambda s: s.ball_radius),
        ("gripper-catch", "ood_layout", lambda s: abs(s.goal.x - 0.5)),
        ("occluded-object", "ood_object", lambda s: s.ball_radius),
        ("occluded-object", "ood_object", lambda s: abs(s.ball_velocity.x)),
        ("occluded-object", "ood_layout", lambda s: s.screen.right - s.screen.left),
        (
            "scenario-first-contact",
            "ood_layout",
            lambda s: (s.block - s.effector).length - s.block_radius,
        ),
        ("scenario-near-miss", "ood_layout", lambda s: s.block.x - s.effector.x),
        ("scenario-catch", "ood_layout", lambda s: abs(s.ball.x - s.effector.x)),
        ("scenario-release", "ood_layout", lambda s: s.effector.y),
    ],
)
def test_shifted_splits_draw_from_disjoint_ranges(toy, name, split, quantity):
    usual, shifted = (np.asarray(quantity(resets(toy(name)[0], s))) for s in ("test", split))
    assert usual.max() < shifted.min() or shifted.max() < usual.min()


def test_a_grasp_does_not_slip(toy):
    world, suite = toy("gripper-catch")
    layout, (contact,), states = world.task.layout, world.task.contacts, paths(suite)
    touches = layout.evaluate(contact.gap, states, np) <= contact.margin
    grips = layout.evaluate(contact.grip, states, np)
    kept = touches[..., :-1] & grips[..., :-1] & grips[..., 1:]
    offset = states[..., layout.columns("ball")] - states[..., layout.columns("effector")]
    assert kept.mean() > 0.1
    assert np.abs(np.diff(offset, axis=2)[kept]).max() < ROUNDING


def test_the_history_gives_the_motion_of_a_hidden_ball(toy):
    world, suite = toy("occluded-object")
    ball = world.task.layout.columns("ball")
    hidden = suite.contexts.phases == "hidden"
    np.testing.assert_array_equal(suite.visible[:, -1, ball].any(-1), ~hidden)
    assert not suite.history[hidden, -1, ball].any()
    assert suite.visible[:, :2].all()

    first, second = suite.history[:, 0, ball], suite.history[:, 1, ball]
    straight = first + 17 * (second - first)
    bounced = 1 - np.abs(1 - np.abs(straight))
    # The rounding of one difference, 17 times over.
    np.testing.assert_allclose(suite.futures[:, EXPERT, -1, ball], bounced, atol=1e-5)


@pytest.mark.parametrize("noise", [-0.1, float("nan"), float("inf"), "0.1", True])
def test_bad_noise_is_refused(noise):
    with pytest.raises(InputError, match="noise must be a number from 0 up"):
        PointMass(noise)
