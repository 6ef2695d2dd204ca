"""How frames look. These are auxiliary: a good-looking future may still ignore the action."""

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import masked_mean, nan_unless_finite, ratio, safe_sqrt

_WINDOW, _SIGMA = 11, 1.5


def _along_both(rows: np.ndarray, images: jax.Array, columns: np.ndarray) -> jax.Array:
    """Apply a matrix to each of the last two axes. On a CPU this beats a convolution."""
    for matrix in (columns, rows):
        product = jnp.matmul(images, jnp.asarray(matrix.T, images.dtype), precision="highest")
        # XLA's GPU compiler would fuse the product with the transpose, and then find no tiling.
        images = jax.lax.optimization_barrier(product).swapaxes(-1, -2)
    return images


@kernel(predicted="height width C", truth="height width C")
def psnr(
    predicted: jax.Array, truth: jax.Array, *, data_range: float, cap: float = np.inf
) -> jax.Array:
    """Peak signal-to-noise ratio of a [height, width, C] frame in dB. Equal frames give `cap`.

    >>> round(float(psnr(np.full((2, 2, 1), 0.1), np.zeros((2, 2, 1)), data_range=1.0)), 3)
    20.0
    """
    error = (((predicted - truth) / data_range) ** 2).mean()
    return nan_unless_finite(jnp.minimum(-10 * jnp.log10(error), cap), error)


@kernel(frames="height width C", altered="height width C", where="height width")
def pixel_change(
    frames: jax.Array, altered: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """Mean absolute difference of two [height, width, C] frames. NaN if every pixel is masked.

    >>> float(pixel_change([[[0.0], [0.0]]], [[[0.5], [1.0]]], where=[[True, False]]))
    0.5
    """
    assert where is not None
    return ratio(jnp.where(where, jnp.abs(altered - frames).mean(-1), 0).sum(), where.sum())


def _gaussian_band(size: int) -> np.ndarray:
    """The [size - 10, size] matrix that blurs one axis with SSIM's window, without padding."""
    offsets = np.arange(size)[None] - np.arange(size - _WINDOW + 1)[:, None] - _WINDOW // 2
    weights = np.exp(-(offsets**2) / (2 * _SIGMA**2)) * (np.abs(offsets) <= _WINDOW // 2)
    return weights / weights.sum(1, keepdims=True)


@kernel(predicted="height width C", truth="height width C")
def ssim(predicted: jax.Array, truth: jax.Array, *, data_range: float) -> jax.Array:
    """Structural similarity of a [height, width, C] frame: Gaussian window 11, sigma 1.5.

    Equal to scikit-image with `gaussian_weights=True, use_sample_covariance=False`.

    >>> frame = np.arange(121.0).reshape(11, 11, 1)
    >>> round(float(ssim(frame, frame, data_range=255)), 4)
    1.0
    """
    height, width, _ = truth.shape
    if min(height, width) < _WINDOW:
        raise ValueError(f"ssim needs frames of at least 11 by 11, not {height} by {width}.")
    x, y = (jnp.moveaxis(frame, -1, 0) / data_range for frame in (predicted, truth))
    # In sums and differences, four blurs do for five, and similar frames lose no digits.
    level = (x + y).mean()
    both, apart = x + y - level, x - y
    moments = jnp.stack([both, apart, both**2, apart**2])
    s, d, s2, d2 = _along_both(_gaussian_band(height), moments, _gaussian_band(width))
    variance_s, variance_d, s = s2 - s**2, d2 - d**2, s + level
    luminance = 1 - 2 * d**2 / (s**2 + d**2 + 2 * 0.01**2)
    structure = 1 - 2 * variance_d / (variance_s + variance_d + 2 * 0.03**2)
    return (luminance * structure).mean()


@kernel(predicted="height width C", truth="height width C", reference="height width C")
def moving_region_error(
    predicted: jax.Array,
    truth: jax.Array,
    reference: jax.Array,
    *,
    data_range: float,
    threshold: float = 0.05,
) -> jax.Array:
    """Mean absolute error, as a share of `data_range`, where the true frame has changed.

    A pixel has changed if a channel differs from `reference`, the last observed frame, by more
    than `threshold` of the range. NaN when none has.

    >>> still, moved = np.zeros((1, 2, 1)), np.array([[[0.0], [0.5]]])
    >>> float(moving_region_error(still, moved, still, data_range=1.0))
    0.5
    """
    moving = jnp.abs(truth - reference).max(-1) > threshold * data_range
    errors = jnp.abs(predicted - truth).mean(-1) / data_range
    return nan_unless_finite(masked_mean(errors, moving), errors)


def _area_weights(size: int, cells: int) -> np.ndarray:
    """The [cells, size] matrix that averages the pixels of one axis into cells."""
    edges, pixels = np.linspace(0, size, min(cells, size) + 1)[:, None], np.arange(size)[None]
    overlap = np.clip(np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels), 0, None)
    return overlap / overlap.sum(1, keepdims=True)


@kernel(frame="height width C", reference="height width C")
def pooled_change(
    frame: jax.Array, reference: jax.Array, *, data_range: float, grid: int = 16
) -> jax.Array:
    """The default feature map: change from `reference`, averaged over a grid, and flattened.

    >>> pooled_change(np.full((4, 4, 1), 255), np.zeros((4, 4, 1)), data_range=255, grid=1).tolist()
    [1.0]
    """
    height, width, _ = frame.shape
    change = jnp.moveaxis(frame - reference, -1, 0) / data_range
    return _along_both(_area_weights(height, grid), change, _area_weights(width, grid)).ravel()


@kernel(predicted="E", truth="E")
def perceptual_distance(predicted: jax.Array, truth: jax.Array) -> jax.Array:
    """One less the cosine of two frames' [E] embeddings, as half a squared distance.

    >>> float(perceptual_distance([2.0, 0.0], [0.0, 3.0]))
    1.0
    """
    a, b = (ratio(v, safe_sqrt((v**2).sum()), otherwise=0.0) for v in (predicted, truth))
    return ((a - b) ** 2).sum() / 2


@kernel(predicted="N E", truth="M E")
def frechet_distance(predicted: jax.Array, truth: jax.Array) -> jax.Array:
    """Squared Fréchet distance between Gaussians fitted to [N, E] and [M, E] embeddings.

    It is biased upwards in small samples, so compare it only at equal N.

    >>> round(float(frechet_distance([[0.0], [2.0]], [[3.0], [5.0]])), 4)
    9.0
    """
    if min(len(predicted), len(truth)) < 2:
        raise ValueError("frechet_distance needs at least 2 embeddings on each side.")
    # With covariances R'R and Q'Q, the trace of their product's root is the nuclear norm of RQ'.
    # That needs no matrix square root, which loses half the digits when N is less than E.
    r, q = (
        jnp.linalg.qr((x - x.mean(0, keepdims=True)) / (len(x) - 1) ** 0.5, mode="r")
        for x in (predicted, truth)
    )
    shared = jnp.linalg.svdvals(jnp.matmul(r, q.T, precision="highest")).sum()
    shift = ((predicted.mean(0) - truth.mean(0)) ** 2).sum()
    return shift + jnp.maximum((r**2).sum() + (q**2).sum() - 2 * shared, 0)
