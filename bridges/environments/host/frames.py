"""An environment's images as frames."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

SMALLEST_IMAGE = 16
"""A smaller array is a grid of symbols, such as MiniGrid's 7 by 7 by 3."""


def as_frame(image: Any) -> np.ndarray:
    """A grey or colour image, channels first or last, as [height, width, 3] uint8.

    Of a stack of images, it takes the newest.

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


def camera_frames(poses: Any, cameras: Mapping[str, Sequence[int]], camera: str) -> np.ndarray:
    """One camera's [N, height, width, 3] frames, from poses that join every camera's pixels."""
    before = itertools.takewhile(camera.__ne__, cameras)
    first = sum(3 * math.prod(cameras[name]) for name in before)
    shape = (*cameras[camera], 3)
    return np.asarray(poses, np.uint8)[..., first : first + math.prod(shape)].reshape(-1, *shape)
