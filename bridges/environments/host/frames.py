"""An environment's images as frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wamprobe_jax.core.errors import require

SMALLEST_IMAGE = 16
"""A smaller array is a grid of symbols, such as MiniGrid's 7 by 7 by 3."""


def as_frame(image: Any) -> np.ndarray:
    """[height, width, 3] uint8, from grey or colour, channels first or last. A stack's newest.

    >>> as_frame(np.ones((3, 20, 30))).shape, as_frame(np.zeros((4, 84, 84), np.uint8)).shape
    ((20, 30, 3), (84, 84, 3))
    """
    image = np.asarray(image)
    image = image[-1] if image.ndim == 4 else image
    if image.ndim == 3 and image.shape[-1] >= SMALLEST_IMAGE:
        image = np.moveaxis(image, 0, -1)
        image = image[..., -1:] if image.shape[-1] == 4 else image
    image = np.atleast_3d(image)
    channels = image.shape[-1]
    if channels != 4:  # Which is RGBA. Others are stacks of colour or of grey.
        image = image[..., -1:] if channels % 3 else image[..., -3:]
    image = (255 * image).round().astype(np.uint8) if image.dtype.kind == "f" else image
    return np.broadcast_to(image[..., :3], (*image.shape[:2], 3))


def resized(frame: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """One [height, width, 3] frame at another size."""
    if frame.shape[:2] == tuple(size):
        return frame
    image = require("PIL.Image", extra="gymnasium")
    return np.asarray(image.fromarray(frame).resize(size[::-1], image.Resampling.BILINEAR))
