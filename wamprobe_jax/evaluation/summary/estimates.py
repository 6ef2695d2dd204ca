"""Intervals and tests for many columns and their paired differences, from one set of resamples."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax.evaluation.summary.columns import (
    QUANTILES,
    Column,
    Description,
    DistinctColumns,
    Term,
)
from wamprobe_jax.stats.blocks import Budget, columns_at_once
from wamprobe_jax.stats.draws import POISSON_FROM
from wamprobe_jax.stats.inputs import as_key
from wamprobe_jax.stats.intervals import Method
from wamprobe_jax.stats.mean_bootstrap import Gaps, mean_intervals
from wamprobe_jax.stats.paired import sign_flip_p_values
from wamprobe_jax.stats.sequences import margins_and_p_values
from wamprobe_jax.stats.units import Units, sampling_units

Range = tuple[float | None, float | None]
Name = TypeVar("Name")

# Small samples pay for compiling, so they are padded to a few shapes. Large ones pay by the column.
_SMALL_ROWS, _SMALL_WIDTH = (16, 128, 1024, POISSON_FROM), 64
_BLOCK_VALUES, _LEAST_WIDTH = 160_000_000, 32
_SEQUENCE_WIDTH = 1024
# By Hoeffding's inequality, random signs give a sum of ten times its deviation with a chance
# below 2 exp(-50). So none of a million flips reaches it, but for a chance below 1e-15.
_UNREACHABLE_DEVIATIONS = 10


def episode_clusters(episodes: pa.ChunkedArray) -> np.ndarray | None:
    """A label for each context's episode, or None if no two contexts share one."""
    encoded = pc.dictionary_encode(episodes.cast(pa.large_string()).combine_chunks())
    return None if len(encoded.dictionary) == len(episodes) else encoded.indices.to_numpy()


class Margins(NamedTuple):
    """The ends of an interval, less its mean."""

    below: float = math.nan
    above: float = math.nan
    degenerate: bool = False


def clipped(ends: np.ndarray, limits: Range) -> np.ndarray:
    """An interval's ends within a metric's range. NumPy 2.0 refuses to clip with no limit."""
    return ends if all(limit is None for limit in limits) else np.clip(ends, *limits)


class Estimate(NamedTuple):
    """A column's statistics and the interval of its mean. A difference has a p-value too."""

    description: Description
    margins: Margins
    p_value: float

    def interval(self, limits: Range = (None, None)) -> np.ndarray:
        """The two ends of the mean's interval, within `limits`."""
        return clipped(np.add(self.description.mean, self.margins[:2]), limits)

    def fields(self, limits: Range = (None, None)) -> dict[str, Any]:
        """The statistics under the keys of a metric's entry in `summary.json`."""
        n, mean, sd, (median, *quantiles) = self.description
        return {
            "mean": mean if n else None,
            "ci": self.interval(limits),
            "degenerate": self.margins.degenerate,
            "n": n,
            "median": median,
            "sd": sd if n > 1 else None,
            "quantiles": dict(zip(map(str, QUANTILES), quantiles, strict=True)),
        }

    def paired_fields(self, limits: Range = (None, None)) -> dict[str, Any] | None:
        """A difference's mean, interval, Cohen's d_z and p-value, or None if it has no value."""
        n, mean, sd, _ = self.description
        fields = {"difference": mean, "ci": self.interval(limits)}
        fields |= {"effect_size": mean / sd if sd > 0 else None, "n": n, "p": self.p_value}
        return fields if n else None


def _unit_moments(table: DistinctColumns, term: Term, units: Units) -> tuple[int, float]:
    """How many independent units a column has, and the variance that its mean takes from each."""
    values = table.read(term).astype(np.float64) - table.described[term].mean
    is_there = ~np.isnan(values)
    owners = np.arange(table.size) if units.of_row is None else np.asarray(units.of_row)
    counts, sums = (np.bincount(owners[is_there], weights) for weights in (None, values[is_there]))
    if not (count := int(np.count_nonzero(counts))):
        return 0, math.nan
    return count, float(count * (sums**2).sum() / counts.sum() ** 2)


def _sequence_estimates(
    table: DistinctColumns, units: Units, ranges: Sequence[Range], confidence: float
) -> Iterator[Estimate]:
    """Estimates that hold wherever the run stops."""
    described = [table.described[term] for term in table.terms]
    moments = {term: _unit_moments(table, term, units) for term in table.described}
    counts, variances = zip(*(moments[term] for term in table.terms), strict=True)
    widths = [math.inf if low is None or high is None else high - low for low, high in ranges]
    inputs = np.array(
        [counts, [description.mean for description in described], variances, widths], np.float32
    )
    # Padded, so that few shapes are compiled.
    inputs = np.pad(inputs, ((0, 0), (0, -len(widths) % _SEQUENCE_WIDTH)), "edge")
    margins, p_values = np.array(margins_and_p_values(*inputs, 1 - confidence)).tolist()
    for description, margin, p_value in zip(described, margins, p_values, strict=False):
        margin = margin if math.isfinite(margin) else math.nan
        yield Estimate(description, Margins(-margin, margin, degenerate=margin == 0), p_value)


