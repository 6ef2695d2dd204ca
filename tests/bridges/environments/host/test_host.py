"""Environments on workers, against the same environments stepped in plain Gymnasium."""

import gc
import itertools
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import wamprobe_jax as wp

N, K, H = 6, 3, 8
slow = pytest.mark.integration


def starts_of(env, count=N, *, first=0, at_reset=False):
    keys = np.random.default_rng(0).integers(2**32, size=(first + count, 2), dtype=np.uint32)
    draw = env.episode_starts if at_reset else env.starts
    return draw(keys[first:], "test", first + np.arange(count), H)


def random_actions(*shape):
    return np.random.default_rng(1).random((*shape, 1), np.float32)


def way_to(state):
    return state.address.origin.seed, state.address.actions


def check_branches(env, make, plain):
    """Returns how each branch ended."""
    starts, actions = starts_of(env), random_actions(N, K, H)
    rolled = env.rollout(starts.state, actions)
    for n, k in itertools.product(range(N), range(K)):
        seed, lead = way_to(starts.state[n])
        truth, t = plain(make(), seed, [*lead, *actions[n, k]]), len(lead)
        steps, seen = len(truth.rewards) - t, truth.observations.astype(np.float32)
        np.testing.assert_array_equal(starts.history[n], seen[t - 3 : t + 1])
        np.testing.assert_array_equal(starts.past_actions[n], lead[-3:])
        np.testing.assert_array_equal(rolled.states[n, k, :steps], seen[t + 1 :])
        for name in ("rewards", "terminated", "truncated"):
            np.testing.assert_array_equal(
                getattr(rolled, name)[n, k, :steps], getattr(truth, name)[t:]
            )
    return rolled


def pids(env):
    return [own._process.pid for own in env._crew.pool._workers if own._process]


def are_gone(numbers):
    return not subprocess.run(["ps", "-o", "pid=", *map(str, numbers)], capture_output=True).stdout


@pytest.fixture(scope="module")
def stacked(toys):
    with wp.from_gymnasium(toys.stacked, processes=2) as env:
        yield env


def test_branches_are_uninterrupted_episodes_with_noise_a_stack_and_a_limit(stacked, toys, plain):
    rolled = check_branches(stacked, toys.stacked, plain)
    assert rolled.terminated.any()
    assert rolled.truncated.any()
    np.testing.assert_array_equal(rolled.successes[:, :, 0], rolled.states[:, :, 0, -2] > 5)
    assert "a full copy of its attributes" in stacked.notes[0]
    assert "copy" not in str(stacked.recipe)


def test_a_context_depends_on_neither_its_batch_nor_the_workers(stacked, toys):
    with wp.from_gymnasium(toys.stacked, processes=1, restore="replay") as other:
        assert other.recipe == stacked.recipe
        np.testing.assert_array_equal(
            starts_of(other, 2, first=3).history, starts_of(stacked).history[3:5]
        )


def test_contexts_are_uniform_along_their_episodes(toys):
    def always_the_same_length():
        return toys.Echo(spaces.Discrete(2))

    # Most first draws fall past the end, so this tests the second draw too.
    with wp.from_gymnasium(always_the_same_length, processes=1, episode_steps=60) as env:
        steps = [len(own.address.actions) for own in starts_of(env, 400).state]
    assert (min(steps), max(steps)) == (3, toys.LIMIT - 1)
    assert stats.chisquare(np.bincount(steps)[3:]).pvalue > 0.01


def closed_loop(env, make, plain):
    """Each decision tries enough candidates for the workers to share them."""
    state, actions = starts_of(env, 3, at_reset=True).state, random_actions(3, 40)
    seeds, rewards = [way_to(own)[0] for own in state], []
    for step in range(0, 40, 2):
        candidates = random_actions(3, 16, 2)
        candidates[:, 9] = actions[:, step : step + 2]
        tried = env.rollout(state, candidates)
        moved = env.advance(state, actions[:, step : step + 2])
        np.testing.assert_array_equal(tried.rewards[:, 9], moved.rewards)
        state = env.restore(env.snapshot(moved.state))
        rewards.append(moved.rewards)
    for seed, own, earned in zip(seeds, actions, np.hstack(rewards), strict=True):
        truth = plain(make(), seed, own).rewards
        np.testing.assert_array_equal(earned, np.pad(truth, (0, 40 - len(truth))))


