"""The client and the worker's loop, around a stand-in for LIBERO."""

import io
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy.spatial.transform import Rotation

from wamprobe_jax.bridges.libero import experts, pilot
from wamprobe_jax.bridges.libero.simulator import context_step, simulators
from wamprobe_jax.bridges.libero.tasks import TASKS, SceneSpec, layout_of
from wamprobe_jax.bridges.remote import wire
from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.core.model import Capabilities, Provenance
from wamprobe_jax.core.suite import concatenate
from wamprobe_jax.evaluation.run import benchmarks_for
from wamprobe_jax.evaluation.trained_on import elsewhere
from wamprobe_jax.simulation.generated import GeneratedBenchmark

TASK = "soup-in-basket"


@pytest.fixture
def simulator(fake_python):
    (made,) = simulators(tasks=TASK, python_path=fake_python, processes=1, image_size=16)
    yield made
    made.workers.close()


def suite_of(simulator, split="test"):
    benchmark = GeneratedBenchmark("fake", (simulator,), 12, 3, 5, (split,))
    return concatenate(list(benchmark.chunks(snapshots=True)))


def test_branches_start_from_the_last_observed_state(simulator):
    suite = suite_of(simulator)
    moves = 0.012 * np.cumsum(suite.actions[..., :3], axis=2)
    expected = suite.initial[:, None, None, :3] + moves
    np.testing.assert_allclose(suite.futures[..., :3], expected, atol=1e-6)  # float32
    past_moves = np.diff(suite.history[..., :3], axis=1)
    np.testing.assert_allclose(past_moves, 0.012 * suite.past_actions[..., :3], atol=1e-6)


def test_the_no_op_keeps_the_gripper_as_it_was(simulator):
    suite = suite_of(simulator)
    last_command = suite.past_actions[:, -1, 6]
    assert set(last_command) == {-1.0, 1.0}
    np.testing.assert_array_equal(suite.actions[:, 0, :, 6].T, np.tile(last_command, (5, 1)))
    assert not suite.actions[:, 0, :, :6].any()


def test_splits_share_no_episode_and_only_one_is_reworded(simulator):
    suites = {split: suite_of(simulator, split) for split in simulator.splits}
    soup = simulator.task.layout.columns("soup")
    untouched = np.concatenate([suite.initial[::4, soup] for suite in suites.values()])
    assert len(np.unique(untouched, axis=0)) == 9
    assert np.unique(suites["test"].contexts.episodes, return_counts=True)[1].tolist() == [4] * 3
    assert set(suites["test"].contexts.instructions) == {simulator.task.instruction}
    assert set(suites["ood_language"].contexts.instructions) == set(TASKS[TASK].rewordings)


def test_the_number_of_processes_changes_nothing(simulator, fake_python):
    (other,) = simulators(tasks=TASK, python_path=fake_python, processes=3)
    assert other.batch_size(3, 5) == simulator.batch_size(3, 5)
    np.testing.assert_array_equal(suite_of(other).futures, suite_of(simulator).futures)


def test_stored_snapshots_replay_and_advance(simulator):
    suite = suite_of(simulator)
    halfway = simulator.advance(simulator.restore(suite.snapshots), suite.actions[:, 1, :2]).state
    rest = simulator.rollout(halfway, suite.actions[:, 1:2, 2:])
    np.testing.assert_array_equal(rest.states, suite.futures[:, 1:2, 2:])


def test_each_frame_shows_its_own_step(simulator):
    suite = suite_of(simulator).take(slice(8))
    frames = suite.future_frames("wrist", (4, 6), [1, 5])
    assert frames.shape == (8, 3, 2, 4, 6, 3)
    heights = suite.futures[:, :, [0, 4], 2]
    np.testing.assert_allclose(frames[..., 0, 0, 0], 200 * heights, atol=0.501)  # rounded


def test_only_the_branch_that_blew_up_is_unstable(simulator):
    state = simulator.episodes("test", [0], 1)[0]["snapshot"][:1]
    actions = np.zeros((1, 3, 2, 7))
    actions[0, 1] = 1e3
    assert simulator.rollout(state, actions).unstable.tolist() == [[False, True, False]]


def test_the_pilot_measures_mean_pairwise_distance(simulator):
    # Two branches stay, and two move 8 * 0.5 * 0.012 m either way: (4 + 2 + 0) / 6 of that.
    figures = pilot.repeat(simulator.workers, pilot.PILOTS[1])
    assert figures == pytest.approx((0.048, 0.0))


