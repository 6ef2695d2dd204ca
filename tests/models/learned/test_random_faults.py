import dataclasses
import functools

import jax
import numpy as np
import pytest

pytest.importorskip("flax")
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.models.learned.coding import Coder
from wamprobe_jax.models.learned.random_faults import (
    KINDS,
    draw_faults,
    faulty_actions,
    faulty_states,
    no_faults,
)

FIELDS = (Field("hand", 2, "effector"), Field("cup", 2, "object"), Field("goal", 1, "setting"))
ACTION = ActionSpec("a", ("x", "y", "grip"), (-2.0, -2.0, 0.0), (2.0, 2.0, 1.0), gripper_axes=(2,))
BOX = Layout(FIELDS, ACTION)
CHOICE = Layout(FIELDS, ActionSpec("c", ("move",), (0,), (2,), choices=(3,), no_op=None))
STEP = 0.1
START = np.float32([1, 2, 3, 4, 9])
FUTURE = START[None] + np.float32([[1], [2], [3], [4]]) * np.float32([[0.1, 0.2, 0.3, 0.4, 0]])
PAST = np.float32([[0.5, 0.5, 0]])
ACTIONS = np.float32([[2, 0, 1], [0, -1, 0.5], [-2, 0.2, 0], [0, 2, 1]])


@functools.partial(jax.jit, static_argnums=0)
def _applied(layout, faults, past, actions):
    limit = np.full(5, np.inf, np.float32)
    coder = Coder(layout, {"step": np.full(4, STEP, np.float32), "low": -limit, "high": limit})
    return (
        faulty_actions(faults, layout, START, past, actions),
        faulty_states(faults, coder, START, actions, jax.numpy.asarray(FUTURE)),
    )


def applied(arrays, layout=BOX, past=PAST, actions=ACTIONS):
    faults = no_faults(layout) | {key: np.float32(value) for key, value in arrays.items()}
    return map(np.asarray, _applied(layout, faults, past, actions))


@pytest.mark.parametrize(
    ("arrays", "motion"),
    [
        ({}, ACTIONS[:, :2]),
        ({"gain": -0.5}, ACTIONS[:, :2] / 2),
        ({"dead_zone": 0.25}, [[1.5, 0], [0, -0.5], [-1.5, 0], [0, 1.5]]),
        ({"cut": 0.75}, [[0.5, 0], [0, -0.5], [-0.5, 0.2], [0, 0.5]]),
        ({"bias": [0.5, 0, 0]}, [[3, 0], [1, -1], [-1, 0.2], [1, 2]]),
        ({"turn": [[-1, 1, 0], [-1, -1, 0], [0, 0, 0]]}, [[0, 2], [1, 0], [-0.2, -2], [-2, 0]]),
    ],
)
def test_a_fault_of_the_action_changes_its_motion_alone(arrays, motion):
    actions, future = applied(arrays)
    np.testing.assert_allclose(actions, np.c_[motion, ACTIONS[:, 2]], atol=1e-6)
    np.testing.assert_array_equal(future, FUTURE)


def test_a_late_action_follows_the_past_ones_and_before_those_the_no_op():
    actions, _ = applied({"lag": 2})
    np.testing.assert_array_equal(actions, [[0, 0, 0], PAST[0], *ACTIONS[:2]])


@pytest.mark.parametrize(
    ("arrays", "error"),
    [
        ({"offset": [0, 0, 2, 0]}, [0.2] * 4),
        ({"drift": [0, 0, 2, 0]}, [0.2, 0.4, 0.6, 0.8]),
        ({"weakening": [0, 0, 1, 0]}, [-0.3, -0.6, -0.9, -1.2]),
        ({"response": [0, 0, 1, 0]}, [0.3, 0.6, 0.9, 1.2]),
        ({"coupling": np.outer([0, 1, 0, 0], [0, 0, 0.5, 0])}, [0.1, 0.2, 0.3, 0.4]),
        ({"pocket": [-1, 0, 0], "kick": [0, 0, 3, 0]}, [0, 0, 0.3, 0.3]),
        (
            {"frequencies": np.outer([np.pi / 2, 0, 0], [0, 0, 1, 0]), "ripple": [0, 0, 1, 0]},
            [0.1, 0.1, 0, 0],
        ),
    ],
)
def test_a_fault_of_the_state_is_in_usual_steps(arrays, error):
    _, future = applied(arrays)
    np.testing.assert_allclose(future - FUTURE, np.outer(error, [0, 0, 1, 0, 0]), atol=1e-5)


@pytest.mark.parametrize("layout", [BOX, CHOICE], ids=["box", "discrete"])
def test_every_kind_that_is_drawn_has_an_effect_and_spares_the_settings(layout):
    random, seen = np.random.default_rng(0), set()
    past, actions = PAST, ACTIONS
    if layout is CHOICE:
        past, actions = np.float32([[1]]), np.float32([[0], [1], [2], [0]])
    for _ in range(100):
        faults, text = draw_faults(random, layout, 1)
        taken, future = applied(faults, layout, past, actions)
        seen.add(kind := text.rpartition(" ")[0])
        is_changed = not (np.allclose(taken, actions) and np.allclose(future, FUTURE))
        # Four actions of a box may all miss its pocket.
        assert is_changed or (kind, layout) == ("pocket", BOX), text
        assert (future[:, 4] == 9).all()
        assert layout is BOX or set(taken.ravel()) <= {0, 1, 2}
    only_for_a_box = {"gain", "bias", "rotation", "dead zone", "saturation"}
    assert seen == set(KINDS) - (set() if layout is BOX else only_for_a_box)


def test_two_faults_are_of_different_kinds_that_fit_the_world():
    layout = Layout((Field("x"),), dataclasses.replace(ACTION, gripper_axes=(1, 2)))
    for seed in range(50):
        text = draw_faults(np.random.default_rng(seed), layout)[1]
        kinds = {part.rpartition(" ")[0] for part in text.split(", ")}
        assert len(kinds) == 2
        assert not kinds & {"rotation", "weak contact", "coupling"}
