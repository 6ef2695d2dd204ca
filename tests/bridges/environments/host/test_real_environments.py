"""The real packages, through `evaluate` and `mpc`, beside their own uninterrupted episodes."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.storage.episodes import read_episodes

pytestmark = pytest.mark.integration
SIZES = {"contexts": 4, "branches": 4, "horizon": 8}
PLANNING = {"episodes": 2, "steps": 6, "candidates": 8, "horizon": 4, "iterations": 1}
PUSHT_PYTHON = os.environ.get("WAMPROBE_PUSHT_PYTHON")
needs_pusht = pytest.mark.skipif(not PUSHT_PYTHON, reason="WAMPROBE_PUSHT_PYTHON is not set")
PLAIN_PUSHT = """
import json, sys, gymnasium, gym_pusht, numpy as np
env, runs = gymnasium.make("gym_pusht/PushT-v0", obs_type=sys.argv[1]), []
for seed, lead, branch in json.load(sys.stdin):
    env.reset(seed=seed)
    steps = [env.step(action) for action in np.array(lead + branch, np.float32)][len(lead):]
    runs.append([[*np.ravel(step[0]), step[1]] for step in steps])
np.save(sys.argv[2], runs)
"""


def branches_of(env, suite):
    """Each branch's place, its reset seed, the actions that lead up to it, and its own."""
    for n, name in enumerate(suite.contexts.ids):
        seed, lead, _ = env.lead_up(name)
        for k in range(suite.actions.shape[1]):
            yield (n, k), seed, lead, suite.actions[n, k]


def check_branch(suite, place, observations, rewards):
    valid = suite.valid[place]
    assert valid.sum() == len(rewards)
    np.testing.assert_array_equal(suite.futures[place][valid], np.float32(observations))
    np.testing.assert_array_equal(suite.rewards[place][valid], np.float32(rewards))


def played(env, model="oracle", **options):
    """The episodes of the model and of random choices."""
    with tempfile.TemporaryDirectory() as folder:
        result = wp.mpc(model, env, references=["random"], output=Path(folder, "run"), **options)
        return {name: own for _, name, own in read_episodes(result.folder / "episodes")}


def check_commands(env):
    models = ["pixel-oracle", "pixel-copy-last"] if env.cameras else ["copy-last", "oracle"]
    metric = "psnr" if env.cameras else "ade"
    found = wp.evaluate(models, env, metrics=[metric], **SIZES).scalars()
    higher, lower = (found[f"{env.name}/{model}/{metric}"] for model in models)
    assert higher > lower
    assert env.cameras or lower == 0
    oracle = "pixel-oracle" if env.cameras else "oracle"
    episodes = played(env, oracle, **PLANNING)
    assert episodes[oracle].lengths.min() > 0
    np.testing.assert_array_equal(episodes[oracle].states[:, 0], episodes["random"].states[:, 0])


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "LunarLander-v3", "Hopper-v5", "Ant-v5", "Reacher-v5"]
)
def test_gymnasiums_own(name, plain):
    if name.startswith("Lunar"):
        pytest.importorskip("Box2D")
    with wp.from_gymnasium(name, episode_steps=100) as env:
        suite, theirs = wp.suite(env, **SIZES), gym.make(name)
        for place, seed, lead, actions in branches_of(env, suite):
            truth, t = plain(theirs, seed, [*lead, *actions]), len(lead)
            check_branch(suite, place, truth.observations[t + 1 :], truth.rewards[t:])
        check_commands(env)


