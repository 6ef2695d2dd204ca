"""The ways to rearrange rows for a permutation test, freely or within strata.

All are listed when they are few, and otherwise drawn. Number 0 is the arrangement as observed.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from wamprobe_jax.stats import draws
from wamprobe_jax.stats.inputs import Array, Labels
from wamprobe_jax.stats.units import Units, label_codes

# The largest table of enumerated arrangements, in cells. Larger ones are sampled instead.
_MAX_ENUMERATED = 2**24


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Splits:
    """Divisions of G pooled units into two samples, which each keep their size in every stratum."""

    count: int = dataclasses.field(metadata={"static": True})
    """How many are computed, the observed one included."""
    listed: Array | None
    """`[count, G]` masks of the first sample, if these are all the splits."""
    place: Array | None
    """`[G]` where each unit stands once they are sorted by stratum. None if they already are."""
    quota: Array
    """`[G]` in that order: at a stratum's first unit, how many of them the first sample has."""
    remaining: Array
    """`[G]` in that order: how many units of the stratum are left, this one included."""

    @classmethod
    def of(cls, first: int, stratum: np.ndarray, resamples: int) -> "Splits":
        """The splits of units with these `[G]` stratum codes. The `first` units are one sample."""
        sizes = np.bincount(stratum)
        taken, ends = np.bincount(stratum[:first], minlength=len(sizes)), np.cumsum(sizes)
        quota = np.zeros(len(stratum), np.uint32)
        quota[ends - sizes] = taken
        remaining = (np.repeat(ends, sizes) - np.arange(len(stratum))).astype(np.uint32)
        place = _places(stratum) if np.any(np.diff(stratum) < 0) else None
        listed = all_splits(first, stratum, resamples)
        count = resamples + 1 if listed is None else len(listed)
        return cls(count, listed, place, quota, remaining)

    def masks(self, key: jax.Array, numbers: jax.Array) -> jax.Array:
        """`[C, G]` marks of the first sample, by selection sampling, which needs no sort."""
        if self.listed is not None:
            return jnp.asarray(self.listed)[numbers]
        length = len(self.quota)

        def take(needed: jax.Array, unit: tuple[Array, ...]) -> tuple[jax.Array, jax.Array]:
            words, quota, remaining = unit
            taken = draws.below(jnp.asarray(words), remaining, length) < needed + quota
            return needed + quota - taken.astype(jnp.uint32), taken

        # Words of zero take every unit until enough are taken, which is the observed split.
        words = draws.random_words(key, numbers, length)
        words = jnp.where(numbers[:, None] == 0, np.uint32(0), words)
        nothing = jnp.zeros(len(numbers), jnp.uint32)
        masks = lax.scan(take, nothing, (words.T, self.quota, self.remaining))[1]
        return (masks if self.place is None else masks[self.place]).T


def _places(stratum: np.ndarray) -> np.ndarray:
    """Where each unit stands after a stable sort by stratum."""
    return np.argsort(np.argsort(stratum, kind="stable")).astype(np.int32)


def _members(stratum: np.ndarray) -> list[np.ndarray]:
    """The units of each stratum."""
    return np.split(np.argsort(stratum, kind="stable"), np.cumsum(np.bincount(stratum))[:-1])


