"""Other feature maps of [B, height, width, 3] frames, as in `--features` of a run."""

import numpy as np

from wamprobe_jax import metrics
from wamprobe_jax.core.suite import Array


def every_pixel(frames: Array) -> Array:
    """Each frame flattened."""
    return frames.reshape(len(frames), -1)


def coarse_grid(frames: Array) -> Array:
    """The mean colour of each cell of a 4 by 4 grid."""
    black: Array = np.zeros((1, *frames.shape[1:]), np.float32)
    return metrics.pooled_change(frames, black, data_range=1.0, grid=4)
