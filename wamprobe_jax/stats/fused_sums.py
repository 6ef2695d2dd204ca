"""Resampled sums of a few long columns, whose counts never leave the processor's registers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from wamprobe_jax.stats import draws
from wamprobe_jax.stats.blocks import ALIGNMENT, Budget, fold_tiles, map_chunks

MOST_COLUMNS = 3
"""Past this, it is quicker to store the counts and multiply them as a matrix."""
# Rows in one float32 running sum.
_TILE_ROWS = 2**13
_CACHED_DRAWS, _LEAST_CHUNK = 2**19, 16 * ALIGNMENT


def fused_sums(
    key: jax.Array, table: jax.Array, count: int, budget: Budget, chunk_size: int | None
) -> jax.Array:
    """`bootstrap_counts(range(count)) @ table`, for `[G, F]` units that `are_long`."""
    resamples = draws.LongResamples.of(key, len(table))
    fitting = max(_LEAST_CHUNK, budget.cells(_CACHED_DRAWS) // resamples.draw_words.shape[1])
    chunk_size = min(count, chunk_size or fitting)
    # A tile would fit in memory even if a compiler stored its counts.
    tile_rows = max(_TILE_ROWS, budget.tile_rows(chunk_size))

    def sums(column: jax.Array) -> jax.Array:
        def chunk_sums(numbers: jax.Array) -> jax.Array:
            return _column_sums(resamples, resamples.seeds(key, numbers), column, tile_rows)

        return map_chunks(chunk_sums, count, chunk_size)

    # The row of zeros stands for a draw that is not needed.
    columns = draws.stored(jnp.pad(table.T, ((0, 0), (0, 1))))
    # Each column draws the counts anew, since XLA vectorises only one float sum of them in a loop.
    return lax.map(sums, columns).T.at[0].set(table.sum(0))


def _column_sums(
    resamples: draws.LongResamples, seeds: jax.Array, column: jax.Array, tile_rows: int
) -> jax.Array:
    """`[C]` sums of `[G + 1]` values, whose last is 0."""
    rows = resamples.size

    def add_tile(so_far: tuple, cut: Callable, fresh: jax.Array) -> tuple:
        counts = jnp.where(fresh[None], resamples.poisson(seeds, cut(resamples.unit_words, 1)), 0)
        terms = counts.astype(column.dtype) * cut(column[:rows])[None]
        return tuple(map(jnp.add, so_far, draws.row_sums(counts, terms)))

    zeros = tuple(jnp.zeros(seeds.shape[1], kind) for kind in (jnp.int32, column.dtype))
    totals, sums = fold_tiles(add_tile, zeros, rows, tile_rows)
    drawn, is_needed = resamples.top_up(seeds, totals)
    drawn = draws.stored(jnp.where(is_needed, drawn, rows).astype(np.min_scalar_type(rows)))
    halves = (
        column.at[half].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for half in jnp.split(drawn, 2, axis=1)
    )
    return sums + sum(draws.row_sums(*halves))