@pytest.mark.parametrize(("domain", "task"), [("walker", "walk"), ("reacher", "easy")])
def test_dm_control(domain, task, monkeypatch):
    """Reacher keeps its goal in the model, and not in the data."""
    monkeypatch.setenv("MUJOCO_GL", "disable")
    control = pytest.importorskip("dm_control.suite")
    limit = {"time_limit": 0.5}
    with wp.from_dm_control(domain, task, make={"task_kwargs": limit}) as env:
        suite = wp.suite(env, **SIZES)
        for place, seed, lead, actions in branches_of(env, suite):
            theirs = control.load(domain, task, task_kwargs={"random": seed, **limit})
            theirs.reset()
            moves = np.vstack([lead, actions])[: env.episode_steps]
            steps = [theirs.step(action) for action in moves][len(lead) :]
            seen = [np.hstack(list(step.observation.values())) for step in steps]
            check_branch(suite, place, seen, [step.reward for step in steps])
            assert steps[-1].last() == (len(moves) == env.episode_steps)
        assert not suite.terminated.any()
        assert [field.name for field in suite.task.layout.fields] == list(steps[0].observation)
        if domain == "walker":
            check_commands(env)


@needs_pusht
@pytest.mark.parametrize("shows", ["state", "pixels"])
def test_pusht_in_a_python_of_its_own(shows, tmp_path):
    options = {"python": PUSHT_PYTHON, "make": {"obs_type": shows}, "episode_steps": 40}
    with wp.from_gymnasium("gym_pusht/PushT-v0", **options) as env:
        suite = wp.suite(env, **SIZES)
        runs = [[s, lead.tolist(), own.tolist()] for _, s, lead, own in branches_of(env, suite)]
        command = [PUSHT_PYTHON, "-c", PLAIN_PUSHT, shows, tmp_path / "truth.npy"]
        subprocess.run(command, input=json.dumps(runs), text=True, check=True)
        truth = np.load(tmp_path / "truth.npy").reshape(*suite.valid.shape, -1).astype(np.float32)
        np.testing.assert_array_equal(suite.rewards, truth[..., -1])
        assert "successes" in env.gives
        if shows == "state":
            np.testing.assert_array_equal(suite.futures, truth[..., :-1])
            check_commands(env)
        else:
            frames = suite.future_frames("pixels", (96, 96), range(1, SIZES["horizon"] + 1))
            np.testing.assert_array_equal(np.reshape(frames, truth[..., 1:].shape), truth[..., :-1])
            assert suite.futures is None
            check_commands(env)


