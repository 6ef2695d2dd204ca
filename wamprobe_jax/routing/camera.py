"""A model of a wrist camera's errors, for simulators that would otherwise give exact poses."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import Layout
from wamprobe_jax.simulation.draws import normal


@dataclass(frozen=True)
class WristCamera:
    """Reads positions with an error that grows with their distance from the hand.

    `fields` and `mount` are positions in 2 or 3 dimensions, and a 2-D one lies at height 0. Along
    each axis, the error over the distance has two normal parts. That of `bias` is drawn once an
    episode, as from a poor calibration, so averaging cannot remove it. That of `jitter` is drawn
    at each step.
    """

    fields: tuple[str, ...]
    bias: float
    jitter: float
    mount: str = "effector"

    def check(self, layout: Layout) -> None:
        for name in (*self.fields, self.mount):
            columns = layout.columns(name)
            if columns.stop - columns.start not in (2, 3):
                raise InputError(f"A wrist camera needs {name!r} to be a position in 2-D or 3-D.")

    def read(self, layout: Layout, truth: jax.Array, key: jax.Array, step: jax.Array) -> jax.Array:
        """One `[D]` state as it is seen at this step of the episode with this key."""

        def position(name: str) -> jax.Array:
            coordinates = truth[layout.columns(name)]
            return jnp.pad(coordinates, (0, 3 - len(coordinates)))

        draws = normal(key, jnp.stack([0 * step, step + 1]), 3 * len(self.fields))
        seen = truth
        for name, jitter in zip(self.fields, draws[1].reshape(-1, 3), strict=True):
            columns = layout.columns(name)
            distance = jnp.linalg.norm(position(name) - position(self.mount))
            error = distance * (self.bias * draws[0, :3] + self.jitter * jitter)
            seen = seen.at[columns].add(error[: columns.stop - columns.start])
        return seen
