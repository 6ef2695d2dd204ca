"""Features of frames that show where things are, and forgive colour, flicker and small shifts."""

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import ratio, safe_sqrt

LARGEST_SHIFT = 0.1
"""As a share of the frame's side."""
# Cells of a few pixels forgive a blurred edge, but the smallest frames still need some cells.
_LEAST_CELL, _LEAST_GRID = 4, 4


def _edges(frame: jax.Array) -> jax.Array:
    """[height, width] sizes of the change from pixel to pixel, over all channels."""
    # A channel at a time, and with plain slices: XLA's code for that is 18 times as fast on a CPU.
    channels = (frame[..., index] for index in range(frame.shape[-1]))
    squares = [(x[1:, :-1] - x[:-1, :-1]) ** 2 + (x[:-1, 1:] - x[:-1, :-1]) ** 2 for x in channels]
    return jnp.pad(safe_sqrt(sum(squares[1:], squares[0])), ((0, 1), (0, 1)))


def _margin(side: int) -> int:
    return int(LARGEST_SHIFT * side)


@kernel(predicted="K height width C", truth="K height width C", where="K")
def frame_shift(
    predicted: jax.Array, truth: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """The [2] rows and columns by which K predicted frames lie from the true ones, as a whole.

    It is where their outlines overlap most, and the same for all K.

    >>> dot = np.zeros((1, 20, 20, 1)); dot[0, 9, 9] = 1
    >>> frame_shift(np.roll(dot, 2, axis=2), dot).tolist()
    [0, 2]
    """
    assert where is not None
    height, width = truth.shape[1:3]
    predicted_edges, true_edges = (
        jnp.where(where[:, None, None], jax.vmap(_edges)(frames), 0).sum(0)
        for frames in (predicted, truth)
    )
    overlaps = jnp.fft.irfft2(
        jnp.fft.rfft2(predicted_edges) * jnp.fft.rfft2(true_edges).conj(), (height, width)
    )
    axes = (np.arange(-_margin(side), _margin(side) + 1) for side in (height, width))
    shifts = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2).astype(np.int32)
    # Of shifts that overlap alike, as along a stripe, the smallest wins.
    favour = (1 - 1e-3 * np.abs(shifts).sum(1) / max(height, width)).astype(np.float32)
    shifts, favour = shifts[np.argsort(-favour)], -np.sort(-favour)
    return jnp.asarray(shifts)[jnp.argmax(overlaps[shifts[:, 0], shifts[:, 1]] * favour)]


def _tents(side: int, cells: int, shift: jax.Array) -> jax.Array:
    """[cells, side] weights that fall off linearly, so that features move smoothly with things."""
    cells = min(cells, side, max(side // _LEAST_CELL, _LEAST_GRID))
    centres = (np.arange(cells, dtype=np.float32) + 0.5) * side / cells - 0.5
    apart = np.arange(side, dtype=np.float32)[None] - centres[:, None] - shift
    return jnp.maximum(0, 1 - jnp.abs(apart) * cells / side)


@kernel(frame="height width C", shift="two")
def outline_features(frame: jax.Array, shift: jax.Array, *, grid: int = 16) -> jax.Array:
    """How much outline lies in each cell of a grid that is moved by `shift`, standardised.

    Outlines stay when colours swap or turn grey, and standardising takes out their contrast.

    >>> frame = np.random.default_rng(0).random((8, 8, 3))
    >>> bool(np.allclose(*outline_features([frame, 0.9 - frame / 2], [0, 0]), atol=1e-4))
    True
    """
    rows, columns = (_tents(side, grid, shift[axis]) for axis, side in enumerate(frame.shape[:2]))
    # A cell at the border is as large as any other, so that even noise adds to all alike.
    rows, columns = (ratio(x, x.sum(1, keepdims=True), otherwise=0.0) for x in (rows, columns))
    cells = jnp.einsum("ih,hw,jw->ij", rows, _edges(frame), columns, precision="highest").ravel()
    cells = cells - cells.mean()
    return ratio(cells, safe_sqrt((cells**2).sum()), otherwise=0.0)
