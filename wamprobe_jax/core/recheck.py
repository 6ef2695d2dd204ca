"""How stored work is checked before it is reused: a few contexts are done again, and compared.

No fingerprint sees all that decides an answer. So every cache and every resume picks a sample with
`sample_size`, does it live, and holds it against the stored one with `gap`. Where the arrays are
not stored, their `sketch` is.
"""

import functools
import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.suite import Resolution, Suite

log = logging.getLogger(__name__)
_LEAST_SAMPLE, _LARGEST_SAMPLE = 8, 64
_MOST_CANDIDATES, _MOST_FEATURES = 4096, 64
_SKETCHED_CONTEXTS = 16
_EPSILON = float(np.finfo(np.float32).eps)
_LAST_PLACES, _SHARE_OF_RANGE = 8, 1e-5
_ROUNDED_PIXELS = 1e-3
# A tenth of a column's range, which is more than bfloat16 moves between batch sizes.
_LOW_PRECISION = 0.1 / _SHARE_OF_RANGE
_PROJECTIONS, _BLOCK = 4, 2**14


def announce(message: str) -> None:
    """Say that something is reused. It has a warning's level, so that Python callers see it."""
    log.warning("%s", message, extra={"is_notice": True})


def sample_size(count: int) -> int:
    """How many of `count` stored contexts to do again.

    >>> [sample_size(count) for count in (1, 8, 32, 1000, 10**6)]
    [1, 4, 8, 32, 64]
    """
    size = min(max(_LEAST_SAMPLE, math.ceil(math.sqrt(count))), _LARGEST_SAMPLE)
    return min(size, math.ceil(count / 2))


def evenly(size: int, count: int) -> np.ndarray:
    """At most `count` positions below `size`, from the first to the last."""
    return np.linspace(0, size - 1, min(size, count)).round().astype(int)


def extremes(features: np.ndarray, count: int, most: int = 0) -> np.ndarray:
    """`count` rows of [N, F] that reach furthest to both ends of every column.

    A change that shows only in some contexts usually does so past a threshold. If every end can
    be had with `most` rows, it gives those.

    >>> sorted(extremes(np.array([[0, 5], [9, 5], [5, 5], [4, 0], [6, 9]]), 4).tolist())
    [0, 1, 3, 4]
    """
    rows = evenly(len(features), _MOST_CANDIDATES)
    columns = features[rows][:, evenly(features.shape[1], _MOST_FEATURES)].T
    ranks = np.stack([np.searchsorted(np.sort(column), column) for column in columns], 1)
    ranks = ranks[:, ranks.any(0)]
    chosen = list(dict.fromkeys([*ranks.argmin(0), *ranks.argmax(0)]))
    # Where there are too many ends to take each, a row is worth as much as it widens the ranges.
    chosen = chosen if len(chosen) <= max(count, most) else []
    count = max(count, len(chosen))
    middle = np.median(ranks, axis=0, keepdims=True)
    low, high = (reduce(np.concatenate([middle, ranks[chosen]]), 0) for reduce in (np.min, np.max))
    while len(chosen) < count:
        gains = (np.maximum(ranks - high, 0) + np.maximum(low - ranks, 0)).sum(1)
        if not gains.any():
            break
        best = int(gains.argmax())
        chosen.append(best)
        low, high = np.minimum(low, ranks[best]), np.maximum(high, ranks[best])
    return rows[list(dict.fromkeys([*chosen, *evenly(len(rows), count)]))[:count]]


class Gap(NamedTuple):
    """The largest difference between stored and live arrays."""

    excess: float = 0.0
    """In units of what the last bits explain."""
    name: str = ""

    @property
    def differs(self) -> bool:
        return self.excess > 1

    @property
    def may_be_rounding(self) -> bool:
        """Whether a model of low precision might differ so much between two batch sizes."""
        return self.excess <= _LOW_PRECISION


