"""Declared action spaces: conversions against arithmetic, and what is refused."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wamprobe_jax as wp
from wamprobe_jax.bridges.environments.description import action_spec
from wamprobe_jax.core.action_space import ActionSpace, Conversion, action_mismatch
from wamprobe_jax.core.converted_model import with_actions
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.model import Proposal
from wamprobe_jax.core.task import Task
from wamprobe_jax.toysim.base import GAIN

SPEC = ActionSpec("planar", ("x", "y"), (-1, -1), (1, 1))
TASK = Task("plane", Layout((Field("effector", 2),), SPEC))
SAME = {"axes": ["x", "y"], "unit": "normalised", "frame": "world"}
FROM_TASK = {"unit": "normalised", "frame": "world"}
# A quarter turn, then 75 mm to the unit: (1, 0) is (0, 75), and (0, 1) is (-75, 0).
TURNED = ActionSpace(
    ("x", "y"), "mm", "base", conversion=Conversion(**FROM_TASK, matrix=[[0, -1], [1, 0]], scale=75)
)


class Echo(wp.Model):
    """Answers with the actions that it was given."""

    capabilities = wp.Capabilities("echo", provenance=wp.Provenance("weights"))

    def predict_future(self, request):
        return request.actions, request.observation.past_actions

    def score_actions(self, request):
        return request.actions

    def predict_action(self, request):
        return Proposal(request.context_ids, request.actions)


def request(action, past=(0, 1)):
    seen = wp.Observation(past_actions=np.float32([[past]]))
    return wp.Request(TASK, np.array(["a"]), np.arange(1), seen, np.float32([[[action]]]), 1, None)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [0.5, -1]),
        ({"axes": ["y", "x"]}, [-1, 0.5]),
        ({"mean": [0.25, 1], "std": [0.5, 4]}, [0.5, -0.5]),
        ({"low": [0, -1], "high": [2, 7]}, [-0.5, -1]),
        ({"conversion": {**FROM_TASK, "scale": [1, -0.5], "offset": [0, 0.5]}}, [0.5, 1]),
        ({"unit": "mm", "conversion": {**FROM_TASK, "scale": 80}, "mean": 8, "std": 8}, [4, -11]),
        ({"conversion": {"unit": "mm", "frame": "world", "scale": 0.01}}, [0.5, -1]),
    ],
)
def test_conversions(changes, expected):
    found = with_actions(Echo(), SAME | changes).score_actions(request([0.5, -1]))
    np.testing.assert_array_equal(found.ravel(), np.float32(expected), strict=True)


@pytest.mark.parametrize(
    ("space", "size", "expected"),
    [
        ({"low": [0, 0], "high": 512}, None, [-0.5, 1]),
        ({"mean": np.array([0, 256]), "std": 128}, None, [1, 2]),
        ({"mean": 0, "std": 128}, 2, [1, 4]),
        ({"axes": ["a1", "a0"]}, None, [512, 128]),
        ({"conversion": {"scale": [1, -1]}}, 2, [128, -512]),
        (SAME | {"conversion": {"axes": ["a1", "a0"], "scale": 0.5}}, None, [256, 64]),
    ],
)
def test_what_an_environment_does_not_state_may_be_left_out(space, size, expected):
    model = Echo()
    model.capabilities = wp.Capabilities("echo", action_size=size)
    space = with_actions(model, space).space
    convert = space.converter(action_spec("push", low=(0, 0), high=(512, 512)))
    assert convert(np.float32([128, 512])).tolist() == expected


def test_past_actions_are_converted_too():
    actions, past = with_actions(Echo(), TURNED).predict_future(request([1, 0]))
    assert (actions.ravel().tolist(), past.ravel().tolist()) == ([0, 75], [-75, 0])


@given(st.tuples(*[st.floats(-1, 1, width=32)] * 2))
def test_a_proposal_comes_back_in_the_tasks_space(action):
    model = with_actions(Echo(), dataclasses.replace(TURNED, mean=(3, -2), std=(10, 40)))
    # A few roundings in float32, of numbers near 1.
    np.testing.assert_allclose(
        model.predict_action(request(action)).actions.ravel(), action, 0, 1e-6
    )


def test_a_conversion_may_drop_an_axis_but_then_has_no_way_back():
    conversion = {**FROM_TASK, "axes": ["y", "x"], "matrix": [[2, 0]]}
    model = with_actions(Echo(), SAME | {"axes": ["up"], "conversion": conversion})
    assert model.capabilities.action_size is None
    assert model.score_actions(request([1, 3])).ravel().tolist() == [6]
    with pytest.raises(wp.UnsupportedCapabilityError, match="cannot be converted back"):
        model.predict_action(request([1, 3]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"unit": "m"}, "unit is 'm', and the task's is 'normalised'"),
        ({"frame": "base"}, "frame is 'base', and the task's is 'world'"),
        ({"control": "absolute"}, "control is 'absolute', and the task's is 'delta'"),
        ({"axes": ["x", "z"]}, r"axes are \['x', 'z'\]"),
        (
            {"unit": "m", "conversion": {"unit": "mm", "frame": "world"}},
            "conversion's unit is 'mm'",
        ),
    ],
)
def test_a_mismatch_is_refused_and_shows_in_the_manifest(changes, message):
    model = with_actions(Echo(), SAME | changes)
    for call in (lambda: model.fingerprint(TASK), lambda: model.predict_future(request([0, 0]))):
        with pytest.raises(wp.UnsupportedCapabilityError, match=message) as refusal:
            call()
    stored = json.loads(json.dumps(model.capabilities.provenance.preprocessing))
    manifest = wp.Capabilities("echo", provenance=wp.Provenance(preprocessing=stored))
    assert action_mismatch(manifest, SPEC) in str(refusal.value)
    assert action_mismatch(Echo.capabilities, SPEC) is None


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"axes": ["x", "y"]}, "must give unit and frame"),
        ({"mean": 0, "std": 1}, "must give axes[.]"),
        ({"axis": ["x", "y"]}, "Did you mean 'axes'"),
        (SAME | {"units": "m"}, "Did you mean 'unit'"),
        (SAME | {"axes": "xy"}, "list of different names"),
        (SAME | {"mean": 0}, "mean and std"),
        (SAME | {"mean": [0, 0, 0], "std": 1}, "mean must be 2 finite numbers"),
        (SAME | {"mean": 0, "std": [1, float("nan")]}, "std must be 2 finite numbers"),
        (SAME | {"low": 1, "high": 1}, "high above its low"),
        (SAME | {"conversion": {**FROM_TASK, "matrix": [[1, 0]]}}, "matrix must be 2 by 2"),
        (SAME | {"conversion": {**FROM_TASK, "control": "absolute"}}, "depends on the state"),
    ],
)
def test_a_bad_declaration_is_named(space, message):
    with pytest.raises(wp.InputError, match=message):
        with_actions(Echo(), space)


def test_the_fingerprint_follows_the_declaration_and_needs_the_models_own():
    class Unhashed(Echo):
        capabilities = wp.Capabilities("unhashed")

    prints = [with_actions(Echo(), space).fingerprint(TASK) for space in (SAME, SAME, TURNED)]
    assert prints[0] == prints[1] != prints[2]
    assert with_actions(Unhashed(), SAME).fingerprint(TASK) is None


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_statistics_may_be_arrays(array):
    def model(given):
        conversion = {**FROM_TASK, "matrix": given([[0.0, 1.0], [1.0, 0.0]]), "scale": given(2.0)}
        statistics = {"mean": given([0.25, 1.0]), "std": given([0.5, 4.0])}
        return with_actions(Echo(), SAME | statistics | {"conversion": conversion})

    found, expected = model(array), model(lambda numbers: numbers)
    assert found.fingerprint(TASK) == expected.fingerprint(TASK)
    assert found.capabilities == expected.capabilities


def test_a_traced_rollout_converts_inside_jit():
    class Traced(Echo):
        def traced(self, task, options):
            return jax.tree_util.Partial(
                lambda states, visible, past, actions, seeds: (actions, past)
            )

    assert not hasattr(with_actions(Echo(), TURNED), "traced")
    asked, rollout = request([1, 0]), with_actions(Traced(), TURNED).traced(TASK, {})
    call = jax.jit(lambda own, past, actions: own(None, None, past, actions, None))
    actions, past = call(rollout, asked.observation.past_actions, asked.actions)
    assert (actions.ravel().tolist(), past.ravel().tolist()) == ([0, 75], [-75, 0])


def test_a_jax_model_in_millimetres_is_exact_once_converted():
    def step(state, millimetres):
        return state.at[:2].set(jnp.clip(state[:2] + millimetres / 1000, 0, 1))

    space = SAME | {"unit": "mm"}
    options = {"benchmark": "pointmass", "contexts": 32, "metrics": "ade"}
    with pytest.raises(wp.UnsupportedCapabilityError, match="declare a `conversion`"):
        wp.evaluate(with_actions(wp.from_jax(step), space), **options)
    space["conversion"] = {**FROM_TASK, "scale": 1000 * GAIN}
    found = wp.evaluate(with_actions(wp.from_jax(step), space), **options).summary["results"]
    assert found["pointmass"]["step"]["metrics"]["ade"]["mean"] < 1e-6