@needs_pusht
def test_pusht_beside_us_needs_only_its_id(tmp_path):
    (packages,) = Path(PUSHT_PYTHON).parents[1].glob("lib/*/site-packages")
    # gym-pusht needs its pymunk 6 to come before the pymunk 7 of stable-worldmodel's tests.
    (tmp_path / "pymunk").symlink_to(packages / "pymunk")
    path = os.pathsep.join([str(tmp_path), *filter(None, sys.path), str(packages)])
    flags = [
        "--model=oracle",
        "--metrics=ade",
        "--output=out",
        *(f"--{k}={v}" for k, v in SIZES.items()),
    ]
    done = subprocess.run(
        [sys.executable, "-m", "wamprobe_jax", "run", "--benchmark=gym:gym_pusht/PushT-v0", *flags],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "PushT-v0 is restored by a fork" in (tmp_path / "out/summary.json").read_text()


def test_the_oracle_balances_cartpole():
    episodes = played("gym:CartPole-v1", episodes=2, steps=200)
    assert episodes["oracle"].returns.tolist() == [200, 200]
    assert episodes["random"].returns.max() < 100


def test_closed_loop_returns_on_hopper_are_gymnasiums_own_sums(plain):
    with wp.from_gymnasium("Hopper-v5") as env:
        episodes = played(env, **{**PLANNING, "steps": 80})
    for own in episodes.values():
        for name, actions, total, steps in zip(
            own.ids, own.actions, own.returns, own.lengths, strict=True
        ):
            truth = plain(gym.make("Hopper-v5"), env.reset_seed(name), actions)
            assert len(truth.rewards) == steps
            assert total == pytest.approx(truth.rewards.sum(), rel=1e-6)
    assert episodes["random"].terminated.all()


def test_ants_logged_joints_are_restored_with_their_forces(tmp_path):
    theirs, rng, rows = gym.make("Ant-v5"), np.random.default_rng(0), []
    observation, _ = theirs.reset(seed=3)
    for action in rng.uniform(-0.3, 0.3, (30, 8)).astype(np.float32):
        data = theirs.unwrapped.data
        rows.append((observation, action, data.qpos.copy(), data.qvel.copy()))
        observation = theirs.step(action)[0]
    log = dict(
        zip(("obs", "actions", "qpos", "qvel"), map(np.array, zip(*rows, strict=True)), strict=True)
    )
    np.savez(tmp_path / "ant.npz", **log)
    with wp.from_gymnasium("Ant-v5", episodes_path=tmp_path / "ant.npz", episode_steps=40) as env:
        suite = wp.suite(env, branches=4, horizon=8)
    steps = abs(suite.initial[:, None] - log["obs"]).sum(2).argmin(1)
    assert sorted(steps) == list(range(3, 30))
    np.testing.assert_allclose(suite.initial, log["obs"][steps], atol=1e-5)
    np.testing.assert_array_equal(suite.actions[:, 0, 0], log["actions"][steps])
    assert abs(log["obs"][steps, 27:]).max() > 0.5


@pytest.mark.parametrize("name", ["InvertedPendulum-v5", "LunarLander-v3"])
def test_rendered_frames_are_those_of_an_episode_that_is_watched(name, tmp_path):
    if name.startswith("Lunar"):
        pytest.importorskip("Box2D")
    size = (400, 600) if name.startswith("Lunar") else (32, 32)
    with wp.from_gymnasium(name, render=size, history=2, episode_steps=12, processes=1) as env:
        suite = wp.suite(env, contexts=2, branches=2, horizon=2)
        seed, lead, _ = env.lead_up(suite.contexts.ids[1])
    moves = np.concatenate([lead, suite.actions[1, 1, :1].reshape(1, *lead.shape[1:])])
    script = f"""if True:
        import gymnasium, numpy as np
        size = {{"width": 32, "height": 32}} if {size[0] == 32} else {{}}
        env = gymnasium.make({name!r}, render_mode="rgb_array", **size)
        env.reset(seed=0), env.render(), env.reset(seed={seed}), env.render()
        frames = [(env.step(move), env.render())[1] for move in np.array({moves.tolist()})]
        np.save({str(tmp_path / "truth.npy")!r}, frames[-2:])
    """
    variables = {"MUJOCO_GL": "egl", "SDL_VIDEODRIVER": "dummy", **os.environ}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True, capture_output=True)
    before, after = np.load(tmp_path / "truth.npy")
    np.testing.assert_array_equal(suite.history_frames("render", size)[1, -1], before)
    np.testing.assert_array_equal(suite.future_frames("render", size, [1])[1, 1, 0], after)
    assert (before != after).any()


def test_mujoco_observed_through_a_camera_has_frames_and_no_state():
    def make():
        env = gym.make("InvertedPendulum-v5", render_mode="rgb_array", width=24, height=24)
        return gym.wrappers.AddRenderObservation(env)

    with wp.from_gymnasium(make, history=2, episode_steps=3, processes=1) as env:
        suite = wp.suite(env, contexts=2, branches=2, horizon=3)
    assert (env.cameras, suite.futures) == ({"pixels": (24, 24)}, None)
    assert "a full copy" in env.notes[0]
    assert env.recipe.get("repeatable", True)
    assert np.ptp(suite.future_frames("pixels", (24, 24), [1]), axis=(3, 4)).min() > 0


def test_ants_own_setter_is_refused():
    with pytest.raises(wp.InputError, match=r"its own setter: off by (?!.*e-)"):
        wp.from_gymnasium("Ant-v5", restore="setter", episode_steps=30, processes=1)


def test_a_dataset_of_an_environment_scores_as_the_live_one(tmp_path):
    with wp.from_gymnasium("Pendulum-v1", episode_steps=20) as env:
        wp.write_dataset({"source": env, **SIZES}, tmp_path / "data")
        stored = next(iter(wp.open_dataset(tmp_path / "data").chunks(snapshots=True)))
        again = env.rollout(env.restore(stored.snapshots), stored.actions)
    np.testing.assert_array_equal(again.states, stored.futures)
    assert not [a for a, b in itertools.combinations(stored.initial.tolist(), 2) if a == b]
