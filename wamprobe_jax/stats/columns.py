"""Trailing axes as columns, and their centring and scaling, which keeps float32 accurate."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from wamprobe_jax.stats.blocks import Budget, fold_tiles

Output = TypeVar("Output")


class Frame(NamedTuple):
    """Each column's centre, which is near its mean, and its range. Both ignore NaN."""

    centre: jax.Array
    span: jax.Array

    @property
    def scale(self) -> jax.Array:
        return jnp.where(self.span > 0, self.span, 1)

    def standardise(self, values: jax.Array) -> jax.Array:
        """`[N, M]` values within -1 and 1, with 0 for those that are missing."""
        return jnp.where(jnp.isnan(values), 0, (values - self.centre[None]) / self.scale[None])


def as_one_axis(compute: Callable[..., Output], *arrays: Any, axis: int = 1) -> Output:
    """`compute(*arrays)` with the axes from `axis` on joined. Its `[M]` results get them back."""
    shape = arrays[0].shape[axis:]
    if len(shape) < 2:
        return compute(*arrays)
    results = compute(*(array.reshape(*array.shape[:axis], -1) for array in arrays))
    return jax.tree.map(lambda field: field.reshape(shape), results)


def column_frame(values: jax.Array, budget: Budget | None = None) -> Frame:
    """The frame of `[N, M]` values. A constant column's centre is exactly its value."""

    identities = tuple(np.array([0, 0, np.inf, -np.inf], values.dtype))

    origin = jnp.where(jnp.isfinite(values[0]), values[0], 0)  # keeps the running sum small

    def merge(a: tuple, b: tuple) -> tuple:
        return a[0] + b[0], a[1] + b[1], lax.min(a[2], b[2]), lax.max(a[3], b[3])

    def step(so_far: tuple, cut: Callable, fresh: jax.Array) -> tuple:
        tile = cut(values)
        present = fresh[:, None] & ~jnp.isnan(tile)
        terms = tuple(
            map(jnp.where, [present] * 4, (1, tile - origin[None], tile, tile), identities)
        )
        # One reduction of four operands compiles in half the time of four reductions.
        return merge(so_far, lax.reduce(terms, identities, merge, (0,)))

    start = tuple(jnp.full(values.shape[1], value) for value in identities)
    tile_rows = (budget or Budget.current()).tile_rows(values.shape[1])
    count, total, least, most = fold_tiles(step, start, len(values), tile_rows)
    return Frame(jnp.clip(origin + total / count, least, most), most - least)
