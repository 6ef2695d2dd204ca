"""Resampling as a blocked matrix product, with blocks that are sized by the memory budget."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from wamprobe_jax.placement import over_devices, shared_range, working_elements
from wamprobe_jax.programs import Program

Output = TypeVar("Output")

# XLA's CPU kernels are slower when a chunk does not divide evenly among their threads.
ALIGNMENT = 8
_TILE_ROWS, _UNTILED_ROWS = 2048, 8192
# Past this a tile's float32 sums would lose too many digits.
_MOST_TILE_ROWS = 2**20
# Enough resamples for the product to outweigh rebuilding a tile's features.
_CHUNK_RESAMPLES = 512
_CHUNK_WEIGHTS = 2**29
# Cells are addressed in int32.
_MOST_CELLS = 2**30
_CACHED_WEIGHTS = 2**19
_UNCHUNKED_WEIGHTS = 2**22
_HELD_REPLICATES = 2**21


class Budget(NamedTuple):
    """The memory that sizes a program's blocks. It is static, so a change traces anew."""

    elements: int
    """`working_elements` of a device that states its memory. 0 on a CPU, which tiles for cache."""

    @classmethod
    def current(cls) -> "Budget":
        return cls(working_elements(0))

    def cells(self, on_cpu: int) -> int:
        """How many cells the largest array may have: one for each 64 bytes of device memory."""
        return min(16 * self.elements, _MOST_CELLS) or on_cpu

    def tile_rows(self, width: int) -> int:
        """How many rows of this width to take at once."""
        fitting = 4 * self.elements // width
        return min(max(fitting, 128), _MOST_TILE_ROWS) if self.elements else _TILE_ROWS


def budgeted(function: Callable[..., Output]) -> Callable[..., Output]:
    """A `Program` over all devices, whose static argument `budget` is filled in at each call.

    `threaded=True` in a call chooses `Program.threaded`.
    """
    # These programs compile no quicker with the options for small runs.
    program = Program(function, optimised=True)

    @functools.wraps(function)
    def call(*arrays: Any, threaded: bool = False, **static: Any) -> Output:
        chosen = program.threaded if threaded else program
        return chosen(*arrays, **static, budget=Budget.current())

    return over_devices(call)


def columns_at_once(resamples: int) -> int:
    """How many columns to resample together, since quantiles need all of a column's replicates."""
    return max(1, working_elements(_HELD_REPLICATES) // resamples)


def in_column_blocks(
    compute: Callable[..., Output], resamples: int, *arrays: Any, axis: int = 1
) -> Output:
    """`compute(*arrays)`, for `columns_at_once` columns at a time, if the first has that axis."""
    columns, width = math.prod(arrays[0].shape[axis:]), columns_at_once(resamples)
    if columns <= width:
        return compute(*arrays)

    def block(start: int) -> Output:
        sliced = jax.tree.map(lambda x: x[..., start : start + width] if x.ndim else x, arrays)
        return jax.block_until_ready(compute(*sliced))

    return jax.tree.map(lambda *parts: jnp.hstack(parts), *map(block, range(0, columns, width)))


def map_chunks(function: Callable[[jax.Array], Any], count: int, chunk_size: int) -> Any:
    """Apply `function` to the numbers `range(count)` in equal chunks, and join its results.

    The last chunk runs on past `count`, and those results are dropped. Under `over_devices`, the
    devices share the numbers.
    """
    return shared_range(functools.partial(_map_range, function, chunk_size), count)


def _map_range(
    function: Callable[[jax.Array], Any], chunk_size: int, first: Any, count: int
) -> Any:
    """`map_chunks` of the `count` numbers from `first` on, which are one device's share."""
    size = math.ceil(count / math.ceil(count / chunk_size))  # as even as the chunks can be
    if size > ALIGNMENT:
        size += -size % ALIGNMENT
    chunks, numbers = math.ceil(count / size), first + lax.iota(jnp.int32, size)
    if chunks == 1:
        return jax.tree.map(lambda leaf: leaf[:count], function(numbers))
    results = lax.map(lambda chunk: function(chunk * size + numbers), lax.iota(jnp.int32, chunks))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


def gathered_chunk_size(elements: int, budget: Budget | None = None) -> int:
    """How many copies of data with this many elements to hold at once."""
    return max(1, max((budget or Budget.current()).elements, _CACHED_WEIGHTS) // elements)


def fold_tiles(
    step: Callable[[Any, Callable, jax.Array], Any], initial: Any, rows: int, tile_rows: int
) -> Any:
    """Fold `step(total, cut, fresh)` over tiles of rows.

    `cut(array, axis=0)` takes the tile from an array. The last tile overlaps the one before, which
    saves a padded copy of the input, so `fresh[T]` marks the rows that have not been seen.
    """
    tiles = 1 if rows <= _UNTILED_ROWS else math.ceil(rows / tile_rows)
    size = math.ceil(rows / tiles)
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
    budget: Budget,
    chunk_size: int | None = None,
) -> jax.Array:
    """`weights(range(count)) @ features(*arrays)`, which is `[count, G] @ [G, F]`.

    Neither factor is ever whole in memory. `features` must treat each row alone.
    """
    rows, dtype = len(arrays[0]), arrays[0].dtype
    width = jax.eval_shape(features, *arrays).shape[1]
    fitting = max(ALIGNMENT, budget.cells(_CHUNK_WEIGHTS) // max(rows, width))
    if not budget.elements and rows > _UNTILED_ROWS:
        fitting = min(fitting, _CHUNK_RESAMPLES)
    elif not budget.elements:  # keep the weights in cache
        # A short job is mostly compilation, which is quicker without a loop.
        fitting = count if rows * count <= _UNCHUNKED_WEIGHTS else _CACHED_WEIGHTS // rows
    chunk_size = min(count, chunk_size or fitting)
    tile_rows = budget.tile_rows(max(chunk_size, width))
    if rows <= max(tile_rows, _UNTILED_ROWS):  # one tile, whose features are built once
        arrays, features = (features(*arrays),), lambda table: table

    def chunk_sums(numbers: jax.Array) -> jax.Array:
        chunk = weights(numbers)

        def add_tile(total: jax.Array, cut: Callable, fresh: jax.Array) -> jax.Array:
            left = jnp.where(fresh[None], cut(chunk, 1), 0).astype(dtype)
            return total + jnp.matmul(left, features(*map(cut, arrays)), precision="highest")

        return fold_tiles(add_tile, jnp.zeros((len(numbers), width), dtype), rows, tile_rows)

    return map_chunks(chunk_sums, count, chunk_size)
