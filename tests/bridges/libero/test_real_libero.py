"""The real LIBERO, wherever WAMPROBE_LIBERO_PYTHON names its environment."""

from pathlib import Path

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.libero import pilot, shipped_data
from wamprobe_jax.bridges.libero.processes import Workers
from wamprobe_jax.bridges.libero.simulator import LiberoSimulator
from wamprobe_jax.bridges.libero.tasks import TASKS
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.datasets import write_dataset
from wamprobe_jax.datasets.manifest import read_manifest
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.runtime.config import resolve

pytestmark = pytest.mark.integration
CONFIG = Path(__file__).parents[3] / "configs/benchmarks/libero_cf_mini.yaml"
STEPS = 6


@pytest.fixture(scope="module")
def soup(libero_workers):
    return LiberoSimulator("soup-in-basket", libero_workers, image_size=64)


@pytest.fixture(scope="module")
def episode(soup):
    return soup.episodes("test", [0], tail=1)[0]


@pytest.fixture(scope="module")
def closing(episode):
    """The step at which the fingers first touch the can, while they are still closing."""
    step = episode["touching"].argmax()
    opening = episode["fingers"][:, 0] - episode["fingers"][:, 1]
    assert episode["grip_command"][step] == 1
    assert opening[step + 1] < opening[step] < opening[step - 1]
    return step


def final_snapshots(soup, snapshot, branches):
    """Whole simulator states, in float64."""
    return soup.advance(np.tile(snapshot, (len(branches), 1)), branches).state


@pytest.mark.parametrize("moment", ["free", "closing"])
def test_restoring_is_exact(soup, episode, closing, moment):
    step = closing if moment == "closing" else 5
    snapshot, expert = episode["snapshot"][step], episode["action"][step : step + STEPS]
    no_rotation = expert * np.array([[-1, -1, -1, 0, 0, 0, 1]], np.float32)
    branches = np.stack([expert, -expert, no_rotation])

    np.testing.assert_array_equal(final_snapshots(soup, snapshot, branches[:2, :0]), [snapshot] * 2)
    forward = final_snapshots(soup, snapshot, branches)
    assert len(np.unique(forward, axis=0)) == 3
    np.testing.assert_array_equal(final_snapshots(soup, snapshot, branches[2:]), forward[2:])
    np.testing.assert_array_equal(final_snapshots(soup, snapshot, branches[::-1]), forward[::-1])
    # The episode itself was never restored.
    np.testing.assert_array_equal(forward[0], episode["snapshot"][step + STEPS])


def test_a_snapshot_restores_in_a_new_process(episode, closing):
    fresh = LiberoSimulator("soup-in-basket", Workers())
    actions = episode["action"][None, closing : closing + STEPS]
    (after,) = final_snapshots(fresh, episode["snapshot"][closing], actions)
    np.testing.assert_array_equal(after, episode["snapshot"][closing + STEPS])


def test_the_no_op_holds_a_lifted_can_and_opening_drops_it(soup, episode):
    step = np.argmax(episode["soup"][:, 2] > 0.2)
    actions = np.zeros((1, 2, 12, 7))
    actions[0, 0] = soup.task.layout.no_op(soup.states(episode)[step], np)
    actions[0, 1, :, 6] = -1
    states = soup.rollout(episode["snapshot"][step][None], actions).states
    held, dropped = states[0, :, -1, soup.task.layout.columns("soup")][:, 2]
    assert held > 0.2
    assert dropped < 0.1


def test_a_snapshot_of_another_size_is_refused(soup, episode):
    with pytest.raises(InputError, match="another task"):
        soup.rollout(episode["snapshot"][:1, :-1], np.zeros((1, 1, 1, 7)))


def test_a_blown_up_branch_is_marked_and_the_next_is_not(soup, episode):
    snapshots = episode["snapshot"][:2].copy()
    snapshots[0, 1] = 1e12  # the first joint's angle
    assert soup.rollout(snapshots, np.zeros((2, 1, 1, 7))).unstable.tolist() == [[True], [False]]


