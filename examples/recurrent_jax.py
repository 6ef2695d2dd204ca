"""wamprobe-jax run --benchmark occluded-object --model examples/recurrent_jax.py:model"""

import jax.numpy as jnp

import wamprobe_jax as wp


def observe(state, carry):
    """Corrects the ball's position and velocity, unless it is behind the screen."""
    ball, velocity, has_begun = carry
    error = jnp.where(state[4] > 0.5, 0, state[2:4] - ball)
    return ball + error, velocity + has_begun * error, 1.0


def step(state, action, carry):
    """Moves the effector, and the ball as it is remembered."""
    ball, velocity, has_begun = carry
    effector = jnp.clip(state[:2] + 0.075 * action, 0, 1)
    after = jnp.concatenate([effector, ball + velocity, state[4:]])
    return after, (ball + velocity, velocity, has_begun)


first = (jnp.zeros(2), jnp.zeros(2), 0.0)
model = wp.from_jax(step, observe=observe, carry=first, name="tracker")
