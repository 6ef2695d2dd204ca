"""Intervals and tests for many columns of per-context values at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax import stats
from wamprobe_jax.stats.mean_bootstrap import Method

Column = Callable[[], np.ndarray]
"""Gives [N] values when asked, so that only one block of columns is in memory."""
Range = tuple[float | None, float | None]
QUANTILES = (5, 25, 75, 95)
_SMALL_BLOCK, _BLOCK_VALUES = 256, 2**26


def episode_clusters(episodes: pa.ChunkedArray) -> np.ndarray | None:
    """A label for each context's episode, or None if no two contexts share one."""
    encoded = pc.dictionary_encode(episodes.combine_chunks())
    return None if len(encoded.dictionary) == len(episodes) else encoded.indices.to_numpy()


def describe(values: np.ndarray) -> dict[str, Any]:
    """Statistics of the values that are not NaN."""
    ordered = np.sort(values[~np.isnan(values)]).astype(np.float64)
    count = len(ordered)
    positions = np.array([50, *QUANTILES]) / 100 * (count - 1)
    levels = np.interp(positions, np.arange(count), ordered) if count else positions * np.nan
    return {
        "mean": ordered.mean() if count else None,
        "n": count,
        "median": levels[0],
        "sd": ordered.std(ddof=1) if count > 1 else None,
        "quantiles": dict(zip(map(str, QUANTILES), levels[1:], strict=True)),
    }


@dataclass(frozen=True)
class Resampling:
    """One set of resamples, shared by every column, so a column's company cannot change it."""

    seed: int
    resamples: int
    confidence: float
    method: Method
    clusters: np.ndarray | None = None

    def of(self, rows: np.ndarray) -> "Resampling":
        clusters = None if self.clusters is None else self.clusters[rows]
        return Resampling(self.seed, self.resamples, self.confidence, self.method, clusters)

    def _blocks(self, columns: Sequence[Column]) -> Iterator[tuple[np.ndarray, int]]:
        size = len(columns[0]())
        # Small suites pay for compiling, so all share one width. Large ones pay for the draws.
        is_small = size * _SMALL_BLOCK <= _BLOCK_VALUES // 32
        width = _SMALL_BLOCK if is_small else min(len(columns), max(1, _BLOCK_VALUES // size))
        for start in range(0, len(columns), width):
            block, own = np.zeros((width, size), np.float32), columns[start : start + width]
            for row, column in zip(block, own, strict=False):
                row[:] = column()
            yield block.T, len(own)

    def intervals(self, columns: Sequence[Column], ranges: Sequence[Range]) -> list[dict[str, Any]]:
        """`ci` and `degenerate` for each column."""
        found: list[dict[str, Any]] = []
        for block, count in self._blocks(columns) if columns else ():
            result = stats.bootstrap(
                self.seed,
                block,
                resamples=self.resamples,
                confidence=self.confidence,
                method=self.method,
                clusters=self.clusters,
            )
            lows, highs, flags = map(np.asarray, (result.low, result.high, result.degenerate))
            for low, high, flag, limits in zip(
                lows[:count], highs, flags, ranges[len(found) :], strict=False
            ):
                found.append(
                    {"ci": np.clip([float(low), float(high)], *limits), "degenerate": bool(flag)}
                )
        return found

    def p_values(self, differences: Sequence[Column]) -> list[float]:
        found: list[float] = []
        for block, count in self._blocks(differences) if differences else ():
            p = stats.sign_flip_test(
                self.seed, block, resamples=self.resamples, clusters=self.clusters
            )
            found += np.asarray(p)[:count].tolist()
        return found