class Resampling(NamedTuple):
    """One set of resamples, shared by every column, so a column's company cannot change it."""

    seed: int
    resamples: int
    confidence: float
    method: Method
    clusters: np.ndarray | None = None
    sequence_ranges: Mapping[Any, Range] | None = None
    """In a run that may stop early, the range of each column that has one. Its intervals are then
    confidence sequences, and nothing is resampled."""

    @property
    def is_sequential(self) -> bool:
        return self.sequence_ranges is not None

    def clusters_at(self, rows: np.ndarray | slice) -> np.ndarray | None:
        return None if self.clusters is None else self.clusters[rows]

    def estimates(
        self, columns: Mapping[Name, Column], rows: np.ndarray | slice = slice(None)
    ) -> dict[Name, Estimate]:
        """Estimate the mean of each column or difference, over the given rows."""
        if not columns:
            return {}
        table = DistinctColumns(list(columns.values()), rows)
        units = sampling_units(table.size, self.clusters_at(rows))
        if self.sequence_ranges is not None:
            ranges = [self.sequence_ranges.get(name, (None, None)) for name in columns]
            estimates = _sequence_estimates(table, units, ranges, self.confidence)
            return dict(zip(columns, estimates, strict=True))
        margins, p_values = self._margins(table, units), self._p_values(table, units)
        return {
            name: Estimate(table.described[term], margins[term], p_values.get(term, math.nan))
            for name, term in zip(columns, table.terms, strict=True)
        }

    def _batches(self, terms: list[Term], rows: int) -> Iterator[tuple[Sequence[Term], int]]:
        """As many terms at a time as fit in memory, with the one width that all are padded to."""
        width = min(_SMALL_WIDTH, columns_at_once(self.resamples))
        if terms and rows >= POISSON_FROM:
            fitting = max(_LEAST_WIDTH, Budget.current().cells(_BLOCK_VALUES) // rows)
            batches = math.ceil(len(terms) / min(fitting, columns_at_once(self.resamples)))
            width = math.ceil(len(terms) / batches)
        return ((terms[start : start + width], width) for start in range(0, len(terms), width))

    def _margins(self, table: DistinctColumns, units: Units) -> dict[Term, Margins]:
        """Bootstrap the terms that vary, and derive the other terms' margins from those."""
        described, rows = table.described, table.size
        margins = {
            term: Margins(0, 0, degenerate=True) if description.is_constant else Margins()
            for term, description in described.items()
        }
        sides = {term: table.shifted_side(term) for term in described if described[term].varies}
        is_small = rows < POISSON_FROM
        if is_small:
            rows = min(size for size in _SMALL_ROWS if size >= rows)
            units = units.padded(rows)
        resampled = [term for term, side in sides.items() if not side]
        for terms, width in self._batches(resampled, table.size):
            pairs = None
            if not is_small and len(terms) == len(resampled):
                terms, pairs = table.with_pairs_last(terms)
            incomplete = [is_small or described[term].n < rows for term in terms]
            intervals = mean_intervals(
                as_key(self.seed),
                units,
                table.block(terms, rows, width),
                Gaps.of(np.resize(incomplete, width)),
                None,
                pairs,
                resamples=self.resamples,
                confidence=self.confidence,
                method=self.method,
            )
            mean, low, high, degenerate, _ = jax.device_get(intervals)
            ends = (np.subtract(end, mean, dtype=float) for end in (low, high))
            margins |= zip(terms, map(Margins, *ends, degenerate.tolist()), strict=False)
        for term, side in sides.items():
            if side:
                below, above, degenerate = margins[side]
                is_added = side == term[1:]
                margins[term] = margins[side] if is_added else Margins(-above, -below, degenerate)
        return margins

    def _p_values(self, table: DistinctColumns, units: Units) -> dict[Term, float]:
        """Flip the signs of those differences whose p-value is not plain beforehand."""
        largest_cluster = 1 if units.of_row is None else np.bincount(units.of_row).max()
        p_values, flipped = {}, []
        for term, description in table.described.items():
            if len(term) == 1 or not math.isfinite(description.mean):
                continue
            # No less than the variance of a sum under random signs.
            variance = (
                largest_cluster
                * description.n
                * (description.mean**2 + (description.sd**2 if description.varies else 0))
            )
            if not variance:
                p_values[term] = 1.0
            elif (description.n * description.mean) ** 2 > _UNREACHABLE_DEVIATIONS**2 * variance:
                p_values[term] = float(np.float32(1 / (self.resamples + 1)))
            else:
                flipped.append(term)
        for terms, width in self._batches(flipped, table.size):
            block = table.block(terms, table.size, width)
            tested = sign_flip_p_values(as_key(self.seed), units, block, resamples=self.resamples)
            p_values |= zip(terms, np.asarray(tested).tolist(), strict=False)
        return p_values
