"""Columns of per-context values, and what one pass over each tells on the host."""

import functools
import hashlib
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

Column = Callable[[], np.ndarray]
"""Gives [N] values when asked, so that subsets and differences need not all be in memory."""
Pair = tuple[Column, Column]
"""a and b, of the difference b - a."""
Term = tuple[int, ...]
"""The position of one column, or those of a difference's a and b."""
QUANTILES = (5, 25, 75, 95)
_MOST_THREADS = 8


class Description(NamedTuple):
    """Of a column's values that are not NaN. A statistic that they do not define is NaN."""

    n: int
    mean: float
    sd: float
    gaps: bytes
    """A digest of which rows are missing."""
    levels: tuple[float, ...]
    """The median and the `QUANTILES`, if they were asked for."""

    @property
    def varies(self) -> bool:
        return self.sd > 0

    @property
    def is_constant(self) -> bool:
        return math.isfinite(self.mean) and not self.varies

    def fields(self) -> dict[str, Any]:
        """As a metric's entry in `summary.json` holds them."""
        median, *quantiles = self.levels
        return {
            "mean": self.mean if self.n else None,
            "n": self.n,
            "median": median,
            "sd": self.sd if self.n > 1 else None,
            "quantiles": dict(zip(map(str, QUANTILES), quantiles, strict=True)),
        }


def _levels(values: np.ndarray) -> tuple[float, ...]:
    positions = np.array([50, *QUANTILES]) / 100 * (len(values) - 1)
    nearest = np.unique([np.floor(positions), np.ceil(positions)]).astype(int)
    return tuple(np.interp(positions, nearest, np.sort(values)[nearest]).tolist())


def describe(values: np.ndarray, *, with_levels: bool = True) -> Description:
    """The statistics of [N] values, in float64."""
    missing, gaps = np.isnan(values), b""
    if missing.any():
        values, gaps = values[~missing], hashlib.sha256(np.packbits(missing).data).digest()
    if not (count := len(values)):
        return Description(0, math.nan, math.nan, gaps, (math.nan,) * (1 + len(QUANTILES)))
    # Measured from one of the values, a constant column has exactly its mean and no spread.
    origin = float(values[0]) if math.isfinite(values[0]) else 0.0
    with np.errstate(invalid="ignore"):
        deviations = np.subtract(values, origin, dtype=np.float64)
        offset = float(deviations.mean())
        deviations -= offset
    squares = float(np.square(deviations, out=deviations).sum())
    sd = math.sqrt(squares / (count - 1)) if count > 1 else math.nan
    return Description(count, origin + offset, sd, gaps, _levels(values) if with_levels else ())


def _first_equals(columns: Sequence[Column]) -> list[int]:
    """For each column, the position of the first with the same values. Baselines have many."""
    alike: dict[bytes, list[int]] = {}

    def first_equal(position: int) -> int:
        values = columns[position]()
        bits = values.view(f"u{values.itemsize}")  # NaN equals itself here
        candidates = alike.setdefault(bits.sum(dtype=bits.dtype).tobytes(), [])
        for other in candidates:
            if np.array_equal(bits, columns[other]().view(bits.dtype)):
                return other
        candidates.append(position)
        return position

    return [first_equal(position) for position in range(len(columns))]


def held(values: np.ndarray) -> Column:
    """A column that is in memory already."""
    return functools.partial(np.asarray, values)


class DistinctColumns:
    """Columns and the differences of pairs, where those with equal values are one term."""

    def __init__(self, columns: Sequence[Column], pairs: Sequence[Pair]) -> None:
        self._columns = list(dict.fromkeys([*columns, *(side for pair in pairs for side in pair)]))
        self.rows = len(self._columns[0]())
        place = dict(zip(self._columns, _first_equals(self._columns), strict=True))
        self.terms: list[Term] = [(place[column],) for column in columns]
        self.terms += [(place[a], place[b]) for a, b in pairs]
        distinct = list(dict.fromkeys(self.terms))
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            found = pool.map(lambda t: describe(self._read(t), with_levels=len(t) == 1), distinct)
            self.described = dict(zip(distinct, found, strict=True))

    def _read(self, term: Term) -> np.ndarray:
        sides = [self._columns[position]() for position in term]
        return sides[0] if len(term) == 1 else sides[1] - sides[0]

    def block(self, terms: Sequence[Term], rows: int, width: int) -> jax.Array:
        """[rows, width] on the device, with NaN past the terms and past their ends."""
        block = np.full((width, rows), np.nan, np.float32)
        for row, term in zip(block, terms, strict=False):
            row[: self.rows] = self._read(term)
        return jax.device_put(block.T)