def test_frames_are_upright(soup, episode):
    """Lifting the can must move it toward row 0, and the wrist camera must follow the hand."""
    low = episode["pose"][0]
    raised, hidden = low.copy(), low.copy()
    height = 11  # the can's, after 9 robot joints and its own x and y
    raised[height] += 0.1
    hidden[height] -= 5.0
    *frames, empty = soup.render(np.stack([low, raised, hidden]), "agentview", (96, 128))
    assert empty.shape == (96, 128, 3)
    low_row, raised_row = (
        np.median(np.nonzero(np.abs(frame - empty.astype(int)).max(-1) > 40)[0]) for frame in frames
    )
    assert raised_row < low_row - 3
    first, later = soup.render(episode["pose"][[0, 30]], "wrist", (64, 64)).astype(int)
    assert np.abs(first - later).mean() > 5


def test_a_rebuilt_subset_matches_the_shipped_data(libero_workers, tmp_path):
    """Two episodes of one task, through the builder, from the committed config."""
    entry = {"source": str(CONFIG), "options": {"tasks": "bowl-on-plate", "processes": 1}}
    source = load_benchmark(resolve(benchmark=[entry], contexts=8).benchmark[0])
    write_dataset(source, tmp_path)
    rebuilt = wp.suite(tmp_path)
    shipped = wp.suite("libero-cf-mini", task="bowl-on-plate").take(slice(8))
    np.testing.assert_array_equal(rebuilt.contexts.ids, shipped.contexts.ids)
    np.testing.assert_array_equal(rebuilt.successes, shipped.successes)
    # The same machine gives equal bits. Another rounds otherwise, and contact amplifies that in a
    # few branches, so the bound is on 95% of them.
    for name in ("actions", "futures"):
        errors = np.abs(getattr(rebuilt, name) - getattr(shipped, name)).max((2, 3))
        assert np.quantile(errors, 0.95) < 1e-4, name


@pytest.mark.parametrize("name", TASKS)
def test_each_scene_is_the_shipped_one_and_replays_a_stored_branch(libero_workers, name):
    simulator = LiberoSimulator(name, libero_workers)
    recipes = read_manifest(shipped_data())[0].recipe["simulators"]
    (stored,) = (recipe for recipe in recipes if recipe["world"] == simulator.recipe["world"])
    for key in ("scene_sha256", "problem_sha256", "initial_states_sha256"):
        assert simulator.recipe[key] == stored[key]
    chunks = load_benchmark(resolve(benchmark="libero-cf-mini").benchmark[0]).chunks(snapshots=True)
    suite = next(chunk for chunk in chunks if chunk.task.name == name).take(slice(2, 3))
    replayed = simulator.rollout(simulator.restore(suite.snapshots), suite.actions[:, 1:2])
    np.testing.assert_allclose(replayed.states, suite.futures[:, 1:2], rtol=0, atol=1e-4)


def test_pixel_baselines_are_told_apart(libero_workers):
    options = {"tasks": "push-plate", "processes": 1, "image_size": 64}
    result = wp.evaluate(
        ["pixel-oracle", "pixel-copy-last"],
        {"source": "libero", "options": options},
        contexts=2,
        branches=3,
        horizon=2,
        metrics="cda",
    )
    scores = {
        k: v["metrics"]["cda"]["mean"] for k, v in result.summary["results"]["libero"].items()
    }
    assert scores == pytest.approx({"pixel-oracle": 1, "pixel-copy-last": 0}, abs=1e-5)


@pytest.mark.parametrize("case", pilot.PILOTS, ids=lambda case: case.scene.suite)
def test_the_published_pilot_is_reproduced(libero_workers, case):
    assert pilot.repeat(libero_workers, case) == pytest.approx(case.published, abs=1e-6)


def test_linear_colours_brighten_the_floor_and_outlast_a_restore_and_a_reload(soup):
    linear, workers = soup.with_colours("linear"), soup.workers
    start = {"seed": 0, "initial_state": 0, "settle": 0}
    still = np.zeros((1, 1, 7), np.float32)

    def frame(simulator):
        """After a reset and a restore."""
        snapshot = workers.call(simulator.scene, "start", **start)
        moved = simulator.advance(snapshot[None], still)
        return moved.states, simulator.render(moved.poses[0, 0], "agentview", (64, 64))

    (states, bright), (_, again) = frame(linear), frame(linear)
    usual_states, dark = frame(soup)
    # The same worker has now loaded the model anew, twice.
    np.testing.assert_array_equal([again, frame(linear)[1]], [bright, bright])
    np.testing.assert_array_equal(states, usual_states)
    red = [own[-8:, :, 0].mean() for own in (dark, bright)]  # The floor, nearest the camera.
    assert red[1] > 1.2 * red[0]