def test_advancing_between_rollouts_and_snapshots_is_one_episode(stacked, toys, plain):
    closed_loop(stacked, toys.stacked, plain)


def test_damaged_snapshots_and_wrong_actions_are_refused(stacked):
    state = starts_of(stacked, 1).state
    snapshots = stacked.snapshot(state)
    for damaged in (snapshots[:, :-1], snapshots[:, :64], 255 - snapshots):
        with pytest.raises(wp.InputError, match="not this environment's, or they are damaged"):
            stacked.restore(damaged)
    with pytest.raises(wp.InputError, match="2 numbers in an action, and the environment takes 1"):
        stacked.rollout(state, np.zeros((1, K, H, 2)))
    snapshots[0, 8] ^= 2
    with pytest.raises(wp.InputError, match="is not the state that was recorded there"):
        stacked.rollout(stacked.restore(snapshots), random_actions(1, K, H))


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("Hidden", {}, "a fork of its process"),
        pytest.param("Hidden", {"restore": "fork"}, "a fork of its process.", marks=slow),
        pytest.param("Hidden", {"restore": "replay"}, "replay from the reset", marks=slow),
        pytest.param("Drift", {"restore": "deepcopy"}, "deepcopy", marks=slow),
        pytest.param("Ageing", {}, "a full copy", marks=slow),
        pytest.param("AgeingLate", {}, "a full copy", marks=slow),
    ],
)
def test_each_way_to_restore_gives_the_same_episodes(toys, plain, kind, options, words):
    make = toys.limited(getattr(toys, kind))
    with wp.from_gymnasium(make, processes=1, **options) as env:
        assert words in env.notes[0]
        assert env.recipe.get("repeatable", True)
        check_branches(env, make, plain)
        closed_loop(env, make, plain)


@slow
@pytest.mark.parametrize("is_given", [False, True])
def test_state_outside_the_process_takes_replay_or_the_users_setter(
    toys, plain, tmp_path, is_given
):
    make = toys.limited(toys.OnDisk, tmp_path)
    options = {"get_state": toys.get_file, "set_state": toys.set_file} if is_given else {}
    with wp.from_gymnasium(make, processes=1, **options) as env:
        assert ("your get_state" if is_given else "replay from the reset") in env.notes[0]
        check_branches(env, make, plain)


@slow
@pytest.mark.parametrize("kind", ["Unseeded", "UnseededAndHidden", "GlobalWind"])
def test_branches_share_randomness_that_is_not_the_environments_own(toys, kind):
    with wp.from_gymnasium(toys.limited(getattr(toys, kind)), processes=2) as env:
        assert env.recipe.get("repeatable", True) == (kind == "GlobalWind")
        assert any("runs will differ" in note for note in env.notes) == (kind != "GlobalWind")
        starts, actions = starts_of(env), random_actions(N, 1, H).repeat(K, 1)
        states = env.rollout(starts.state, actions).states
        moved = env.advance(starts.state, actions[:, 0, :2])
        again = env.rollout(starts.state, actions).states
    np.testing.assert_array_equal(states, np.broadcast_to(again[:, :1], states.shape))
    np.testing.assert_array_equal(moved.states, states[:, 0, :2])
    steps = states[:, 0, 0, 0] - starts.history[:, -1, 0]
    np.testing.assert_allclose(steps, states[:, 0, 0, 1], atol=1e-5)


def test_with_no_way_to_restore_each_error_is_told(toys):
    with pytest.raises(wp.InputError) as refusal:
        wp.from_gymnasium(toys.limited(toys.Entropic), processes=1)
    assert str(refusal.value).count(": off by ") == 4
    assert "its own setter: it has no get_state" in str(refusal.value)
    assert "Give get_state(env) and set_state(env, state)" in str(refusal.value)


