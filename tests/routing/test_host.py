"""Routing where the simulator or the family is not compiled."""

import dataclasses
import threading
from types import SimpleNamespace

import gymnasium as gym
import jax
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.remote.server import Hosted, Server
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError
from wamprobe_jax.routing import (
    Ending,
    Family,
    Phase,
    Problem,
    Runner,
    Step,
    model_family,
    play,
    search,
)
from wamprobe_jax.routing.episodes import preferring
from wamprobe_jax.studies.routing_setup import model_failures

FIRST = np.zeros(16, int)


class OnHost:
    """Hides that a simulator can be traced, and counts the steps that it is asked for."""

    traceable = False

    def __init__(self, simulator):
        self._simulator, self.steps = simulator, 0

    def __getattr__(self, name):
        return getattr(self._simulator, name)

    def advance(self, state, actions):
        self.steps += len(actions)
        rows = np.resize(np.arange(len(actions)), 128)  # One size, so that it compiles once.
        moved = self._simulator.advance(jax.tree.map(lambda x: x[rows], state), actions[rows])
        return jax.tree.map(lambda x: np.asarray(x)[: len(actions)], moved)


def test_the_host_finds_the_same_tree_and_steps_only_what_acts(lock):
    simulator = OnHost(lock.PROBLEM.simulator)
    plain = Family("one", lock.entering(1))
    runner = Runner(dataclasses.replace(lock.PROBLEM, simulator=simulator), [lock.ZERO, plain])
    tree = search(runner, runner.scenes("train", 16), continuations=8)
    expected = search(lock.runner, lock.scenes, continuations=8)
    jax.tree.map(np.testing.assert_array_equal, tree, expected)
    # A whole binary tree of depth 3 has 2 + 4 + 8 edges, of one step each.
    assert simulator.steps == 16 * 14


def test_few_scenes_are_revisited_by_every_stream_with_new_keys(lock):
    first, second = (lock.runner.scenes("train", 16, stream=s, distinct=3) for s in "ab")
    assert len({*first.truth[:, 5]}) == 3
    np.testing.assert_array_equal(first.truth, second.truth)
    assert len({*first.key[:, 0], *second.key[:, 0]}) == 32
    other_seed = lock.runner.scenes("train", 16, seed=1, distinct=3)
    assert not {*other_seed.truth[:, 5]} & {*first.truth[:, 5]}


class Opener(wp.Model):
    """Enters the right digit, and keeps its requests. It may raise where the hint is 1."""

    def __init__(self, jams=False, **declared):
        self.jams, self.requests = jams, []
        self.capabilities = wp.Capabilities(
            "opener", future="none", takes_actions=False, proposes_actions=True, **declared
        )

    def predict_action(self, request):
        self.requests.append(request)
        hint, entered = np.asarray(request.observation.states)[:, -1, [0, 4]].T
        if self.jams and hint.any():
            raise RuntimeError("jammed")
        code = np.stack([hint, 1 - hint, 1 + 0 * hint], 1)
        places = np.minimum(entered.astype(int)[:, None] + np.arange(request.horizon), 2)
        digits = np.take_along_axis(code, places, 1)
        return wp.Proposal(request.context_ids, digits[:, None, :, None])


def opened(lock, model, problem=None, **options):
    runner = Runner(problem or lock.PROBLEM, [model_family(model, **options)])
    return runner, runner.call(runner.scenes("train", 16), FIRST)


@pytest.mark.parametrize(("chunk", "requests"), [(1, 3), (2, 2), (3, 1)])
def test_a_model_is_asked_in_batches_and_sees_nothing_hidden(lock, chunk, requests):
    model = Opener()
    assert {*opened(lock, model, chunk=chunk)[1].ending} == {Ending.SUCCEEDED}
    assert [len(request.context_ids) for request in model.requests] == [16] * requests
    assert not any(request.observation.states[..., 5].any() for request in model.requests)


def test_a_model_gets_its_history_and_a_recurrent_one_no_padding(lock):
    padded, recurrent = Opener(history=3), Opener(history=3, recurrent=True)
    for model in (padded, recurrent):
        opened(lock, model)
    second = padded.requests[1].observation
    assert second.visible[0, :, 0].tolist() == [False, True, True]
    assert second.states[0, :, 4].tolist() == [0, 0, 1]
    np.testing.assert_array_equal(second.past_actions[:, :, 0], np.c_[0 * FIRST, lock.hints])
    assert [request.observation.states.shape[1] for request in recurrent.requests] == [1, 2, 3]


def test_a_model_that_raises_fails_only_its_own_edges(lock):
    runner, after = opened(lock, Opener(jams=True))
    np.testing.assert_array_equal(after.ending, np.where(lock.hints, Ending.RAISED, 1))
    assert runner.phase_errors == {"opener": {"perceive": "RuntimeError: jammed"}}


def test_a_study_counts_the_failures_of_models_and_not_of_other_families(lock):
    blocks = dataclasses.replace(lock.JAMS, name="end-to-end")
    runner = Runner(lock.PROBLEM, [model_family(Opener()), lock.JAMS, blocks])
    runner.endings[:] = [[1], [10], [100]]
    # Two endings are a model's fault: it raised, or gave a bad action.
    assert model_failures(SimpleNamespace(model=()), runner) == 2
    assert model_failures(SimpleNamespace(model=("mine.py:model",)), runner) == 202


