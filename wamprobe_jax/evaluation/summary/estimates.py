"""Intervals and tests for many columns of per-context values at once."""

import hashlib
import math
from collections.abc import Callable, Sequence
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

    def intervals(self, columns: Sequence[Column], ranges: Sequence[Range]) -> list[dict[str, Any]]:
        """`ci` and `degenerate` for each column."""

        def ends(block: np.ndarray) -> Sequence[Any]:
            result = stats.bootstrap(
                self.seed,
                block,
                resamples=self.resamples,
                confidence=self.confidence,
                method=self.method,
                clusters=self.clusters,
            )
            return result.low, result.high, result.degenerate

        return [
            {"ci": np.clip([low, high], *limits), "degenerate": flag}
            for (low, high, flag), limits in zip(_by_column(ends, columns), ranges, strict=True)
        ]

    def p_values(self, differences: Sequence[Column]) -> list[float]:
        def test(block: np.ndarray) -> Sequence[Any]:
            options: Any = {"resamples": self.resamples, "clusters": self.clusters}
            return [stats.sign_flip_test(self.seed, block, **options)]

        return [p for (p,) in _by_column(test, differences)]


def _by_column(
    compute: Callable[[np.ndarray], Sequence[Any]], columns: Sequence[Column]
) -> list[tuple[Any, ...]]:
    """What `compute` gives for [N, M] blocks, as one tuple for each column.

    Equal columns, of which the baselines have many, are computed once.
    """
    if not columns:
        return []
    keys = [hashlib.sha256(np.ascontiguousarray(column()).data).digest() for column in columns]
    distinct, size = list(dict(zip(keys, columns, strict=True)).items()), len(columns[0]())
    # Small suites pay for compiling, so all share one width. Large ones pay for each column.
    width = _SMALL_BLOCK
    if size * _SMALL_BLOCK > _BLOCK_VALUES // 32:
        blocks = math.ceil(len(distinct) / max(1, _BLOCK_VALUES // size))
        width = math.ceil(len(distinct) / blocks)
    found: dict[bytes, tuple[Any, ...]] = {}
    block = np.zeros((width, size), np.float32)
    for start in range(0, len(distinct), width):
        names, own = zip(*distinct[start : start + width], strict=True)
        for row, column in zip(block, own, strict=False):
            row[:] = column()
        answers = zip(*(np.asarray(part).tolist() for part in compute(block.T)), strict=True)
        found |= zip(names, answers, strict=False)
    return [found[key] for key in keys]
