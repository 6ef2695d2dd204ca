"""A routing problem small enough to solve by hand: a lock that takes three digits.

The family `zero` enters 0 and `one` enters 1, a digit a call. With a visible hint h of 0 or 1:

    first digit is 1 - h     0.1 (perception), a lure, since the lock then cannot open
    second digit is 1 - h    0.2 (manipulation)
    digits are h, 1 - h, 1   0.7 (success)

So the best route is h, 1 - h, 1, worth 0.9, and the best that begins with the lure is worth 0.3.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp

from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.task import Criterion, Task
from wamprobe_jax.routing import KEEP, Family, Phase, Problem, Step
from wamprobe_jax.simulation.rollout import WorldSimulator

NAMES = ("hint", "first", "second", "third", "entered", "secret")


@dataclass(frozen=True)
class Lock:
    task = Task(
        "lock",
        Layout(
            tuple(Field(name, kind="flag") for name in NAMES),
            ActionSpec("digit", ("digit",), (0.0,), (1.0,)),
        ),
        success=Criterion(
            "opened",
            "abs(first - hint) < 0.5 and abs(second + hint - 1) < 0.5 and third > 0.5",
            "any",
        ),
    )
    version, history, noise_size, phases, tracker = 1, 1, 0, ("shut",), None
    cameras: ClassVar = {}

    def reset(self, key, split):
        hint, secret = jax.random.key_data(key) % jnp.array([2, 1000], jnp.uint32)
        return jnp.array([hint, -2, -2, -2, 0, secret + 1], jnp.float32)

    def step(self, state, action, noise):
        is_next = (jnp.arange(6) == state[4] + 1) & (state[4] < 3)
        return jnp.where(is_next, action[0], state) + (jnp.arange(6) == 4)

    def observe(self, state):
        return state

    pose = observe

    def visible(self, state):
        return jnp.arange(6) < 5

    def expert(self, state):
        return jnp.zeros(1)

    lead_in = expert

    def phase(self, state):
        return jnp.int32(0)


def entering(digit):
    """Works on NumPy's arrays and on JAX's."""

    def act(view):
        onwards = Phase.PERFORM + (view.phase != Phase.PERCEIVE)
        return Step([digit], KEEP + view.step * (onwards - KEEP))

    return act


def jam(view):
    if view.observation["hint"][0]:
        raise RuntimeError("jammed")
    return entering(0)(view)


PROBLEM = Problem(
    WorldSimulator(Lock()),
    perceived="abs(first + hint - 1) < 0.5",
    manipulated="abs(second + hint - 1) < 0.5",
    failure="entered > 2.5",
    phases=("perceive", "perform", "post-manipulate"),
)
ZERO, ONE = (Family(n, entering(d), traceable=True) for d, n in enumerate(("zero", "one")))
JAMS = Family("jams", jam)
