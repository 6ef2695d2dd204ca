"""What `stats` prints."""

import math
from collections.abc import Mapping, Sequence

from wamprobe_jax.reporting.document import Document, Table
from wamprobe_jax.reporting.text import SKIPPED
from wamprobe_jax.storage.stats_types import GroupsDocument
from wamprobe_jax.storage.summary_types import Interval


def _estimate(centre: float | None, ends: Interval) -> tuple[str, str]:
    """An estimate and its interval, with enough digits to show three of the interval's width."""
    low, high = ends
    if centre is None or low is None or high is None:
        return (SKIPPED if centre is None else f"{centre:.6g}"), SKIPPED
    width, size = high - low, max(abs(low), abs(high))
    digits = min(15, 3 + max(1, math.ceil(math.log10(size / width)))) if width else 10
    return f"{centre:.{digits}g}", f"[{low:.{digits}g}, {high:.{digits}g}]"


def _cells(row: Mapping[str, object], keys: Sequence[str]) -> list[str]:
    def cell(value: object) -> str:
        if value is None:
            return SKIPPED
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    return [cell(row.get(key)) for key in keys]


def summary(stored: GroupsDocument, confidence: float, *, with_sizes: bool) -> Document:
    """The groups, and then their comparisons. `with_sizes` adds the rows that each would need."""
    level = f"{100 * confidence:g}% interval"
    groups = [
        [name, *_estimate(row["mean"], row["ci"]), *_cells(row, ["n", "missing", "interval"])]
        for name, row in stored["groups"].items()
    ]
    keys = ["p", "q", "effect_size", "n", "test", *(["n_needed"] if with_sizes else [])]
    pairs = [
        [row["a"], row["b"], *_estimate(row["difference"], row["ci"]), *_cells(row, keys)]
        for row in stored["comparisons"]
    ]
    header = ["a", "b", "b - a", level, *(key.replace("_", " ") for key in keys)]
    first = Table("", ["group", "mean", level, "n", "missing", "method"], groups)
    return Document([first, Table("", header, pairs, 2)])
