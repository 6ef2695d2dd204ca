"""Asking a family for its next step, in a batch of episodes, and checking what it answers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.routing.families import KEEP, Family, Step, View
from wamprobe_jax.routing.problem import Problem


class Answers(NamedTuple):
    """Whole `Step`s as arrays."""

    action: Any
    hand_over: Any
    notes: Any
    memory: Any
    raised: Any


def _vector(what: str, value: Any, size: int, xp: Any) -> Any:
    array = xp.asarray(value, np.float32)
    if array.ndim > 1 or array.size != size:
        raise InputError(f"{what} must be [{size}], not {list(array.shape)}.")
    return array.reshape(size)


def _answer(problem: Problem, family: Family, seen: View, xp: Any) -> Answers:
    """For one episode, whose observation and notes are still arrays."""
    observation, notes = problem.named(seen.observation, seen.notes)
    step = family.act(seen._replace(observation=observation, notes=dict(notes)))
    if not isinstance(step, Step):
        raise InputError(f"A family must return a Step, not {type(step).__name__}.")
    for name in (written := step.notes or {}):
        if name not in notes:
            raise unknown_name("note", name, notes)
    hand_over = xp.asarray(step.hand_over)
    if hand_over.shape or hand_over.dtype.kind not in "iu":
        raise InputError("hand_over must be one Phase, or KEEP.")
    action = problem.layout.no_op(seen.observation, xp) if step.action is None else step.action
    merged = [_vector(n, written.get(n, old), len(old), xp) for n, old in notes.items()]
    memory = seen.memory if step.memory is None else step.memory
    return Answers(
        _vector("The action", action, problem.layout.action.size, xp),
        hand_over.astype(np.int32),
        xp.concatenate([xp.zeros(0, np.float32), *merged]),
        _vector("The memory", memory, family.memory, xp),
        xp.asarray(False),
    )


def describe(error: BaseException) -> str:
    """
    >>> describe(KeyError("cup"))
    "KeyError: 'cup'"
    """
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


def traced_answers(problem: Problem, family: Family, seen: View) -> Answers:
    return jax.vmap(lambda own: _answer(problem, family, own, jnp))(seen)


def raised_answers(problem: Problem, seen: View) -> Answers:
    count = len(seen.phase)
    return Answers(
        np.zeros((count, problem.layout.action.size), np.float32),
        np.full(count, KEEP, np.int32),
        np.array(seen.notes),
        np.array(seen.memory),
        np.ones(count, bool),
    )


def python_answers(
    problem: Problem, family: Family, seen: View, rows: np.ndarray, errors: dict[str, str]
) -> Answers:
    """Asks for `rows` one by one. The family's first exception is described in `errors`."""
    answers = raised_answers(problem, seen)
    for row in rows:
        try:
            # Copies, so that a family may change its arrays in place.
            own = _answer(problem, family, View(*(array[row].copy() for array in seen)), np)
        except Exception as error:
            errors.setdefault(family.name, describe(error))
        else:
            for array, value in zip(answers, own, strict=True):
                array[row] = value
    return answers
