"""Columns of per-context values, and what one pass over each tells on the host."""

import hashlib
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

Column = np.ndarray | tuple[np.ndarray, np.ndarray]
"""[N] values, or a and b for the difference b - a, which is then never kept in memory."""
Term = tuple[bytes, ...]
"""A column as the digests of its one or two arrays."""
QUANTILES = (5, 25, 75, 95)
_MOST_THREADS = 8
# A difference that varies this many times less than its columns would lose digits to theirs.
_MOST_CANCELLATION = 32


class Description(NamedTuple):
    """Statistics of a column's values that are not NaN. One that they do not define is NaN."""

    n: int
    mean: float = math.nan
    sd: float = math.nan
    levels: Sequence[float] = (math.nan,) * (1 + len(QUANTILES))
    """The median and the `QUANTILES`. A difference has none."""

    @property
    def varies(self) -> bool:
        return self.sd > 0

    @property
    def is_constant(self) -> bool:
        return math.isfinite(self.mean) and not self.varies


class DistinctColumns:
    """Some rows of many columns. Equal columns, of which the baselines have many, are one term."""

    def __init__(self, columns: Sequence[Column], rows: np.ndarray | slice) -> None:
        sides = [column if isinstance(column, tuple) else (column,) for column in columns]
        arrays = {id(array): array for of_column in sides for array in of_column}
        self._rows, self.size = rows, len(sides[0][0][rows])
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            digests = dict(zip(arrays, pool.map(self._digest, arrays.values()), strict=True))
            self.terms = [tuple(digests[id(array)] for array in of_column) for of_column in sides]
            self._sides = dict(zip(self.terms, sides, strict=True))
            described = pool.map(self._describe, self._sides)
            self.described = dict(zip(self._sides, described, strict=True))

    def _digest(self, array: np.ndarray) -> bytes:
        return hashlib.sha256(np.ascontiguousarray(array[self._rows]).data).digest()

    def read(self, term: Term) -> np.ndarray:
        """A term's values on the chosen rows."""
        sides = [array[self._rows] for array in self._sides[term]]
        return sides[0] if len(sides) == 1 else sides[1] - sides[0]

    @np.errstate(invalid="ignore")
    def _describe(self, term: Term) -> Description:
        values = self.read(term)
        if (missing := np.isnan(values)).any():
            values = values[~missing]
        if not (count := len(values)):
            return Description(0)
        # Measured from one of the values, a constant column has exactly its mean and no spread.
        origin = float(values[0]) if math.isfinite(values[0]) else 0.0
        deviations = np.subtract(values, origin, dtype=np.float64)
        offset = float(deviations.mean())
        deviations -= offset
        squares = float(np.square(deviations, out=deviations).sum())
        sd = math.sqrt(squares / (count - 1)) if count > 1 else math.nan
        if len(term) == 2:
            return Description(count, origin + offset, sd)
        positions = np.array([50, *QUANTILES]) / 100 * (count - 1)
        nearest = np.unique([np.floor(positions), np.ceil(positions)]).astype(int)
        levels = np.interp(positions, nearest, np.sort(values)[nearest])
        return Description(count, origin + offset, sd, levels.tolist())

    def _matching_sides(self, term: Term) -> list[Term]:
        """Those of a difference's two sides that are columns too, vary, and have its gaps."""
        sides = [(side,) for side in term if len(term) == 2 and (side,) in self.described]
        n = self.described[term].n
        return [
            side for side in sides if self.described[side].varies and self.described[side].n == n
        ]

    def shifted_side(self, term: Term) -> Term | None:
        """The column that a difference only shifts or mirrors, as its other side is constant."""
        if any(self.described.get((side,), Description(0)).is_constant for side in term):
            return next(iter(self._matching_sides(term)), None)
        return None

    def with_pairs_last(self, terms: Sequence[Term]) -> tuple[list[Term], np.ndarray | None]:
        """The terms in the order that `mean_intervals` needs for its `pairs`, and those."""

        def follows_from_sides(term: Term) -> bool:
            sides, widest = self._matching_sides(term), _MOST_CANCELLATION * self.described[term].sd
            return len(sides) == 2 and all(self.described[side].sd < widest for side in sides)

        ordered = sorted(terms, key=follows_from_sides)
        pairs = [[ordered.index((side,)) for side in t] for t in ordered if follows_from_sides(t)]
        return ordered, np.array(pairs, np.int32).T if pairs else None

    def block(self, terms: Sequence[Term], rows: int, width: int) -> jax.Array:
        """[rows, width] on the device, with NaN past the terms and past their ends."""
        block = np.full((width, rows), np.nan, np.float32)
        for row, term in zip(block, terms, strict=False):
            row[: self.size] = self.read(term)
        return jax.device_put(block.T)