def test_a_model_hands_over_by_the_ends_of_phases(lock):
    problem = dataclasses.replace(lock.PROBLEM, phase_ends={"perform": "entered > 1.5"})
    after = opened(lock, Opener(), problem)[1]
    assert ({*after.steps}, {*after.phase}) == ({2}, {Phase.POST_MANIPULATE})
    # Out of steps before that end, it hands back to the first phase.
    after = opened(lock, Opener(), problem, max_steps=1)[1]
    assert ({*after.ending}, {*after.phase}) == ({Ending.HANDED_OVER}, {Phase.PERCEIVE})


def test_a_served_model_plays_as_it_does_here(lock):
    server = Server(Hosted(Opener(history=2)), port=0)
    threading.Thread(target=server.run, daemon=True).start()
    try:
        remote = opened(lock, server.url)[1]
    finally:
        server.stop()
    jax.tree.map(np.testing.assert_array_equal, remote, opened(lock, Opener(history=2))[1])


def test_models_that_cannot_act_are_refused(lock):
    for message, attempt in {
        "proposes no actions": lambda: model_family("copy-last"),
        "true futures": lambda: model_family("expert-policy"),
        "action size is 3": lambda: opened(lock, Opener(action_size=3)),
        "needs frames": lambda: opened(lock, Opener(inputs=("pixels",))),
    }.items():
        with pytest.raises(UnsupportedCapabilityError, match=message):
            attempt()
    with pytest.raises(InputError, match="drawn for other families"):
        Runner(lock.PROBLEM, [model_family(Opener())]).call(lock.scenes, FIRST)


def test_scenes_with_too_short_a_history_are_refused(lock):
    short, long = (Runner(lock.PROBLEM, [model_family(Opener(history=n))]) for n in (2, 3))
    with pytest.raises(InputError, match="drawn for other families"):
        long.call(short.scenes("train", 16), FIRST)


def pushing(choice):
    """Holds one of CartPole's two actions for 3 steps."""
    return lambda view: Step([choice]) if view.step < 3 else Step(hand_over=Phase.PERFORM)


@pytest.fixture(scope="module")
def cartpole():
    """Its episodes outlast `episode_steps`, so their snapshots grow."""
    with wp.from_gymnasium("CartPole-v1", episode_steps=6, make={"max_episode_steps": 12}) as env:
        (field,) = (field.name for field in env.task.layout.fields)
        moved = f"abs({field}[0]) > 0.05"
        yield Problem(env, moved, "0 > 1", success=f"{field}[0] > 1", phases=["perform"])


def test_every_searched_route_ends_as_in_gymnasium_itself(cartpole):
    runner = Runner(cartpole, [Family("left", pushing(0)), Family("right", pushing(1))])
    roots = runner.scenes("train", 3, distinct=2)
    tree, endings = search(runner, roots, continuations=16), set()
    for root, leaves in enumerate(tree.leaves):
        for leaf in leaves[leaves >= 0]:
            edges, node = [], leaf
            while node >= 3:
                edges.insert(0, node - 3)
                node = tree.parent[node - 3]
            plain = gym.make("CartPole-v1", max_episode_steps=12)
            plain.reset(seed=roots.state[root].address.origin.seed)
            *before, last = (
                plain.step(choice)
                for choice in np.repeat(tree.edges.family[edges], tree.edges.steps[edges])
            )
            assert not any(step[2] or step[3] for step in before)
            assert last[2] or last[3]
            np.testing.assert_array_equal(tree.edges.next_features[edges[-1], :4], last[0])
            ending = tree.edges.ending[edges[-1]]
            assert ending == (Ending.TASK_FAILED if last[2] else Ending.EPISODE_LIMIT)
            endings.add(ending)
    assert len(endings) == 2


@pytest.mark.parametrize("action", [0.5, 2, -1])
def test_a_choice_that_the_environment_lacks_is_a_failed_edge(cartpole, action):
    runner = Runner(cartpole, [Family("wrong", pushing(action))])
    edges = play(runner, runner.scenes("test", 2), preferring(0)).edges
    assert edges.ending.tolist() == [Ending.BAD_OUTPUT] * 2


class Corridor(gym.Env):
    """It says itself that it has succeeded, after 4 steps to the right."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.float32([0]), {}

    def step(self, action):
        self.place += 2 * int(action) - 1
        ends = abs(self.place) == 4
        return np.float32([self.place]), 0.0, ends, False, {"is_success": self.place == 4}


@pytest.mark.integration
def test_an_environments_own_flag_is_the_default_success():
    with wp.from_gymnasium(f"{__file__}:Corridor", episode_steps=20) as env:
        problem = Problem(env, "0 > 1", "0 > 1", phases=["perform"])
        runner = Runner(problem, [Family("left", pushing(0)), Family("right", pushing(1))])
        played = play(runner, runner.scenes("test", 2), preferring(np.arange(2)))
    assert (played.successes.tolist(), played.steps.tolist()) == ([False, True], [4, 4])
