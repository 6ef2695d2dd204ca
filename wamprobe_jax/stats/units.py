"""What is resampled: rows or whole clusters, freely or within strata."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.stats.inputs import Array, Labels

_PLAIN_SUM_ROWS = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Units:
    """G independent units, numbered so that those of one stratum are adjacent."""

    count: int = dataclasses.field(metadata={"static": True})
    of_row: Array | None = None
    """`[N]` each row's unit. None when every row is its own unit, in order."""
    stratum_start: Array | None = None
    """`[G]` the first of the units that each unit can be replaced by."""
    stratum_size: Array | None = None
    """`[G]` how many of those there are."""
    stratum: Array | None = None
    """`[G]` each unit's stratum, if strata were given."""
    strata: int = dataclasses.field(default=1, metadata={"static": True})

    @property
    def are_equal(self) -> bool:
        """Whether all have as many rows."""
        return self.of_row is None or not np.ptp(np.bincount(self.of_row))

    def padded(self, rows: int) -> "Units":
        """As many units as `rows`, with the same draws, for unstratified rows with NaN appended."""
        position = np.arange(rows, dtype=np.int32)
        used = position < self.count
        of_row = None if self.of_row is None else np.pad(self.of_row, (0, rows - len(self.of_row)))
        return Units(
            rows, of_row, np.where(used, 0, position), np.where(used, np.int32(self.count), 1)
        )

    def totals(self, values: jax.Array) -> jax.Array:
        """Sum `[N, ...]` rows into `[G, ...]` units."""
        if self.of_row is None:
            return values
        return segment_totals(values, self.of_row, self.count)


def segment_totals(values: jax.Array, segments: Array, count: int) -> jax.Array:
    """Sum `[N, ...]` rows into `count` segments.

    One float32 running sum of a million rows is off by a percent, so long segments use several.
    """
    length = len(values) // count
    if length <= _PLAIN_SUM_ROWS:
        return jax.ops.segment_sum(values, segments, count, mode="promise_in_bounds")
    lanes = math.isqrt(length) | 1  # odd, since labels often repeat with an even period
    cells = segments * lanes + jnp.arange(len(values), dtype=jnp.int32) % lanes
    parts = jax.ops.segment_sum(values, cells, count * lanes, mode="promise_in_bounds")
    return parts.reshape(count, lanes, *values.shape[1:]).sum(1)


def sampling_units(
    rows: int, clusters: Labels | None = None, strata: Labels | None = None
) -> Units:
    """The units of `rows` rows with the given labels.

    Units are numbered by first appearance, so renaming labels changes nothing.

    >>> sampling_units(4, clusters=["b", "a", "b", "c"]).of_row
    array([0, 1, 0, 2], dtype=int32)
    """
    if isinstance(clusters, jax.core.Tracer) and strata is None:
        return _traced_clusters(rows, clusters)
    if clusters is None and strata is None:
        return Units(rows)
    of_row = np.arange(rows, dtype=np.int32)
    if clusters is not None:
        of_row = label_codes(clusters, rows, "clusters")
    count = int(of_row.max()) + 1
    if strata is None:
        return Units(rows) if count == rows else Units(count, of_row)

    stratum_of_row = label_codes(strata, rows, "strata")
    stratum = np.zeros(count, np.int32)
    stratum[of_row] = stratum_of_row
    split = np.flatnonzero(stratum[of_row] != stratum_of_row)
    if split.size:
        raise ValueError(
            f"The cluster of row {split[0]} spans several strata. Give each cluster one stratum, "
            "or include the stratum in the cluster's label."
        )
    stratum = _merge_lone_units(stratum)
    order = np.argsort(stratum, kind="stable")
    stratum, sizes = stratum[order], np.bincount(stratum).astype(np.int32)
    starts = np.cumsum(sizes, dtype=np.int32) - sizes
    renumbered = np.argsort(order).astype(np.int32)[of_row]
    return Units(count, renumbered, starts[stratum], sizes[stratum], stratum, len(sizes))


def constant_units(
    rows: int, clusters: Labels | None = None, strata: Labels | None = None
) -> Units:
    """`sampling_units` for callers that need the true number of units to be static."""
    codes = None if clusters is None else label_codes(clusters, rows, "clusters")
    return sampling_units(rows, codes, strata)


def label_codes(labels: Any, rows: int, name: str) -> np.ndarray:
    """`[rows]` integers from 0, in order of first appearance, for labels of any hashable kind."""
    if isinstance(labels, jax.core.Tracer):
        raise ValueError(f"`{name}` sets array sizes here, so under jit it must be a constant.")
    if hasattr(labels, "__array__"):
        labels = np.asarray(labels)
    _check_length(labels, rows, name)
    if isinstance(labels, np.ndarray) and labels.dtype != object:
        names, first, codes = np.unique(labels, return_index=True, return_inverse=True)
        unlabelled = bool(np.any(names != names))
        codes = np.argsort(np.argsort(first))[codes]
    else:
        seen: dict[Any, int] = {}
        codes = np.array([seen.setdefault(label, len(seen)) for label in labels])
        unlabelled = any(label is None or label != label for label in seen)
    if unlabelled:
        raise ValueError(f"`{name}` has a missing label (None or NaN). Label every row.")
    return codes.astype(np.int32)


def _check_length(labels: Any, rows: int, name: str) -> None:
    shape = getattr(labels, "shape", (len(labels),) if hasattr(labels, "__len__") else ())
    if shape != (rows,):
        raise ValueError(f"`{name}` needs one label for each of {rows} rows, not shape {shape}.")


def _merge_lone_units(stratum: np.ndarray) -> np.ndarray:
    """Pool strata of one unit, which would be resampled as certain and shrink the interval."""
    sizes = np.bincount(stratum)
    smallest = np.argsort(sizes, kind="stable")
    lone = int(np.sum(sizes == 1))
    if lone:
        pooled = smallest[: max(lone, 2)]
        stratum = np.where(np.isin(stratum, pooled), pooled[0], stratum)
    return np.unique(stratum, return_inverse=True)[1].astype(np.int32)


def _traced_clusters(rows: int, labels: jax.Array) -> Units:
    """The units of clusters whose labels are traced.

    As many units as rows, since the true number is not static. The spare ones stay empty.
    """
    _check_length(labels, rows, "clusters")
    position = jnp.arange(rows, dtype=jnp.int32)
    _, first, codes = jnp.unique(labels, return_index=True, return_inverse=True, size=rows)
    rank = jnp.cumsum(first[codes] == position, dtype=jnp.int32) - 1
    count = rank[-1] + 1
    used = position < count
    return Units(rows, rank[first[codes]], jnp.where(used, 0, position), jnp.where(used, count, 1))