def test_a_restore_that_passed_its_test_is_caught_in_the_run(toys):
    with wp.from_gymnasium(toys.limited(toys.RarelyHidden), processes=1) as env:
        state = starts_of(env).state
        with pytest.raises(wp.WamprobeError, match=r"'copy' passed its test, but .* off by"):
            env.rollout(state, np.full((N, K, H, 1), 0.5))


def test_a_failure_is_named_and_leaves_no_process(toys):
    env = wp.from_gymnasium(toys.limited(toys.Fragile), processes=1)
    state = starts_of(env, 1).state
    for action, message in ((0.25, "ZeroDivisionError: the wind dropped"), (0.75, "7.*farewell")):
        assert env.rollout(state, np.zeros((1, K, H, 1))).rewards.any()
        running = pids(env)
        with pytest.raises(wp.WamprobeError, match=f"(?s){message}"):
            env.rollout(state, np.full((1, K, H, 1), action))
        assert running
        assert are_gone(running)


@slow
def test_workers_end_with_their_environment():
    env = wp.from_gymnasium("CartPole-v1", processes=2)
    running = pids(env)
    del env
    gc.collect()
    assert len(running) == 2
    assert are_gone(running)


@pytest.mark.parametrize(
    ("space", "offset", "choices"),
    [
        (spaces.MultiDiscrete([2, 3], start=[5, -1]), [5, -1], (2, 3)),
        pytest.param(spaces.Discrete(3, start=-1), [-1], (3,), marks=slow),
        pytest.param(spaces.MultiBinary([2, 2]), [0] * 4, (2,) * 4, marks=slow),
        pytest.param(spaces.Box(1, 4, (1,), int), [1], (4,), marks=slow),
    ],
)
def test_choices_count_from_0_and_observations_become_fields_and_cameras(
    toys, space, offset, choices
):
    def highest(observation):
        assert observation["image"].shape == (3, 16, 20)
        assert isinstance(observation["pair"], tuple)
        return np.add(offset, choices) - 1

    options = {"processes": 1, "policy": highest, "make": {"action_space": space}}
    with wp.from_gymnasium(toys.Echo, **options) as env:
        starts, size = starts_of(env), len(offset)
        rolled = env.rollout(starts.state, np.zeros((N, K, H, size), np.int32))
    layout, steps = env.task.layout, np.array([len(own.address.actions) for own in starts.state])
    assert layout.action.choices == choices
    assert [(f.name, f.size) for f in layout.fields] == [
        ("action", size),
        ("pair_0", 3),
        ("pair_1", 2),
    ]
    assert (starts.expert_actions == np.subtract(choices, 1)).all()
    assert (rolled.states[:, :, 0, :size] == offset).all()
    np.testing.assert_array_equal(starts.history[:, -1, size : size + 3], np.eye(3)[steps % 3])
    assert env.cameras == {"image": (16, 20)}
    frames = env.render(rolled.poses[:, 0, 0], "image", (8, 10))
    assert frames.shape == (N, 8, 10, 3)
    np.testing.assert_array_equal(frames[:, 4, 5], np.outer(steps + 1, [0, 1, 0]))


@slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spaces.Box(-np.inf, np.inf),), "no finite bounds"),
        ((spaces.Discrete(2), spaces.Text(3)), r"\['pair'\]\[1\] is a Text.*FilterObservation"),
    ],
)
def test_an_unsupported_space_is_named_with_its_remedy(toys, arguments, message):
    with pytest.raises(wp.InputError, match=message):
        wp.from_gymnasium(toys.limited(toys.Echo, *arguments), processes=1)


