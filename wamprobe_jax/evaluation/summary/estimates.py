"""Intervals and tests for many columns and their paired differences, from one set of resamples."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax.evaluation.summary.columns import Column, Description, DistinctColumns, Pair, Term
from wamprobe_jax.stats.blocks import Budget, columns_at_once
from wamprobe_jax.stats.columns import Frame
from wamprobe_jax.stats.draws import POISSON_FROM
from wamprobe_jax.stats.inputs import as_key
from wamprobe_jax.stats.intervals import Method
from wamprobe_jax.stats.mean_bootstrap import Layout, Sample, mean_margins
from wamprobe_jax.stats.paired import sign_flip_p_values
from wamprobe_jax.stats.units import Units, sampling_units

Range = tuple[float | None, float | None]
_Margins = tuple[float, float, bool]

# Small samples pay for compiling, so they are padded to a few shapes. Large ones pay by the column.
_SMALL_ROWS, _SMALL_WIDTH = (16, 128, 1024, POISSON_FROM), 64
_BLOCK_VALUES, _LEAST_WIDTH = 2**27, 32
# A difference that varies this many times less than its columns would lose digits to theirs.
_MOST_CANCELLATION = 32
# By Hoeffding's inequality, random signs give a sum of ten times its deviation with a chance
# below 2 exp(-50). So none of a million flips reaches it, but for a chance below 1e-15.
_UNREACHABLE_DEVIATIONS = 10


def episode_clusters(episodes: pa.ChunkedArray) -> np.ndarray | None:
    """A label for each context's episode, or None if no two contexts share one."""
    encoded = pc.dictionary_encode(episodes.cast(pa.large_string()).combine_chunks())
    return None if len(encoded.dictionary) == len(episodes) else encoded.indices.to_numpy()


class Estimate(NamedTuple):
    """A column's statistics, and how far the interval of its mean reaches to either side."""

    description: Description
    below: float
    above: float
    degenerate: bool
    p_value: float
    """Of a difference, by sign flips."""

    def interval(self, limits: Range = (None, None)) -> np.ndarray:
        return np.clip(self.description.mean + np.array([self.below, self.above]), *limits)

    def fields(self, limits: Range = (None, None)) -> dict[str, Any]:
        """As a metric's entry in `summary.json` holds them."""
        interval = {"ci": self.interval(limits), "degenerate": self.degenerate}
        return {"mean": None, **interval, **self.description.fields()}


class _Batch(NamedTuple):
    """Terms whose values go to the device together, and differences that follow from those."""

    columns: list[Term]
    derived: list[Term]


def _sides(term: Term) -> list[Term]:
    return [(position,) for position in term]


def _batches(wanted: _Batch, width: int, most_terms: int) -> Iterator[_Batch]:
    """Split into batches of at most `width` columns. A derived difference stays with its sides."""
    placed = {side for term in wanted.derived for side in _sides(term)}
    # The pairs of one metric are made neighbours, by the first column that either side meets.
    first: dict[int, int] = {}
    for a, b in wanted.derived:
        first[a] = first[b] = first.get(a, first.get(b, a))
    derived = sorted(wanted.derived, key=lambda term: first[term[0]])
    steps = [_Batch(_sides(term), [term]) for term in derived]
    steps += [_Batch([term], []) for term in wanted.columns if term not in placed]
    batch = _Batch([], [])
    for step in steps:
        columns = list(dict.fromkeys(batch.columns + step.columns))
        grown = _Batch(columns, batch.derived + step.derived)
        if len(columns) > width or len(columns) + len(grown.derived) > most_terms:
            yield batch
            grown = step
        batch = grown
    if steps:
        yield batch


def _shifted_side(term: Term, described: Mapping[Term, Description]) -> Term | None:
    """The column that a difference only shifts or mirrors, since its other side is constant."""
    sides = [side for side in _sides(term) if side in described]
    if len(sides) == 2 and any(described[side].is_constant for side in sides):
        varying = (side for side in sides if described[side].varies)
        return next((own for own in varying if described[own].gaps == described[term].gaps), None)
    return None


def _is_derivable(term: Term, described: Mapping[Term, Description]) -> bool:
    """Whether a difference's resampled means follow from those of two resampled columns."""
    own, sides = described[term], map(described.get, _sides(term))
    return len(term) == 2 and all(
        side and side.gaps == own.gaps and 0 < side.sd < _MOST_CANCELLATION * own.sd
        for side in sides
    )


def _frame(columns: Sequence[Description], width: int) -> Frame:
    moments = np.array([(column.mean, column.sd) for column in columns], np.float32)
    return Frame(*(np.resize(own, width) for own in moments.T))


