"""Decision suites of the cart, which can be worked out by hand."""

import numpy as np
import pytest

import wamprobe_jax as wp

pytestmark = pytest.mark.integration
SIZES = {"branching": "decisions", "contexts": 3, "branches": 4, "horizon": 3}
STEERED = {"axes": {"push": {"expert": "0.5 - cart - speed"}}, "actuators": {"motor": "4 * push"}}


@pytest.mark.parametrize("backend", ["c", "mjx"])
def test_the_expert_continues(cart, unchecked, backend):
    suite = wp.suite(cart(backend, action=STEERED), **SIZES)
    (place, speed), expected = suite.initial.T[:, :, None], 0
    for step in range(5):
        push = suite.actions[:, :, step, 0] if step < 2 else np.clip(0.5 - place - speed, -1, 1)
        for _ in range(10):  # MuJoCo's semi-implicit Euler steps, under 4 N on 2 kg.
            speed = speed + 0.01 * 2 * push
            place = place + 0.01 * speed
        expected = expected - np.abs(place - 0.5)
    np.testing.assert_allclose(suite.values, expected, atol=1e-4)


def test_a_scene_with_no_expert_is_searched(cart):
    suite = wp.suite(cart(), **SIZES | {"horizon": 8})
    assert "a small search" in suite.origin.info.notes[0]
    # Context 1 lies 18 steps along, by when the cart has left 0 for the goal.
    assert abs(suite.initial[1, 0] - 0.5) < 0.25
