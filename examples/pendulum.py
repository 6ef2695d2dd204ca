import jax.numpy as jnp


def step(state, action, mass=2.0):  # the true mass is 1
    cos, sin, speed = state
    speed = jnp.clip(speed + 0.05 * (15 * sin + 3 * action[0] / mass), -8, 8)
    angle = jnp.arctan2(sin, cos) + 0.05 * speed
    return jnp.array([jnp.cos(angle), jnp.sin(angle), speed])
