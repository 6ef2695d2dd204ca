"""Names what is wrong with users' arrays: shapes, swapped axes, pixel ranges and ids."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.shapes import fits, shape_text
from wamprobe_jax.storage.user_arrays import Rows, as_ids, merge_last_axes

PixelRange = tuple[int, int]
_LATENTS = ("predicted", "variance", "truth", "initial")
_CHANNELS = (1, 3, 4)
LATENTS_HINT = " For latents, which may have several axes, add --future latents."


def _order_hint(shape: tuple[int, ...], axes: Mapping[str, int | None]) -> str:
    """A sentence to append if the shape would fit with its axes in another order."""
    if len(shape) != len(axes):
        return ""
    for (i, first), (j, second) in itertools.combinations(enumerate(axes), 2):
        swapped = list(shape)
        swapped[i], swapped[j] = shape[j], shape[i]
        if fits(swapped, axes.values()):
            return f" Its {first} and {second} axes look swapped."
    if any(fits(order, axes.values()) for order in itertools.permutations(shape)):
        return " Its axes look to be in another order."
    return ""


def check_shape(
    name: str, shape: tuple[int, ...], axes: Mapping[str, int | None], advice: str = ""
) -> None:
    """Refuse a shape that does not fit `axes`: the size of each named axis, or None for any."""
    if not fits(shape, axes.values()):
        wanted, hint = shape_text(axes.values()), _order_hint(shape, axes) or advice
        raise InputError(f"{name} must be [{', '.join(axes)}] = {wanted}, not {shape}.{hint}")


def check_channels_last(name: str, shape: tuple[int, ...]) -> None:
    """Refuse frames that do not end in [height, width, channels]."""
    if shape[-1] not in _CHANNELS:
        hint = " Its channels look to come first." if shape[-3] in _CHANNELS else LATENTS_HINT
        raise InputError(
            f"Frames must end in [height, width, channels], but {name} is {shape}.{hint}"
        )


def flat_latents(arrays: Mapping[str, Rows]) -> Mapping[str, Rows]:
    """Latents of several axes, such as [tokens, width], as one vector. The truth gives the axes."""
    tail = arrays["truth"].shape[3:]
    if len(tail) < 2:
        return arrays
    latents = {name: arrays[name] for name in _LATENTS if name in arrays}
    for name, rows in latents.items():
        if rows.shape[1:][-len(tail) :] != tail:
            raise InputError(
                f"{name} must end in {tail}, as the truth's latents do, not {rows.shape}."
            )
    return {**arrays, **{name: merge_last_axes(rows, len(tail)) for name, rows in latents.items()}}


def _extremes(frames: Rows) -> tuple[float, float]:
    """The least and greatest value. A frame of one value is padding, and does not count."""
    low = high = 0.0
    for block in frames.blocks():
        flat = block.reshape(-1, math.prod(block.shape[-3:]))
        lows, highs = flat.min(1), flat.max(1)
        shown = np.isfinite(lows) & np.isfinite(highs) & (lows < highs)
        low, high = min(low, lows[shown].min(initial=0)), max(high, highs[shown].max(initial=0))
    return low, high


def _pixel_range(name: str, frames: Rows, undershoot: float) -> PixelRange | None:
    """The scale that frames are on, judged by their values. None if all are blank."""
    low, high = (0, 255) if frames.dtype == np.uint8 else _extremes(frames)
    if low == high:
        return None
    scale = (0, 255) if high > 2 else (-1, 1) if low < -undershoot else (0, 1)
    slack = (scale[1] - scale[0]) / 2
    if low < scale[0] - slack or high > scale[1] + slack:
        raise InputError(
            f"{name} runs from {low:g} to {high:g}. Pixels must lie in [0, 1], [-1, 1] or [0, 255]."
        )
    return scale


def common_pixel_range(arrays: Mapping[str, Rows]) -> PixelRange:
    """The one scale that all these frames are on. Frames on two scales are refused."""
    real = {name: _pixel_range(name, arrays[name], 1e-3) for name in arrays if name != "predicted"}
    # Generated frames may fall a little below 0, and real ones never do.
    undershoot = 1e-3 if (-1, 1) in real.values() else 0.25
    scales = {"predicted": _pixel_range("predicted", arrays["predicted"], undershoot), **real}
    known = {name: scale for name, scale in scales.items() if scale}
    if len(set(known.values())) > 1:
        listed = " and ".join(f"{name} in {list(scale)}" for name, scale in known.items())
        raise InputError(f"The pixel ranges differ: {listed}. Put all frames on one scale.")
    return next(iter(known.values()), (0, 1))


def unique_ids(name: str, rows: Rows) -> np.ndarray:
    """Ids as text. Text stays as it is written, since a run's identity and its rows hold it."""
    if rows.dtype.kind == "f":
        values = rows.whole()
        # Past this, the type has rounded some ids into others.
        is_exact = np.abs(values) <= 2.0 ** (np.finfo(values.dtype).nmant + 1)
        if (odd := values[~is_exact | (values != np.floor(values))]).size:
            raise InputError(f"{name} must be text or exact whole numbers, not {odd[0]}.")
    elif rows.dtype.kind not in "iuUS":
        raise InputError(f"{name} must be text or whole numbers, not {rows.dtype}.")
    ids = as_ids(rows) if rows.dtype.kind == "f" else rows.whole().astype(str)
    distinct, counts = np.unique(ids, return_counts=True)
    if (counts > 1).any():
        raise InputError(f"{name} repeats {distinct[counts > 1][:5].tolist()}.")
    return ids


def spelt_as(ids: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The ids, where "1" is written "1.0" if that is how `known` has it, and the other way round.

    They stay as they are if either side tells two such spellings apart.
    """
    ours, theirs = (as_ids(Rows("ids", [side])).tolist() for side in (ids, known))
    spellings = dict(zip(theirs, known.tolist(), strict=True))
    if len(spellings) < len(known) or len(set(ours)) < len(ours):
        return ids
    return np.array([spellings.get(plain, plain) for plain in ours])
