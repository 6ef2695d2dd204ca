"""The shared rollout and the suites made with it, on a world small enough to solve by hand."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.suite import SPLITS, concatenate
from wamprobe_jax.core.task import Criterion, Task
from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.simulation.rollout import Running, WorldSimulator, rollout

TRACED_STEPS = []


@dataclass(frozen=True)
class Line:
    """x moves by the action plus noise, and becomes NaN below `cliff`."""

    cliff: float = -1e9
    history: int = 3

    task = Task(
        "line",
        Layout(
            (Field("x", role="effector"), Field("goal", role="setting")),
            ActionSpec("push", ("x",), (-1.0,), (1.0,), usual_range=0.5),
        ),
        "-abs(x - goal)",
        Criterion("past", "x > goal"),
    )
    version, noise_size, phases, cameras, tracker = 1, 1, ("free",), (), None

    def reset(self, key, split):
        return {"x": jnp.float32(0), "goal": jax.random.key_data(key)[0] / 2.0**32}

    def step(self, state, action, noise):
        TRACED_STEPS.append(self)
        x = state["x"] + action[0] + 0.01 * noise[0]
        return {**state, "x": jnp.where(x < self.cliff, jnp.nan, x)}

    def observe(self, state):
        return jnp.stack([state["x"], state["goal"]])

    def pose(self, state):
        return 10 * state["x"][None]

    def render(self, pose, camera, size):
        return jnp.full((*size, 3), jnp.round(pose[0]), jnp.uint8)

    def visible(self, state):
        return jnp.array([state["x"] < 0.1, True])

    def lead_in(self, state):
        return jnp.array([0.2])

    def expert(self, state):
        return jnp.array([0.4])

    def phase(self, state):
        return jnp.int32(0)


class SmallBatches(WorldSimulator):
    def batch_size(self, branches, horizon):
        return 16


SIMULATOR = SmallBatches(Line())


def benchmark(simulators=(SIMULATOR,), **options):
    return GeneratedBenchmark("line", simulators, **{"contexts": 40, "horizon": 4, **options})


def suite(*simulators, **options):
    return concatenate(list(benchmark(*simulators, **options).chunks(snapshots=True)))


def noise_of(group):
    return group.futures[..., 0] - group.initial[:, :1, None] - group.actions[..., 0].cumsum(-1)


def test_the_history_leads_to_the_start_and_is_zero_where_hidden():
    group = suite()
    # 0.06 is over four standard deviations of two steps' noise.
    np.testing.assert_allclose(group.initial[:, 0], 0.4, atol=0.06)
    np.testing.assert_allclose(group.past_actions, np.full((40, 2, 1), 0.2))
    assert (group.visible[..., 0] == [True, False, False]).all()
    assert not group.history[..., 0].any()
    expected = -np.abs(group.futures[..., 0] - group.futures[..., 1]).sum(-1)
    np.testing.assert_allclose(group.returns, expected, atol=1e-5)


def test_frames_show_the_poses_of_the_steps_asked_for():
    group = suite().take(np.array([33, 2]))
    frames = group.future_frames("front", (2, 2), (1, 4))
    np.testing.assert_array_equal(
        frames[:, 1, :, 0, 0, 0], (10 * group.futures[:, 1, ::3, 0]).round()
    )
    assert group.history_frames("front", (2, 2))[0, :, 0, 0, 0].tolist() == [0, 2, 4]


def test_branches_share_noise_but_contexts_and_steps_do_not():
    noise = noise_of(suite())
    assert np.ptp(noise, axis=1).max() < 1e-5
    draws = np.diff(noise[:, 0], prepend=0)
    for axis in (0, 1):
        assert draws.std(axis, ddof=1).mean() == pytest.approx(0.01, rel=0.25)


def test_a_restored_snapshot_repeats_its_futures_exactly():
    group = suite().take(slice(16))
    state = SIMULATOR.restore(group.snapshots)
    np.testing.assert_array_equal(SIMULATOR.snapshot(state), group.snapshots)
    np.testing.assert_array_equal(SIMULATOR.rollout(state, group.actions).states, group.futures)
    with pytest.raises(InputError, match=r"\[N, 20\] uint8"):
        SIMULATOR.restore(group.snapshots[:, 1:])


def test_a_rollout_can_be_resumed_inside_jit():
    group = suite().take(slice(16))
    start, middle = SIMULATOR.restore(group.snapshots), group.futures[:, 1, 1]
    state = Running({"x": middle[:, 0], "goal": middle[:, 1]}, start.noise_key, start.time + 2)
    resumed = jax.jit(lambda *inputs: rollout(Line(), *inputs))(state, group.actions[:, 1:2, 2:])
    np.testing.assert_allclose(resumed.states, group.futures[:, 1:2, 2:], atol=1e-6)


def test_a_context_follows_from_its_id_and_the_seed_alone():
    few, many = suite(contexts=5), suite(splits=("train", "test"), contexts=80).take(slice(40, 45))
    np.testing.assert_array_equal(few.contexts.ids, many.contexts.ids)
    for name in ("initial", "actions", "futures", "snapshots"):
        np.testing.assert_array_equal(getattr(few, name), getattr(many, name))
    assert not np.isin(suite(contexts=5, seed=1).initial, few.initial).any()


def test_splits():
    group = suite(splits=SPLITS, contexts=62, horizon=2)
    splits = group.contexts.splits
    assert [np.sum(splits == split) for split in SPLITS] == [11, 11, 10, 10, 10, 10]
    assert len(set(group.contexts.ids)) == len(set(group.initial[:, 1])) == 62
    np.testing.assert_array_equal(
        group.valid[:, 0].sum(-1), np.where(splits == "long_horizon", 4, 2)
    )
    largest = np.abs(group.actions).max((1, 2, 3))
    np.testing.assert_array_equal(largest > 0.5, splits == "ood_action_scale")


def test_a_shorter_history_is_padded_as_hidden():
    _, short = benchmark((SIMULATOR, SmallBatches(Line(history=2))), contexts=4).chunks()
    assert short.visible[0, :, 1].tolist() == [False, True, True]
    np.testing.assert_allclose(short.past_actions[0, :, 0], [0, 0.2])


def test_a_branch_that_blows_up_is_masked_alone():
    group = suite((SmallBatches(Line(cliff=-0.5)),))
    np.testing.assert_array_equal(group.unstable, (suite().futures[..., 0] < -0.5).any(-1))
    assert 0 < group.unstable.mean() < 1
    np.testing.assert_array_equal(group.valid.any(-1), ~group.unstable)
    assert np.isfinite(group.futures).all()


def test_new_seeds_sizes_and_splits_do_not_retrace():
    suite()
    TRACED_STEPS.clear()
    suite((SmallBatches(Line()),), seed=7, contexts=51, splits=("train", "ood_action_scale"))
    assert not TRACED_STEPS


def test_identity_follows_the_recipe():
    changes = [{}, {"seed": 1}, {"horizon": 5}, {"simulators": (SmallBatches(Line(cliff=0.0)),)}]
    assert len({benchmark(**change).info.identity for change in changes}) == 4
    assert benchmark((SmallBatches(Line()),)).info.identity == benchmark().info.identity
    assert benchmark().training(7).info.splits == ("train",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"branches": 1}, "branches must be from 2"),
        ({"contexts": 0}, "contexts must be from 1"),
        ({"branches": 16_000, "horizon": 4000}, "branches times horizon"),
        ({"splits": ("tset",)}, "test"),
        ({"splits": ("test", "test")}, "twice"),
        ({"splits": ()}, "at least one"),
    ],
)
def test_impossible_requests_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        benchmark(**options)
