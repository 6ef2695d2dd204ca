import jax
import numpy as np
import pytest

from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.models.learned.coding import Belief, Branch, Coder
from wamprobe_jax.models.learned.scales import action_scales, state_scales, usual_state

LAYOUT = Layout(
    (
        Field("hand", 1, "effector", low=(0.0,), high=(1.0,)),
        Field("goal", 1, "setting"),
        Field("turn", 4, "object", "quaternion", "rad", 0.1),
        Field("grip", 1, "gripper", "flag", "1"),
    ),
    ActionSpec("push", ("x",), (-1.0,), (1.0,)),
)
STATES = np.array([[hand, 5, 0, 1, 0, 0, -1] for hand in (0.1, 0.2, 0.5, 0.8)], np.float32)
STATES[-1, -1] = 1
SEEN = np.ones(STATES.shape, bool)


@pytest.fixture(scope="module")
def coder():
    scales = {"usual_state": usual_state(LAYOUT, STATES, SEEN)}
    beliefs = jax.device_get(jax.jit(Coder(LAYOUT, scales).track)(STATES, SEEN))
    branches = Branch(Belief(*(part[None] for part in beliefs)), None, np.ones((1, 2), bool))
    return Coder(LAYOUT, scales | state_scales(LAYOUT, branches))


def test_a_hidden_column_keeps_its_last_sighting(coder):
    states, seen = STATES.copy(), SEEN.copy()
    states[2, 0], seen[2, 0] = np.nan, False
    hand = Belief(*(np.asarray(part)[:, 0] for part in jax.jit(coder.track)(states, seen)))
    np.testing.assert_allclose(hand.state, [0.1, 0.2, 0.2, 0.8])
    np.testing.assert_allclose(hand.velocity, [0, 0.1, 0.1, 0.3], rtol=1e-6)
    assert hand.age.tolist() == [0, 0, 1, 0]


def test_a_quaternions_sign_changes_no_belief(coder):
    flipped = STATES.copy()
    flipped[::2, 2:6] *= -1
    track = jax.jit(coder.track)
    np.testing.assert_array_equal(track(flipped, SEEN), track(STATES, SEEN))


def test_a_step_is_the_fields_own_unless_it_barely_moves(coder):
    # The hand moves 0.3. The still quaternion gets a tenth of that, in its own unit.
    np.testing.assert_allclose(coder.scales["step"], [0.3, *[0.03 / 0.1] * 4, 1], rtol=1e-6)


def test_a_prediction_honours_the_layout(coder):
    start = Belief(STATES[0], np.zeros(7, np.float32), np.zeros(7, np.float32))
    opposite = STATES[0] * np.array([1, 1, -1, -1, -1, -1, 1], np.float32)
    change = np.array([10, 2.5, 0, 0, 0, 1.2], np.float32)
    state = jax.jit(lambda: coder.finished(coder.advance(start, change).state, opposite))()
    # (0.75, 1) normalises to (0.6, 0.8).
    np.testing.assert_allclose(state, [1, 5, -0.6, -0.8, 0, 0, 1], rtol=1e-6)


def test_hidden_and_constant_actions_become_zeros():
    actions = np.array([[1, 7], [3, 7]], np.float32)
    shown, hidden = (
        action_scales(LAYOUT.action, actions, hide_action=hide) for hide in (False, True)
    )
    assert Coder(LAYOUT, shown).scaled_actions(actions + 1).tolist() == [[0, 0], [2, 0]]
    assert not Coder(LAYOUT, hidden).scaled_actions(actions).any()