@pytest.mark.parametrize(
    ("actions", "message"),
    [(np.zeros((1, 2, 3, 6)), r"\[1, K, H, 7\]"), (np.full((1, 2, 3, 7), np.nan), "not finite")],
)
def test_bad_actions_are_refused(simulator, actions, message):
    with pytest.raises(InputError, match=message):
        simulator.rollout(np.zeros((1, 7)), actions)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": ["push-plat"]}, "Did you mean 'push-plate'"),
        ({"tasks": [TASK, TASK]}, "each task once"),
        ({"processes": 0}, "processes must be from 1"),
        ({"image_size": 5000}, "image_size must be from"),
    ],
)
def test_bad_options_are_refused(fake_python, options, message):
    with pytest.raises(InputError, match=message):
        simulators(python_path=fake_python, **options)


def test_a_worker_outlives_a_failed_request_and_a_change_of_scene(simulator):
    with pytest.raises(WamprobeError, match=r"(?s)LIBERO failed.*cannot reshape"):
        simulator.rollout(np.zeros((1, 3)), np.zeros((1, 1, 1, 7)))
    assert simulator.workers.call(SceneSpec("other", "scene"), "describe")
    assert simulator.recipe["versions"] == {"fake": "1"}


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 100), st.integers(3, 200))
def test_contexts_lie_in_order_within_their_episode(draw, touch, length):
    steps = [context_step(slot, draw, 2, touch, touch + length) for slot in range(4)]
    assert steps == sorted(steps)
    assert steps[0] >= 2
    assert steps[-1] < touch + length


@given(arrays.arrays(st.sampled_from(["<f8", ">f4", "u1", "?"]), arrays.array_shapes(min_side=0)))
def test_arrays_cross_the_wire_bit_for_bit(array):
    stream = io.BytesIO()
    wire.send(stream, {"array": array.T, "count": np.int64(3)})
    message = wire.receive(io.BytesIO(stream.getvalue()))
    assert (message["array"].dtype, message["array"].shape) == (array.dtype, array.T.shape)
    assert message["array"].tobytes() == array.T.tobytes()
    assert message["count"] == 3
    with pytest.raises(EOFError):
        wire.receive(io.BytesIO(stream.getvalue()[:-1]))


def test_python_objects_do_not_cross_the_wire():
    with pytest.raises(TypeError, match="Cannot send"):
        wire.send(io.BytesIO(), {"code": print})


@pytest.mark.parametrize("sign", [1, -1])
def test_the_hand_turns_toward_its_goal_the_short_way(sign):
    goal = Rotation.from_euler("xz", [np.pi, 0.7])
    error = np.array([0.02, -0.03, 0.05])
    quaternion = sign * (Rotation.from_rotvec(-error) * goal).as_quat(scalar_first=True)
    # The expert takes sin(x) for x, which errs by about x**3 / 24.
    np.testing.assert_allclose(experts._rotation_to_upright(quaternion, 0.7), error, atol=2e-5)


@pytest.mark.parametrize("task", TASKS)
def test_an_expert_gives_up_when_nothing_responds(task):
    random = np.random.default_rng(0)
    fields = layout_of(TASKS[task].scene).fields
    frozen = {field.name: random.uniform(-0.5, 0.5, field.size) for field in fields}
    script = experts.expert(task, lambda: frozen, random)
    phases, actions = zip(*(next(script) for _ in range(600)), strict=True)
    assert phases[-1] == "done"
    assert np.abs(actions).max() <= 1


def test_colours_come_from_the_user_or_else_from_the_models(simulator, fake_python):
    def model(colours):
        origin = Provenance(preprocessing={"libero_colours": colours} if colours else {})
        return types.SimpleNamespace(capabilities=Capabilities("m", provenance=origin))

    def info(source, *colours):
        benchmark = GeneratedBenchmark("fake", (source,), 12, 3, 5, ("test",))
        return benchmarks_for([benchmark], list(map(model, colours)))[0].info

    usual, linear = info(simulator, None), info(simulator, None, "linear")
    assert "colours" not in usual.recipe["simulators"][0]
    assert linear.recipe["simulators"][0]["colours"] == "linear"
    assert linear.identity != usual.identity == info(simulator, "srgb", "linear").identity
    assert info(simulator.with_colours("srgb"), "linear").identity == usual.identity
    assert elsewhere(model("linear").capabilities, linear) is None
    words = elsewhere(model("linear").capabilities, usual)
    assert words == "trained on LIBERO in linear colours, not in srgb"
    with pytest.raises(InputError, match="Unknown kind of colours"):
        simulators(python_path=fake_python, colours="bright")
