"""Sums over very many columns, such as those of patch tokens, a block at a time."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

Sums = TypeVar("Sums")
WIDEST_AT_ONCE = 1024
"""Past this many columns, a kernel whose working arrays are many times its inputs takes blocks."""
_BLOCK = 256


def sum_over_column_blocks(function: Callable[..., Sums], *arrays: jax.Array) -> Sums:
    """`function(*arrays)`, for a function whose results are sums over the arrays' last axis.

    Columns of zeros must add nothing to them. Its working arrays then have the size of a block,
    and stay in a CPU's cache.
    """
    width = arrays[0].shape[-1]

    def of_block(start: jax.Array | int) -> Sums:
        # The last block reaches back over the one before, whose columns must not count twice.
        is_new = jnp.minimum(start, width - _BLOCK) + jnp.arange(_BLOCK) >= start
        blocks = (jax.lax.dynamic_slice_in_dim(array, start, _BLOCK, -1) for array in arrays)
        masked = (
            jnp.where(jnp.broadcast_to(is_new, x.shape), x, jnp.zeros_like(x)) for x in blocks
        )
        return function(*masked)

    def add_block(total: Sums, start: jax.Array) -> tuple[Sums, None]:
        return jax.tree.map(jnp.add, total, of_block(start)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_block, 0))
    return jax.lax.scan(add_block, zeros, jnp.arange(0, width, _BLOCK))[0]