def _layout(batch: _Batch, described: Mapping[Term, Description], shape: tuple[int, int]) -> Layout:
    """For a batch that is padded to `shape`, its numbers of columns and of derived differences."""
    gaps = [described[term].gaps for term in batch.columns]
    counted, slot = np.unique([gaps.index(own) for own in gaps], return_inverse=True)
    slot, pairs = np.resize(slot, shape[0]), np.zeros((2, shape[1]), int)
    for index, term in enumerate(batch.derived):
        pairs[:, index] = [batch.columns.index(side) for side in _sides(term)]
    slot = np.hstack([slot, slot[pairs[0]]]).astype(np.int32)
    return Layout(counted.astype(np.int32), slot, pairs.astype(np.int32) if pairs.size else None)


@dataclasses.dataclass(frozen=True)
class Resampling:
    """One set of resamples, shared by every column, so a column's company cannot change it."""

    seed: int
    resamples: int
    confidence: float
    method: Method
    clusters: np.ndarray | None = None

    def of(self, rows: np.ndarray) -> "Resampling":
        clusters = None if self.clusters is None else self.clusters[rows]
        return dataclasses.replace(self, clusters=clusters)

    def estimates(self, columns: Sequence[Column], pairs: Sequence[Pair] = ()) -> list[Estimate]:
        """Of each column, then of each pair's difference."""
        if not columns and not pairs:
            return []
        table = DistinctColumns(columns, pairs)
        units = sampling_units(table.rows, self.clusters)
        margins, p_values = self._margins(table, units), self._p_values(table, units)
        return [
            Estimate(table.described[term], *margins[term], p_values.get(term, math.nan))
            for term in table.terms
        ]

    def _width(self, rows: int) -> int:
        """How many columns a batch may hold."""
        fitting = max(_LEAST_WIDTH, Budget.current().cells(_BLOCK_VALUES) // rows)
        return min(
            _SMALL_WIDTH if rows < POISSON_FROM else fitting, columns_at_once(self.resamples)
        )

    def _margins(self, table: DistinctColumns, units: Units) -> dict[Term, _Margins]:
        """Resample what varies, and take the rest from that."""
        described = table.described
        margins = {
            term: (0.0, 0.0, True) if own.is_constant else (math.nan, math.nan, False)
            for term, own in described.items()
        }
        varying = {
            term: _shifted_side(term, described) for term in margins if described[term].varies
        }
        margins |= self._resampled(table, units, [t for t, side in varying.items() if not side])
        for term, side in varying.items():
            if side:
                below, above, degenerate = margins[side]
                margins[term] = margins[side] if side == term[1:] else (-above, -below, degenerate)
        return margins

    def _resampled(
        self, table: DistinctColumns, units: Units, terms: Sequence[Term]
    ) -> Iterator[tuple[Term, _Margins]]:
        is_small, width = table.rows < POISSON_FROM, self._width(table.rows)
        wanted = _Batch([], [])
        for term in terms:
            is_derived = not is_small and _is_derivable(term, table.described)
            (wanted.derived if is_derived else wanted.columns).append(term)
        batches = list(_batches(wanted, width, columns_at_once(self.resamples)))
        if is_small:
            rows = min(size for size in _SMALL_ROWS if size >= table.rows)
            units, every = units.padded(rows), np.arange(width, dtype=np.int32)
            layouts = [Layout(every, every)] * len(batches)
        else:
            rows, width = table.rows, max((len(own.columns) for own in batches), default=0)
            shape = width, max((len(own.derived) for own in batches), default=0)
            layouts = [_layout(batch, table.described, shape) for batch in batches]
        for batch, layout in zip(batches, layouts, strict=True):
            frame = _frame([table.described[term] for term in batch.columns], width)
            found = mean_margins(
                as_key(self.seed),
                Sample(table.block(batch.columns, rows, width), frame, layout, units),
                resamples=self.resamples,
                confidence=self.confidence,
                method=self.method,
            )
            margins = list(zip(*(np.asarray(field).tolist() for field in found), strict=True))
            yield from zip(batch.columns, margins, strict=False)
            yield from zip(batch.derived, margins[width:], strict=False)

    def _p_values(self, table: DistinctColumns, units: Units) -> dict[Term, float]:
        """Flip the signs of those differences whose p-value is not plain beforehand."""
        largest_cluster = 1 if units.of_row is None else np.bincount(units.of_row).max()
        p_values, flipped = {}, []
        for term, own in table.described.items():
            if len(term) == 1 or not math.isfinite(own.mean):
                continue
            # No less than the variance of a sum under random signs.
            variance = largest_cluster * own.n * (own.mean**2 + (own.sd**2 if own.varies else 0))
            if not variance:
                p_values[term] = 1.0
            elif (own.n * own.mean) ** 2 > _UNREACHABLE_DEVIATIONS**2 * variance:
                p_values[term] = float(np.float32(1 / (self.resamples + 1)))
            else:
                flipped.append(term)
        width = self._width(table.rows)
        width = width if table.rows < POISSON_FROM else min(width, len(flipped) or 1)
        for start in range(0, len(flipped), width):
            terms = flipped[start : start + width]
            block = table.block(terms, table.rows, width)
            found = sign_flip_p_values(as_key(self.seed), units, block, resamples=self.resamples)
            p_values |= zip(terms, np.asarray(found).tolist(), strict=False)
        return p_values
