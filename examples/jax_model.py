"""wamprobe-jax run --benchmark blockpush --model examples/jax_model.py:model"""

import jax.numpy as jnp

import wamprobe_jax as wp


def step(state, action):
    """Moves the effector, which is the first two columns, and knows nothing of the block."""
    return state.at[:2].set(jnp.clip(state[:2] + 0.075 * action, 0, 1))


model = wp.from_jax(step, name="arm-model")
