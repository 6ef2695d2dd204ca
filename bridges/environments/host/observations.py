"""Turns a state vector and frames back into an observation of the environment's own form."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wamprobe_jax.core.errors import InputError


def _image(name: str, frame: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """A [height, width, 3] frame in the shape and type in which the environment observes it."""
    height, width, _ = frame.shape
    if shape == (3, height, width):
        frame = frame.transpose(2, 0, 1)
    elif shape in ((height, width), (height, width, 1), (1, height, width)):
        frame = frame[..., 0].reshape(shape)
    elif shape != frame.shape:
        raise InputError(
            f"A policy would observe {name} as an array of the shape {shape}, which one predicted "
            "frame cannot fill. Give the environment a single RGB or grey image."
        )
    return (frame if dtype == "uint8" else frame / 255).astype(dtype)


def observation_of(form: Any, state: Any, frames: Mapping[str, Any]) -> Any:
    """The inverse of the worker's flattening, for NumPy arrays or JAX's.

    `form` is what `spaces.describe_observations` gave. Whole numbers are rounded, and of a one-hot
    value the largest entry counts, since a model's predictions are not exact.

    >>> form = ("dict", [("card", ("choices", (), "int64", [3], [1]))])
    >>> observation_of(form, np.array([0.1, 0.7, 0.2]), {})
    {'card': np.int64(2)}
    """
    xp, used = state.__array_namespace__(), 0

    def next_columns(count: int) -> Any:
        nonlocal used
        used += count
        return state[used - count : used]

    def built(form: Any) -> Any:
        kind, *details = form
        if kind == "dict":
            return {key: built(part) for key, part in details[0]}
        if kind == "tuple":
            return tuple(map(built, details[0]))
        shape, dtype, *more = details
        if kind == "image":
            return _image(more[0], frames[more[0]], tuple(shape), dtype)
        if kind == "choices":
            values = xp.stack([next_columns(n).argmax() + at for n, at in zip(*more, strict=True)])
        else:
            values = next_columns(int(np.prod(shape)))
            values = values if dtype.startswith("float") else values.round()
        # JAX has no 64-bit types by default, and its arrays have the right kind already.
        is_kept = xp is not np and dtype.endswith("64")
        if is_kept and not dtype.startswith("float"):
            values = values.astype(np.int32)
        return (values if is_kept else values.astype(dtype)).reshape(tuple(shape))[()]

    return built(form)
