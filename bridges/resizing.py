"""Resizes frames on the host. Workers use it too, so Pillow is imported only when it is needed."""

from collections.abc import Sequence

import numpy as np

from wamprobe_jax.core.errors import require


def resized(frame: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """A [height, width, 3] frame at `size`, by antialiased bilinear interpolation."""
    if frame.shape[:2] == tuple(size):
        return frame
    image = require("PIL.Image", extra="gymnasium")
    return np.asarray(image.fromarray(frame).resize(size[::-1], image.Resampling.BILINEAR))