def _are_few(ways: Iterable[int], rows: int, limit: int) -> bool:
    """Whether the product of each stratum's ways is at most `limit`, and their table fits."""
    total = 1
    for stratum_ways in ways:
        total *= stratum_ways
        if total > min(limit, _MAX_ENUMERATED // rows):
            return False
    return True


def all_splits(first: int, stratum: np.ndarray, limit: int) -> np.ndarray | None:
    """Masks of every split that `Splits` allows, or None if there are over `limit`.

    >>> all_splits(1, np.array([0, 1, 0]), 9).astype(int).tolist()
    [[1, 0, 0], [0, 0, 1]]
    """
    choices = [(rows.tolist(), int(np.sum(rows < first))) for rows in _members(stratum)]
    # Choosing more than this many has too many ways, whose number would be slow to work out.
    most = limit.bit_length()
    ways = (math.comb(len(rows), min(k, len(rows) - k, most)) for rows, k in choices)
    if not _are_few(ways, len(stratum), limit):
        return None
    every = itertools.product(*(itertools.combinations(rows, k) for rows, k in choices))
    taken = np.array([list(itertools.chain(*parts)) for parts in every])
    masks = np.zeros((len(taken), len(stratum)), bool)
    np.put_along_axis(masks, taken, True, axis=1)
    return masks


def orders_of_splits(masks: np.ndarray, stratum: np.ndarray) -> np.ndarray:
    """Each split as an order of the pooled rows, in which every position keeps its stratum."""
    return np.argsort(2 * stratum + ~masks, axis=1, kind="stable")[:, _places(stratum)]


def all_orders(stratum: np.ndarray, limit: int) -> np.ndarray | None:
    """Every order of rows in which each position keeps its stratum, or None if over `limit`."""
    members = _members(stratum)
    ways = (math.factorial(min(len(rows), limit.bit_length() + 1)) for rows in members)
    if not _are_few(ways, len(stratum), limit):
        return None
    every = itertools.product(*(itertools.permutations(rows.tolist()) for rows in members))
    return np.array([list(itertools.chain(*parts)) for parts in every])[:, _places(stratum)]


def random_orders(key: jax.Array, numbers: jax.Array, stratum: jax.Array) -> jax.Array:
    """`[C, N]` random orders of rows, in which each position keeps its stratum."""
    free = draws.permutations(key, numbers, len(stratum))
    by_stratum = lax.sort((stratum[free], free), num_keys=1)[1]
    return by_stratum[:, jnp.argsort(jnp.argsort(stratum))]


def pooled_strata(
    units: tuple[Units, Units],
    rows: tuple[int, int],
    strata_a: Labels | None,
    strata_b: Labels | None,
) -> np.ndarray:
    """`[G]` codes of the strata of two samples' units. Without labels, all are in one."""
    if strata_a is None and strata_b is None:
        return np.zeros(units[0].count + units[1].count, np.int32)
    if strata_a is None or strata_b is None:
        raise ValueError("Give both `strata_a` and `strata_b`, or neither.")
    label_codes(strata_a, rows[0], "strata_a")
    label_codes(strata_b, rows[1], "strata_b")
    labels: Iterable[Any] = (
        np.asarray(x).tolist() if hasattr(x, "__array__") else x for x in (strata_a, strata_b)
    )
    codes = np.split(label_codes([*itertools.chain(*labels)], sum(rows), "strata"), rows[:1])
    if not np.intersect1d(codes[0], codes[1]).size:
        raise ValueError("`strata_a` and `strata_b` share no label, so no rows can be exchanged.")
    return np.concatenate(list(map(_of_units, units, codes)))


def _of_units(units: Units, stratum_of_row: np.ndarray) -> np.ndarray:
    """Each unit's stratum, from those of its rows."""
    if units.of_row is None:
        return stratum_of_row
    stratum = np.zeros(units.count, np.int32)
    stratum[units.of_row] = stratum_of_row
    if np.any(stratum[units.of_row] != stratum_of_row):
        raise ValueError("A cluster spans several strata. Give each cluster one stratum.")
    return stratum


def less_stratum_means(values: jax.Array, stratum: jax.Array) -> jax.Array:
    """`[N, M]` values less their stratum's mean, which no exchange within strata can change."""

    def of_stratum(reduce: Callable[..., jax.Array], terms: jax.Array) -> jax.Array:
        return reduce(terms, stratum, len(values))[stratum]

    present = ~jnp.isnan(values)
    # Starting from one of its values leaves exact zeros in a stratum that is constant.
    values -= of_stratum(jax.ops.segment_min, jnp.where(present, values, jnp.inf))
    totals = of_stratum(jax.ops.segment_sum, jnp.where(present, values, 0))
    return values - totals / of_stratum(jax.ops.segment_sum, present.astype(values.dtype))
