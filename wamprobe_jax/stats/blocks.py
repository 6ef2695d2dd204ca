"""Resampling as a blocked matrix product, in memory that does not grow with the resamples."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from wamprobe_jax.placement import shared_range, working_elements

# XLA's CPU kernels are slower when a chunk does not divide evenly among their threads.
ALIGNMENT = 8
_TILE_ROWS = 8192
# Enough resamples for the product to outweigh rebuilding a tile's features.
_CHUNK_RESAMPLES = 256
_CHUNK_BYTES = 2**28
_CACHED_WEIGHTS = 2**19
_UNCHUNKED_WEIGHTS = 2**22


def map_chunks(function: Callable[[jax.Array], Any], count: int, chunk_size: int) -> Any:
    """Apply `function` to the numbers `range(count)` in equal chunks, and join its results.

    The last chunk runs on past `count`, and those results are dropped. Under `over_devices`, the
    devices share the numbers.
    """
    return shared_range(functools.partial(_map_stretch, function, chunk_size), count)


def _map_stretch(
    function: Callable[[jax.Array], Any], chunk_size: int, first: Any, count: int
) -> Any:
    size = -(-count // -(-count // chunk_size))
    if size > ALIGNMENT:
        size += -size % ALIGNMENT
    chunks, numbers = -(-count // size), first + lax.iota(jnp.int32, size)
    if chunks == 1:
        return jax.tree.map(lambda leaf: leaf[:count], function(numbers))
    results = lax.map(lambda chunk: function(chunk * size + numbers), lax.iota(jnp.int32, chunks))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


def gathered_chunk_size(elements: int) -> int:
    """How many copies of data with this many elements to hold at once."""
    return max(1, working_elements(_CACHED_WEIGHTS) // elements)


def fold_tiles(step: Callable[[Any, Callable, jax.Array], Any], initial: Any, rows: int) -> Any:
    """Fold `step(total, cut, fresh)` over tiles of rows.

    `cut(array, axis=0)` takes the tile from an array. The last tile overlaps the one before, which
    saves a padded copy of the input, so `fresh[T]` marks the rows that have not been seen.
    """
    tiles = -(-rows // _TILE_ROWS)
    size = -(-rows // tiles)
    if tiles == 1:
        return step(initial, lambda array, axis=0: array, jnp.ones(rows, bool))

    def body(tile: jax.Array, total: Any) -> Any:
        start = jnp.minimum(tile * size, rows - size)

        def cut(array: jax.Array, axis: int = 0) -> jax.Array:
            return lax.dynamic_slice_in_dim(array, start, size, axis, allow_negative_indices=False)

        return step(total, cut, start + lax.iota(start.dtype, size) >= tile * size)

    return lax.fori_loop(0, tiles, body, initial)


def weighted_sums(
    weights: Callable[[jax.Array], jax.Array],
    features: Callable[..., jax.Array],
    arrays: tuple[jax.Array, ...],
    count: int,
    chunk_size: int | None = None,
) -> jax.Array:
    """`weights(range(count)) @ features(*arrays)`, which is `[count, G] @ [G, F]`.

    Neither factor is ever whole in memory. `features` must treat each row alone.
    """
    rows = len(arrays[0])
    default = max(1, min(_CHUNK_RESAMPLES, _CHUNK_BYTES // rows))
    if rows <= _TILE_ROWS:  # one tile: build its features once, and keep the weights in cache
        # A short job is mostly compilation, which is quicker without a loop.
        default = count if rows * count <= _UNCHUNKED_WEIGHTS else gathered_chunk_size(rows)
        arrays, features = (features(*arrays),), lambda table: table
        width = arrays[0].shape[1]
    else:
        width = jax.eval_shape(features, *arrays).shape[1]
    dtype = arrays[0].dtype

    def chunk_sums(numbers: jax.Array) -> jax.Array:
        chunk = weights(numbers)

        def add_tile(total: jax.Array, cut: Callable, fresh: jax.Array) -> jax.Array:
            left = jnp.where(fresh[None], cut(chunk, 1), 0).astype(dtype)
            return total + jnp.matmul(left, features(*map(cut, arrays)), precision="highest")

        return fold_tiles(add_tile, jnp.zeros((len(numbers), width), dtype), rows)

    return map_chunks(chunk_sums, count, chunk_size or default)