@slow
@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("CartPol-v1", {}, "Did you mean: `CartPole`"),
        ("no_such_package/Task-v0", {}, "has no package no_such_package.*python="),
        ("ALE/Pong-v0", {}, "has no package ale-py|`v0` for environment `ALE/Pong`"),
        ("no_such_package:Task-v0", {}, "has no module no_such_package.*python="),
        ("CartPole-v1", {"make": {"colour": 1}}, "unexpected keyword argument 'colour'"),
        ("CartPole-v1", {"success": "won"}, "Unknown key in the info of CartPole-v1 'won'"),
        ("CartPole-v1", {"policy": lambda seen: 0.5}, r"action \[0.5\].*whole numbers"),
        ("CartPole-v1", {"policy": lambda seen: 1 / 0}, "(?s)policy failed.*ZeroDivisionError"),
        (lambda: gym.make_vec("CartPole-v1"), {}, "one gymnasium.Env"),
    ],
)
def test_what_a_worker_finds_wrong_is_named(source, options, message):
    with pytest.raises(wp.WamprobeError, match=message):
        wp.from_gymnasium(source, processes=1, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"obs_type": "pixels"}, r"give make=\{'obs_type'"),
        ({"restore": "forks"}, "Did you mean 'fork'"),
        ({"get_state": print}, "get_state needs set_state"),
        ({"render": (0, 8)}, "A side in render must be from 1"),
        ({"processes": 0}, "processes must be from 1"),
        ({"python": "no/such/python"}, "There is no Python at"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(wp.InputError, match=message):
        wp.from_gymnasium("CartPole-v1", **options)


def lean(observation):
    return int(observation[2] + observation[3] > 0)


def torch_policy():
    torch = pytest.importorskip("torch")
    scores = torch.nn.Linear(4, 2, bias=False)
    scores.weight.data = torch.tensor([[0.0, 0, 0, 0], [0, 0, 1, 1]])
    return torch.nn.Sequential(torch.nn.Dropout(0.9), torch.nn.Flatten(), scores)


def jax_policy():
    import jax

    return jax.jit(lambda observation: (observation[2] + observation[3] > 0).astype(int))


class Agent:
    def predict(self, observation, deterministic=False):
        assert deterministic
        return np.array(lean(observation)), None


@slow
@pytest.mark.parametrize("make", [lambda: lean, torch_policy, jax_policy, Agent])
def test_every_kind_of_policy_plays_the_episode_and_the_expert_branch(make):
    policy = make()
    with wp.from_gymnasium("CartPole-v1", policy=policy, processes=1, episode_steps=40) as env:
        starts = starts_of(env)
        futures = env.rollout(starts.state, starts.expert_actions[:, None]).states[:, 0]
        np.testing.assert_array_equal(env.expert_actions(starts.state, H), starts.expert_actions)
    seen = np.hstack([starts.history, futures])[:, :-1]
    taken = np.hstack([starts.past_actions, starts.expert_actions])[..., 0]
    np.testing.assert_array_equal(taken, seen[..., 2] + seen[..., 3] > 0)
    assert getattr(policy, "training", True)
    assert env.recipe.get("repeatable", True)


@slow
def test_a_policys_global_draws_follow_the_context_and_its_own_are_noted():
    def noisy(observation):
        return np.random.randint(2)  # noqa: NPY002

    before, rng = np.random.get_state()[1].copy(), np.random.default_rng()  # noqa: NPY002
    with wp.from_gymnasium("CartPole-v1", policy=noisy, processes=2) as env:
        np.testing.assert_array_equal(
            starts_of(env).history[2:], starts_of(env, 4, first=2).history
        )
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002
    with wp.from_gymnasium("CartPole-v1", policy=lambda _: rng.integers(2), processes=1) as env:
        assert env.recipe["repeatable"] is False
        assert "own memory or generator" in env.notes[1]


@slow
def test_training_the_policy_changes_the_benchmark():
    side = [0]
    with wp.from_gymnasium("CartPole-v1", policy=lambda _: side[0], processes=1) as env:
        before, spreads = env.refreshed().recipe, env.task.layout.fields[0].spread
        assert env.refreshed().recipe == before
        side[0] = 1
        assert env.refreshed().recipe != before
        assert env.task.layout.fields[0].spread != spreads


SCRIPT = """
import gymnasium as gym, wamprobe_jax as wp
from gymnasium.envs.classic_control import CartPoleEnv

class Generous(CartPoleEnv):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 3.0, *rest

print("once")
gym.register("Generous-v0", "__main__:Generous")
for source in ("Generous-v0", lambda: Generous()):
    suite = wp.suite(wp.from_gymnasium(source, processes=1), contexts=2)
    print(suite.task.name, suite.rewards.max())
"""


@slow
def test_a_script_needs_no_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["once", "Generous-v0 3.0", "Generous 3.0"], done.stderr


@pytest.fixture(scope="module")
def cartpole_log(plain):
    actions = np.random.default_rng(0).integers(2, size=(3, 9))
    runs = [plain(gym.make("CartPole-v1"), seed, own) for seed, own in enumerate(actions)]
    return {"actions": actions, "obs": np.stack([own.observations for own in runs])}


@pytest.mark.parametrize("has_seeds", [False, pytest.param(True, marks=slow)])
def test_every_logged_step_is_a_context_once(cartpole_log, tmp_path, has_seeds):
    np.savez(tmp_path / "log.npz", **cartpole_log, **({"seed": np.arange(3)} if has_seeds else {}))
    with wp.from_gymnasium("CartPole-v1", episodes_path=tmp_path / "log.npz", processes=1) as env:
        assert (env.max_contexts("test"), env.max_contexts("train")) == (3 * 6, None)
        starts = starts_of(env, 18)
        state = env.restore(env.snapshot(starts.state))
        futures = env.rollout(state, starts.expert_actions[:, None]).states[:, 0, 0]
    found = set()
    for n, episode in enumerate(starts.episodes):
        logged, actions = cartpole_log["obs"][episode], cartpole_log["actions"][episode]
        step = abs(logged - starts.history[n, -1]).sum(1).argmin()
        seen = np.vstack([starts.history[n], futures[n]])
        np.testing.assert_allclose(seen, logged[step - 3 : step + 2], atol=1e-6)
        np.testing.assert_array_equal(starts.expert_actions[n, : 9 - step, 0], actions[step:])
        assert (starts.expert_actions[n, 9 - step :, 0] == actions[: H - 9 + step]).all()
        found.add((episode, step))
    assert len(found) == 18


@slow
def test_a_log_of_another_environment_is_refused(cartpole_log):
    log = {**cartpole_log, "actions": 1 - cartpole_log["actions"]}
    env = wp.from_gymnasium("CartPole-v1", stored=log, processes=1)
    with env, pytest.raises(wp.InputError, match=r"logged episode \d, CartPole-v1 is off by"):
        starts_of(env)


@slow
def test_stored_states_are_the_starts_and_reach_a_stack(toys):
    states = np.arange(2.0 * N).reshape(N, 2)
    with wp.from_gymnasium(toys.stacked, stored=states, history=1, processes=1) as env:
        assert env.max_contexts("test") == N
        np.testing.assert_array_equal(starts_of(env).history[:, 0], np.tile(states, 3))
        longer = starts_of(env.with_history(2)).history
    np.testing.assert_array_equal(longer[:, 1, 2:4], states)


@slow
@pytest.mark.parametrize(
    ("name", "kind", "draw", "is_noisy"),
    [
        ("np_random", np.random.RandomState, lambda own: own.randn(), True),
        ("gusts", np.random.default_rng, lambda own: own.normal(), True),
        ("gusts", np.random.default_rng, lambda own: 0.0, False),
    ],
)
def test_noise_is_found_in_whatever_generator_it_keeps(toys, name, kind, draw, is_noisy):
    class Gusty(toys.Drift):
        def reset(self, *, seed=None, options=None):
            outcome = super().reset(seed=seed)
            setattr(self, name, kind(seed))
            return outcome

        def wind(self, action):
            return 0.1 * draw(getattr(self, name))

    with wp.from_gymnasium(Gusty, processes=1) as env:
        assert env.is_noisy == is_noisy
