"""Centring and scaling of columns, which keeps float32 sums of squares accurate."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from wamprobe_jax.stats.blocks import fold_tiles


class Frame(NamedTuple):
    """Per column: a value near the mean, and the range. Both ignore NaN."""

    centre: jax.Array
    span: jax.Array

    @property
    def scale(self) -> jax.Array:
        return jnp.where(self.span > 0, self.span, 1)

    def standardise(self, values: jax.Array) -> jax.Array:
        """`[N, M]` values within -1 and 1, with 0 for those that are missing."""
        return jnp.where(jnp.isnan(values), 0, (values - self.centre[None]) / self.scale[None])


def column_frame(values: jax.Array) -> Frame:
    """The frame of `[N, M]` values. A constant column's centre is exactly its value."""

    def step(found: tuple, cut: Callable, fresh: jax.Array) -> tuple:
        tile = cut(values)
        present = fresh[:, None] & ~jnp.isnan(tile)
        return (
            found[0] + jnp.sum(present, 0, dtype=values.dtype),
            found[1] + jnp.sum(jnp.where(present, tile, 0), 0),
            jnp.minimum(found[2], jnp.min(jnp.where(present, tile, jnp.inf), 0)),
            jnp.maximum(found[3], jnp.max(jnp.where(present, tile, -jnp.inf), 0)),
        )

    zero = jnp.zeros(values.shape[1], values.dtype)
    count, total, least, most = fold_tiles(
        step, (zero, zero, zero + jnp.inf, zero - jnp.inf), len(values)
    )
    return Frame(jnp.clip(total / count, least, most), most - least)
