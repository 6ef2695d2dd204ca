"""Recurrent models keep their memory through an episode. tests/episodic.py has the walk's rules."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.control.model_scorers import _predicted_returns
from wamprobe_jax.storage.episodes import read_episodes

EXAMPLES = Path(__file__).parents[2] / "examples"
PLANNER = {"kind": "cem", "candidates": 16, "horizon": 4, "execute": 3, "iterations": 2}
SMALL = {"planner": PLANNER, "episodes": 6, "references": "oracle"}


def observe(state, carry, xp=jnp):
    """It reads `x` at the reset alone, and is lost for good if it misses or repeats a step."""
    x, seen, moves = carry
    is_in_step = (seen == moves) & (state[..., 1] == 100 * seen)
    return xp.where(is_in_step, xp.where(seen == 0, state[..., 0], x), xp.nan), seen + 1, moves


def step(state, action, carry, xp=jnp):
    x, seen, moves = carry
    move = action[..., 0] - 1
    after = xp.stack([x + move, 100 * (moves + 1)], -1)
    answer = wp.Transition(after, x + move - move**2, abs(x + move) >= 3)
    return answer, (x + move, seen, moves + 1)


def in_jax(**options):
    return wp.from_jax(step, observe=observe, carry=(0.0, 0.0, 0.0), name="odometer", **options)


def in_torch(**options):
    torch = pytest.importorskip("torch")
    return wp.from_torch(
        lambda state, action, carry: step(state, action, carry, torch),
        observe=lambda state, carry: observe(state, carry, torch),
        carry=(torch.zeros(()),) * 3,
        name="odometer",
        **options,
    )


def episodes(result, name="odometer"):
    found = [own for _, model, own in read_episodes(result.folder / "episodes") if model == name]
    return np.concatenate([own.actions for own in found])


def check_plays_as_the_oracle(result):
    assert result.summary["results"]["walk"]["odometer"]["nan_scores"] == 0
    assert result.scalars()["walk/odometer/length"] > 10
    np.testing.assert_array_equal(episodes(result), episodes(result, "oracle"))


slow = pytest.mark.integration


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        pytest.param(in_jax, {}, id="jax"),
        pytest.param(in_jax, {"compiled": False}, id="jax-called", marks=slow),
        pytest.param(lambda: in_jax(history=1), {"batch_size": 4}, id="jax-batches", marks=slow),
        pytest.param(in_torch, {}, id="torch", marks=slow),
        pytest.param(
            lambda: in_torch(history=9), {"batch_size": 4}, id="torch-batches", marks=slow
        ),
    ],
)
def test_a_model_that_needs_the_whole_episode_plans_as_the_oracle(
    episodic, tmp_path, wrap, options
):
    walk = episodic.Walk(discrete=True)
    check_plays_as_the_oracle(wp.mpc(wrap(), walk, **SMALL, **options, output=tmp_path / "run"))


@slow
def test_a_resumed_run_plays_the_same_episodes(episodic, tmp_path):
    options = {**SMALL, "batch_size": 2, "output": tmp_path / "run"}
    whole = episodes(wp.mpc(in_jax(), episodic.Walk(discrete=True), **options))
    for part in (tmp_path / "run").glob("*/*/odometer-*/part-00001.*"):
        part.unlink()
    (tmp_path / "run" / "summary.json").unlink()
    resumed = wp.mpc(in_jax(), episodic.Walk(discrete=True), **options)
    assert "Reused" in (resumed.folder / "logs" / "run.log").read_text()
    np.testing.assert_array_equal(episodes(resumed), whole)
    check_plays_as_the_oracle(resumed)


@slow
def test_the_memory_is_carried_through_a_compiled_episode_and_a_converted_action():
    """The model integrates its moves from the first state, and never reads another."""

    def first_only(state, carry):
        return jnp.where(carry[1], carry[0], state[:2]), jnp.array(True)

    def reckon(state, action, carry):
        place = jnp.clip(carry[0] + 0.075 * action / 2, 0, 1)
        return state.at[:2].set(place), (place, carry[1])

    first = (jnp.zeros(2), jnp.array(False))
    model = wp.from_jax(reckon, observe=first_only, carry=first, history=1, name="reckoner")
    space = {"axes": ["x", "y"], "unit": "normalised", "frame": "world", "mean": 0, "std": 0.5}
    result = wp.mpc(wp.with_actions(model, space), "pointmass", **SMALL, steps=12)
    assert result.summary["results"]["pointmass"]["reckoner"]["efficiency"]["compiled"]
    assert abs(result.scalars()["pointmass/reckoner/utility_gain_over_oracle"]) < 1e-3


@slow
@pytest.mark.parametrize("wrap", [in_jax, in_torch])
def test_policies_inside_a_recurrent_model_earn_their_true_returns(episodic, wrap):
    def towards(goal):
        return lambda state: (1 + jnp.sign(jnp.round(goal - state[:1]))).astype(np.int32)

    policies = {"left": towards(-1), "middle": towards(0), "right": towards(2)}
    options = {"benchmark": episodic.Walk(discrete=True), "policy": policies, "episodes": 4}
    rows = wp.study("policy-evaluation", model=wrap(), **options).document["tables"]["values"]
    true, own = ([row[key]["mean"] for row in rows] for key in ("simulator", "in the model"))
    assert true[0] < true[1] < true[2]
    np.testing.assert_allclose(own, true, rtol=1e-5)


def request(task, steps, memory=(), rows=3, branches=5):
    """From the steps `steps` of a walk to the right that began at 0.5."""
    states = np.float32([[0.5 + time, 100 * time] for time in steps])[None].repeat(rows, 0)
    seen = wp.Observation(states, states == states, np.full((rows, len(steps) - 1, 1), 2, np.int32))
    actions, seeds = np.zeros((rows, branches, 2, 1), np.int32), np.zeros((rows, 1), np.uint32)
    ids = np.arange(rows), np.arange(branches)
    return wp.Request(task, *ids, seen, actions, 2, seeds, memory=memory)


@pytest.mark.parametrize("wrap", [in_jax, pytest.param(in_torch, marks=slow)])
def test_a_memory_stands_for_the_history_before_it(episodic, wrap):
    task, model = episodic.Walk(discrete=True).task, wrap()
    memory = model.remember(request(task, range(3)))
    assert [np.asarray(own)[0, 0] for own in memory] == [2.5, 3, 2]
    future = model.predict_future(request(task, range(2, 5), memory)).future
    np.testing.assert_array_equal(future[0, 0, 0], [[3.5, 500], [2.5, 600]])


@slow
def test_a_torch_module_filters_the_history_once_for_all_branches(episodic):
    torch, rows = pytest.importorskip("torch"), []

    def counted(state, action, carry):
        rows.append(len(state))
        return state, {"b": carry["b"] + 1, "a": carry["a"]}

    model = wp.from_torch(counted, carry={"a": torch.zeros(2), "b": torch.zeros(1)})
    task = episodic.Walk(discrete=True).task
    model.predict_future(request(task, range(4)))
    assert rows == [3, 3, 3, 15, 15]
    assert [own[0, 0].tolist() for own in model.remember(request(task, range(4)))] == [[0, 0], [3]]


@slow
def test_checkpoints_of_one_program_compile_once_and_keep_their_own_weights(episodic):
    """With so many candidates, episodes are also scored in turn, and ended ones passed over."""

    def signed(sign, state, action, carry):
        answer, carry = step(state, action, carry)
        return answer._replace(reward=sign * answer.reward), carry

    options = {**SMALL, "planner": {**PLANNER, "candidates": 128}, "episodes": 3}
    gaps, programs = [], []
    for sign in (1.0, -1.0):
        form = {"observe": lambda _, *given: observe(*given), "carry": (0.0, 0.0, 0.0)}
        model = wp.from_jax(signed, params=sign, **form)
        result = wp.mpc(model, episodic.Walk(discrete=True), **options)
        gaps.append(result.scalars()["walk/signed/utility_gain_over_oracle"])
        programs.append(_predicted_returns._cache_size())
    assert gaps[0] == 0
    assert gaps[1] < -10
    assert programs[0] == programs[1]


@slow
def test_a_carry_runs_over_padding_only_in_a_model_that_is_not_recurrent():
    """Each model is off by 100 m in x for every past step that it has run over."""

    def count(state, action, steps):
        return state.at[0].add(100 * steps), steps + 1

    options = {"contexts": 2, "horizon": 1, "metrics": "ade"}
    models = [
        wp.from_jax(count, carry=0.0, history=9, name="window", recurrent=False),
        wp.from_jax(count, carry=0.0, history=9, name="memory"),
    ]
    found = wp.evaluate(models, "pointmass", **options).scalars()
    assert found["pointmass/window/ade"] == pytest.approx(100 * 8, abs=1)
    assert found["pointmass/memory/ade"] == pytest.approx(100 * 3, abs=1)  # It holds 4 steps.


def test_a_carry_may_hold_a_random_key(episodic):
    def draws(state, action, key):
        return state + jax.random.uniform(key), jax.random.split(key)[0]

    task, model = episodic.Walk(discrete=True).task, wp.from_jax(draws, carry=jax.random.key(0))
    memory = tuple(map(np.asarray, model.remember(request(task, range(3)))))
    whole, rest = request(task, range(5)), request(task, range(2, 5), memory)
    np.testing.assert_array_equal(*(model.predict_future(own).future for own in (whole, rest)))


def test_mistakes_in_wrapping_are_named(episodic):
    task = episodic.Walk(discrete=True).task
    with pytest.raises(wp.InputError, match="needs the first value of its carry"):
        wp.from_jax(step, observe=observe)
    model = wp.from_jax(step, observe=lambda state, carry: (state, carry), carry=(0.0, 0.0, 0.0))
    with pytest.raises(wp.InputError, match="must return the carry alone"):
        model.fingerprint(task)


@slow
def test_mistakes_in_wrapping_a_torch_module_are_named(episodic):
    torch, task = pytest.importorskip("torch"), episodic.Walk(discrete=True).task
    with pytest.raises(wp.InputError, match="a tensor without a batch axis"):
        wp.from_torch(step, carry=0)
    with pytest.raises(wp.InputError, match="one step at a time"):
        wp.from_torch(step, carry=torch.zeros(2), sequence=True)
    with pytest.raises(wp.InputError, match=r"must return \(state, carry\)"):
        wp.from_torch(lambda s, a, carry: s, carry=torch.zeros(2)).fingerprint(task)
    with pytest.raises(wp.InputError, match=r"a carry with the shapes \[16, 2\]"):
        wp.from_torch(lambda s, a, carry: (s, carry[None]), carry=torch.zeros(2)).fingerprint(task)


@slow
def test_the_documented_examples_follow_the_ball_behind_the_screen():
    pytest.importorskip("torch")
    paths = (EXAMPLES / f"recurrent_{framework}.py" for framework in ("jax", "torch"))
    models = [*(runpy.run_path(str(path))["model"] for path in paths), "copy-last"]
    found = wp.evaluate(models, "occluded-object", contexts=32, metrics="ade_ball").scalars()
    names = ("tracker", "torch-tracker", "copy-last")
    first, second, still = (found[f"occluded-object/{name}/ade_ball"] for name in names)
    assert first == pytest.approx(second, abs=1e-5)
    assert first < still / 5
