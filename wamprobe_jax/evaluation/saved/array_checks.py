"""Names what is wrong with users' arrays: shapes, swapped axes, pixel ranges and ids."""

import itertools
from collections.abc import Mapping

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.user_arrays import Rows

PixelRange = tuple[int, int]
_CHANNELS = (1, 3, 4)


def check_shape(name: str, shape: tuple[int, ...], axes: Mapping[str, int | None]) -> None:
    """`axes` gives the size of each named axis, or None where any will do."""

    def fits(sizes: list[int] | tuple[int, ...]) -> bool:
        return all(want in (None, got) for got, want in zip(sizes, axes.values(), strict=True))

    hint = ""
    if len(shape) == len(axes):
        if fits(shape):
            return
        for (i, first), (j, second) in itertools.combinations(enumerate(axes), 2):
            swapped = list(shape)
            swapped[i], swapped[j] = shape[j], shape[i]
            if fits(swapped) and not hint:
                hint = f" Its {first} and {second} axes look swapped."
        if not hint and any(map(fits, itertools.permutations(shape))):
            hint = " Its axes look to be in another order."
    sizes = ", ".join("any" if size is None else str(size) for size in axes.values())
    raise InputError(f"{name} must be [{', '.join(axes)}] = ({sizes}), not {shape}.{hint}")


def check_channels_last(name: str, shape: tuple[int, ...]) -> None:
    if shape[-1] not in _CHANNELS:
        hint = " Its channels look to come first." if shape[-3] in _CHANNELS else ""
        raise InputError(
            f"Frames must end in [height, width, channels], but {name} is {shape}.{hint}"
        )


def pixel_range(name: str, frames: Rows) -> PixelRange | None:
    """The scale that frames are on, judged by their values. None if all are black."""
    if frames.dtype == np.uint8:
        return 0, 255
    low = high = 0.0
    for block in frames.blocks():
        values = block[np.isfinite(block)]
        low, high = min(low, values.min(initial=0)), max(high, values.max(initial=0))
    if low == high:
        return None
    # Generated frames overshoot a little.
    for scale in ((0, 1), (-1, 1), (0, 255)):
        slack = (scale[1] - scale[0]) * 0.4
        if scale[0] - slack <= low and high <= scale[1] + slack:
            return scale
    raise InputError(
        f"{name} runs from {low:g} to {high:g}. Pixels must lie in [0, 1], [-1, 1] or [0, 255]."
    )


def common_pixel_range(arrays: Mapping[str, Rows]) -> PixelRange:
    found = {name: scale for name, frames in arrays.items() if (scale := pixel_range(name, frames))}
    if len(set(found.values())) > 1:
        scales = " and ".join(f"{name} in {list(scale)}" for name, scale in found.items())
        raise InputError(f"The pixel ranges differ: {scales}. Put all frames on one scale.")
    return next(iter(found.values()), (0, 1))


def unique_ids(name: str, rows: Rows) -> np.ndarray:
    if rows.dtype.kind not in "iuUS":
        raise InputError(f"{name} must be text or whole numbers, not {rows.dtype}.")
    ids = rows.whole().astype(str)
    distinct, counts = np.unique(ids, return_counts=True)
    if (counts > 1).any():
        raise InputError(f"{name} repeats {distinct[counts > 1][:5].tolist()}.")
    return ids
