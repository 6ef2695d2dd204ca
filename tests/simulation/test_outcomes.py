import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.task import Criterion, Task
from wamprobe_jax.simulation.outcomes import outcomes

LAYOUT = Layout(
    (Field("x"), Field("goal", role="setting")), ActionSpec("push", ("x",), (-1,), (1,))
)


def judge(xs, *, when="end", held=1, length=None, steps=(1, 2, 3, 4), predicted_goal=1.0):
    """The return and success of one branch, whose true goal is 1."""
    task = Task("line", LAYOUT, "x - goal", Criterion("past", "x > goal", when, held))
    states = np.float32([[[(x, predicted_goal) for x in xs]]])
    valid = np.arange(len(xs))[None, None] < (len(xs) if length is None else length)
    returns, successes = outcomes(task, states, np.float32([[0, 1]]), valid, steps)
    return returns.item(), successes.item()


@pytest.mark.parametrize(
    ("xs", "end", "ever", "held_twice"),
    [
        ((0, 0, 0, 0), False, False, False),
        ((0, 0, 0, 2), True, True, False),
        ((2, 0, 2, 0), False, True, False),
        ((0, 2, 2, 0), False, True, True),
        ((2, 2, 0, 2), True, True, True),
    ],
)
def test_when_success_counts(xs, end, ever, held_twice):
    assert judge(xs) == (sum(xs) - 4, end)
    assert judge(xs, when="any")[1] == ever
    assert judge(xs, when="held", held=2)[1] == held_twice


def test_masked_steps_do_not_count():
    assert judge((0, 3, 0, 0), length=2) == (1, True)
    assert judge((0, 0, 9, np.nan), length=2, when="any") == (-2, False)
    assert not judge((0, 2, 2, 2), length=2, when="held", held=2)[1]
    assert judge((2, 2, 2, 2), length=0) == (0, False)


def test_a_sparse_frame_stands_for_the_steps_since_the_last():
    assert judge((0, 3), steps=(1, 5), when="held", held=4) == (-1 + 4 * 2, True)
    assert not judge((3, 0), steps=(1, 5), when="held", held=4)[1]


def test_a_model_cannot_move_the_goal():
    assert judge((0, 0, 0, 0), predicted_goal=-5.0) == (-4, False)


def test_a_task_may_have_neither():
    states, valid = np.zeros((1, 1, 1, 2), np.float32), np.ones((1, 1, 1), bool)
    assert outcomes(Task("bare", LAYOUT), states, None, valid, (1,)) == (None, None)


@given(st.lists(st.integers(1, 3), min_size=1, max_size=9), st.integers(1, 8))
def test_a_hold_is_a_run_of_frames_that_spans_enough_steps(spans, steps):
    met = np.random.default_rng(0).random((60, len(spans))) < 0.7
    runs = [(a, b) for b in range(len(spans) + 1) for a in range(b) if sum(spans[a:b]) >= steps]
    expected = [any(row[a:b].all() for a, b in runs) for row in met]
    found = Criterion("c", "x", "held", steps).over_time(met, None, np.array(spans), np)
    assert found.tolist() == expected
