import dataclasses
import itertools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.routing import (
    Ending,
    Family,
    Phase,
    Problem,
    Runner,
    Step,
    Weights,
    by_phase,
    play,
)
from wamprobe_jax.routing.batches import BATCH, take
from wamprobe_jax.routing.episodes import at_random, preferring, whole_episodes, within_budget
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.toysim.pointmass import PointMass

FIRST = np.zeros(16, int)


def called(lock, act, **options):
    runner = Runner(lock.PROBLEM, [Family("mine", act, **options)])
    return runner, runner.call(lock.scenes, FIRST)


def test_branches_start_from_one_state_and_leave_it_alone(lock):
    before = jax.tree.map(np.copy, lock.scenes)
    rows, chosen, after = lock.runner.branch(lock.scenes)
    np.testing.assert_array_equal(rows, np.arange(32) // 2)
    np.testing.assert_array_equal(after.truth[:, 1], chosen)
    np.testing.assert_array_equal(after.truth[:, 5], before.truth[rows, 5])
    np.testing.assert_allclose(lock.runner.returns(after), 0.1 * (chosen != lock.hints[rows]))
    jax.tree.map(np.testing.assert_array_equal, before, lock.scenes)


def test_plain_python_and_jax_give_the_same_call(lock):
    expected = lock.runner.call(lock.scenes, FIRST + 1)
    jax.tree.map(np.testing.assert_array_equal, called(lock, lock.entering(1))[1], expected)


def test_an_action_sequence_is_a_family_and_may_span_phases(lock):
    family = Family.from_actions("two", [[1], [0]], hand_over=Phase.POST_MANIPULATE)
    after = Runner(lock.PROBLEM, [family]).call(lock.scenes, FIRST)
    actions = np.tile(np.float32([[1], [0]]), (16, 1, 1, 1))
    rolled = lock.PROBLEM.simulator.rollout(lock.scenes.state, actions)
    np.testing.assert_array_equal(after.truth, rolled.states[:, 0, -1])
    assert {*after.phase} == {Phase.POST_MANIPULATE}
    assert {*after.ending} == {Ending.HANDED_OVER}


def test_an_exception_fails_only_its_own_edge(lock):
    runner, after = called(lock, lock.jam)
    np.testing.assert_array_equal(after.ending, lock.hints * Ending.RAISED)
    assert runner.endings[0, Ending.RAISED] == lock.hints.sum()
    assert runner.errors == {"mine": "RuntimeError: jammed"}


@pytest.mark.parametrize(
    ("act", "options", "ending", "message"),
    [
        (lambda view: Step([0]), {"max_steps": 2}, Ending.OUT_OF_STEPS, None),
        (lambda view: Step([np.nan]), {}, Ending.BAD_OUTPUT, None),
        (lambda view: Step(hand_over=Phase.PROPOSE), {}, Ending.BAD_OUTPUT, None),
        (lambda view: Step([0, 1]), {}, Ending.RAISED, "action must be [1]"),
        (lambda view: Step(hand_over="perform"), {}, Ending.RAISED, "one Phase"),
        (lambda view: Step(notes={"cup": 1}), {}, Ending.RAISED, "Unknown note"),
        (lambda view: [0], {}, Ending.RAISED, "must return a Step"),
        (lambda view: Step([1 if view.step else 0]), {"traceable": True}, Ending.RAISED, "Tracer"),
    ],
)
def test_a_faulty_family_leaves_failed_edges(lock, act, options, ending, message):
    runner, after = called(lock, act, **options)
    assert {*after.ending} == {ending}
    assert {*after.steps} == {options.get("max_steps", 0)}
    assert np.isfinite(after.truth).all()
    assert message in runner.errors["mine"] if message else not runner.errors


def test_a_simulation_that_blows_up_is_a_failed_edge(lock):
    class Brittle(lock.Lock):
        def step(self, state, action, noise):
            return jnp.where(state[0] > 0, jnp.nan, super().step(state, action, noise))

    problem = dataclasses.replace(lock.PROBLEM, simulator=WorldSimulator(Brittle()))
    after = Runner(problem, [lock.JAMS, Family("one", lock.entering(1))]).call(
        lock.scenes, FIRST + 1
    )
    np.testing.assert_array_equal(after.ending, lock.hints * Ending.UNSTABLE)
    assert np.isfinite(after.observation).all()


def test_a_family_that_only_hands_over_meets_the_limit_on_calls(lock):
    runner = Runner(lock.PROBLEM, [Family("idle", lambda view: Step(hand_over=Phase.PERFORM))])
    edges = play(runner, take(lock.scenes, [0]), preferring(0)).edges
    assert edges.ending.tolist() == [Ending.HANDED_OVER] * 11 + [Ending.EPISODE_LIMIT]


def test_a_family_sees_nothing_hidden_and_has_memory_and_fresh_keys(lock):
    views = []

    def act(view):
        views.append(view)
        return Step([0], memory=view.memory + 2)

    runner = Runner(lock.PROBLEM, [Family("mine", act, memory=1)])
    for _ in range(2):
        runner.call(take(lock.scenes, [0]), FIRST[:1])
    assert lock.scenes.truth[0, 5] > 0
    assert [view.observation["secret"][0] for view in views] == [0] * 6
    assert [view.memory[0] for view in views] == [0, 2, 4] * 2
    keys = [tuple(view.key) for view in views]
    assert len(set(keys)) == 3
    assert keys[:3] == keys[3:]


def test_scenes_do_not_depend_on_their_number_and_streams_differ(lock):
    many = lock.runner.scenes("train", BATCH + 3)
    jax.tree.map(np.testing.assert_array_equal, take(many, slice(16)), lock.scenes)
    others = [lock.runner.scenes("test", 16), lock.runner.scenes("train", 16, stream="x")]
    assert not any({*own.key[:, 0]} & {*many.key[:, 0]} for own in others)
    played = play(
        lock.runner, many, by_phase(lock.runner, {"perform": "one", "post-manipulate": "one"})
    )
    np.testing.assert_array_equal(played.successes, many.truth[:, 0] == 0)


def test_whole_episodes_hold_each_familys_return(lock):
    edges = whole_episodes(lock.runner, lock.scenes)
    np.testing.assert_allclose(edges.reward, 0.3 * (edges.family != np.tile(lock.hints, 2)), 1e-6)
    assert not edges.next_allowed.any()


@pytest.mark.parametrize(("budget", "episodes"), [(3, 1), (48, 16), (49, 17), (100, 34)])
def test_a_budget_buys_whole_episodes(lock, budget, episodes):
    edges = play(lock.runner, lock.scenes, at_random(np.random.default_rng(0))).edges
    kept = within_budget(iter([edges] * 5), budget)
    assert (kept.steps.sum(), len({*kept.scene})) == (3 * episodes, episodes)


def test_scenes_that_fail_before_a_step_do_not_cut_a_budget_short(lock):
    edges = play(lock.runner, lock.scenes, preferring(0)).edges
    idle = take(edges._replace(steps=0 * edges.steps), [0])
    assert within_budget(iter([idle, edges, idle, idle, edges]), 60).steps.sum() == 60
    assert within_budget(itertools.repeat(idle), 60).steps.sum() == 0


def test_bad_setups_are_refused(lock):
    early = dataclasses.replace(lock.ZERO, phases=["perceive"])
    runner, ended = Runner(lock.PROBLEM, [early, lock.ONE]), lock.scenes.ending + 1
    performing = lock.scenes._replace(phase=lock.scenes.phase + Phase.PERFORM)
    blind = dataclasses.replace(lock.PROBLEM, features=lambda *_: jnp.array([jnp.nan]))
    for message, attempt in {
        "'perform' allows none": lambda: Runner(lock.PROBLEM, [early]),
        "name of its own": lambda: Runner(lock.PROBLEM, [lock.ONE, lock.ONE]),
        "Did you mean 'perform'": lambda: Family("x", print, ["preform"]),
        "needs a phase": lambda: Family("x", print, []),
        r"must be \[H, A\]": lambda: Family.from_actions("x", [1], hand_over=Phase.PERFORM),
        "sum to 1": lambda: Weights(0.5, 0.5, 0.5),
        "from 0 up": lambda: Weights(-0.5, 0.5, 1),
        "'zero' is not allowed": lambda: runner.call(performing, FIRST),
        "in the phase 'perform'": lambda: by_phase(runner, {"perform": "zero"}),
        "one index": lambda: runner.call(lock.scenes, FIRST - 1),
        "has ended": lambda: runner.call(lock.scenes._replace(ending=ended), FIRST),
        "Unknown field": lambda: dataclasses.replace(lock.PROBLEM, perceived="cup > 0"),
        "steps and restores": lambda: Problem(
            SimpleNamespace(task=lock.Lock.task), "0 > 1", "0 > 1"
        ),
        "when='any'": lambda: Problem(WorldSimulator(PointMass()), "0 > 1", "0 > 1"),
        "Keep them finite": lambda: Runner(blind, [lock.ONE]).features(lock.scenes),
    }.items():
        with pytest.raises(InputError, match=message):
            attempt()