def _excess(stored: np.ndarray, live: np.ndarray) -> float:
    """The largest difference between two arrays, in units of what rounding explains."""
    if stored.shape != live.shape:
        return math.inf
    if np.array_equal(stored, live):
        return 0.0
    if stored.dtype == live.dtype == np.uint8:
        # Frames: the last bit may round a rare pixel the other way, but no further.
        steps = np.maximum(stored, live) - np.minimum(stored, live)
        if steps.max() > 1:
            return float(steps.max()) / 255 / _SHARE_OF_RANGE
        return float(np.count_nonzero(steps)) / steps.size / _ROUNDED_PIXELS
    if stored.dtype.kind in "biu":
        return math.inf
    is_finite = np.isfinite(stored)
    if not np.array_equal(stored[~is_finite], live[~is_finite], equal_nan=True):
        return math.inf
    if not np.isfinite(live[is_finite]).all():
        return math.inf
    stored, live = (np.where(is_finite, x, 0).reshape(-1, x.shape[-1]) for x in (stored, live))
    with np.errstate(over="ignore"):
        # Each column by its own range, so that neither an offset nor a larger unit hides a change.
        ranges = _SHARE_OF_RANGE * stored.max(0) - _SHARE_OF_RANGE * stored.min(0)
        floor = ranges.max() / 100 + np.finfo(np.float32).tiny
        allowed = _LAST_PLACES * _EPSILON * np.abs(stored) + ranges + floor
        return float((np.abs(live - stored) / allowed).max())


def gap(stored: Mapping[str, Any], live: Mapping[str, Any]) -> Gap:
    """Compare arrays of the same contexts, entry by entry. NaN equals only NaN.

    >>> x = np.linspace(1, 2, 6, dtype=np.float32).reshape(3, 2)
    >>> [gap({"x": x}, {"x": y}).differs for y in (np.nextafter(x, 3), 1.0001 * x)]
    [False, True]
    """
    if lacking := sorted(stored.keys() ^ live.keys()):
        return Gap(math.inf, lacking[0])
    gaps = (Gap(_excess(np.asarray(stored[name]), np.asarray(live[name])), name) for name in stored)
    return max(gaps, default=Gap())


def sketches_differ(stored: Any, live: Any) -> bool:
    """Whether two sketches are of other numbers."""
    return gap({"sketch": stored}, {"sketch": live}).differs


@functools.cache
def _directions() -> np.ndarray:
    # RandomState's numbers are the same in every release of NumPy.
    return np.random.RandomState(0).uniform(-1, 1, (_BLOCK, _PROJECTIONS))


def _sketch(array: np.ndarray) -> np.ndarray:
    flat = array.reshape(len(array), math.prod(array.shape[1:]))
    projections, squares = np.zeros((len(flat), _PROJECTIONS)), np.zeros(len(flat))
    for number, start in enumerate(range(0, flat.shape[1], _BLOCK)):
        block = flat[:, start : start + _BLOCK].astype(np.float64)
        block_squares = np.einsum("ij,ij->i", block, block)
        if not np.isfinite(block_squares).all():
            block = np.nan_to_num(block, nan=1.5, posinf=2.5, neginf=-2.5)
            block_squares = np.einsum("ij,ij->i", block, block)
        squares += block_squares
        # Each block has its own weight, so that two which change places are noticed.
        projections += math.cos(number) * (block @ _directions()[: block.shape[1]])
    # A projection may be near zero, while its rounding error follows the norm.
    return projections + 3 * np.sqrt(squares)[:, None]


def sketch(arrays: Iterable[Any]) -> np.ndarray:
    """[N, P]: a few numbers for each row of each [N, ...] array. Any None is passed over.

    A hash would change with the last bits, which differ between devices and batch sizes. This
    changes once a row moves by a few millionths of its norm.
    """
    return np.concatenate([_sketch(np.asarray(x)) for x in arrays if x is not None], axis=1)


def suite_sketch(suite: Suite, cameras: Mapping[str, Resolution]) -> list[list[float]]:
    """Plain data that tells whether a simulator still makes this chunk.

    It covers a few contexts over their whole horizon, and how the cameras show their starts.
    """
    suite = suite.take(evenly(len(suite), _SKETCHED_CONTEXTS))
    valid = np.asarray(suite.valid)
    paths = (np.asarray(array) for array in (suite.actions, suite.futures) if array is not None)
    frames = (suite.history_frames(name, cameras[name]) for name in sorted(cameras))
    masked = (np.where(valid[..., None], array, 0) for array in paths)
    return sketch([valid, suite.history, suite.rewards, *masked, *frames]).tolist()


def numbers_of(suite: Suite) -> list[Any]:
    """A suite's arrays, but for those that only say where its frames and its states are kept."""
    arrays = suite.arrays()
    return [arrays[name] for name in sorted(arrays.keys() - {"snapshots", "frame_rows"})]
