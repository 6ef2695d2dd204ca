"""Gathers a benchmark's scores as its chunks stream by. Memory is a few numbers a context."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from wamprobe_jax.core.suite import FAMILIES, BenchmarkInfo, Suite
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.predict.outputs import Failure
from wamprobe_jax.evaluation.scoring import BatchScores
from wamprobe_jax.evaluation.signals.futures import MAX_PAIRED_BRANCHES
from wamprobe_jax.placement import fetched

STATUSES = ("pending", "scored", "failed")
PENDING, SCORED, FAILED = range(3)
SAMPLED_CONTEXTS = 4000
_SAMPLED_PAIRS = SAMPLED_CONTEXTS * 28
_BRANCH_COLUMNS = ("steps", "action_family", "return", "success")
Totals = dict[str, dict[str, Any]]


def evenly_spaced(size: int, count: int) -> np.ndarray:
    """[size] booleans, of which at most `count` are true."""
    chosen = np.zeros(size, bool)
    chosen[np.linspace(0, size - 1, min(size, count)).round().astype(int)] = True
    return chosen


class TablePiece(NamedTuple):
    contexts: pa.Table
    branches: dict[str, np.ndarray]
    """[N, K] columns."""


def _by_branch(pieces: list[TablePiece]) -> dict[str, np.ndarray]:
    names = [name for name in _BRANCH_COLUMNS if all(name in own.branches for own in pieces)]
    return {name: np.concatenate([own.branches[name] for own in pieces]) for name in names}


class ContextTable:
    """What describes each context and branch, whatever the model."""

    def __init__(self, info: BenchmarkInfo, *, with_branches: bool) -> None:
        self.info, self.with_branches = info, with_branches
        self._pieces: dict[int, TablePiece] = {}
        self.unstable: dict[int, Failure] = {}
        self.size = 0
        # Statistics of a whole suite, and the null, use a fixed sample of a large one.
        branches = min(info.branches, MAX_PAIRED_BRANCHES)
        pairs = max(1, branches * (branches - 1) // 2)
        self.sampled = evenly_spaced(info.contexts, SAMPLED_CONTEXTS)
        self.null_sampled = evenly_spaced(
            info.contexts, int(np.clip(_SAMPLED_PAIRS // pairs, 8, SAMPLED_CONTEXTS))
        )

    def add(self, first: int, chunk: Suite) -> None:
        """Record the contexts from position `first` on. They may come in any order."""
        contexts = chunk.contexts
        columns = {
            "context_id": contexts.ids,
            "task": np.full(len(chunk), chunk.task.name),
            "split": contexts.splits,
            "phase": contexts.phases,
            "episode": contexts.episodes,
        }
        wanted: Any = (chunk.valid, chunk.families, chunk.returns, chunk.successes)
        unstable, arrays = fetched((chunk.unstable, wanted if self.with_branches else ()))
        unstable = np.zeros((0, 0)) if unstable is None else unstable
        for row in np.flatnonzero(unstable.any(1)).tolist():
            branches = np.flatnonzero(unstable[row]).tolist()
            message = f"The simulation went unstable in branches {branches}, which are left out."
            self.unstable[first + row] = Failure("unstable_branch", message)
        by_branch = {}
        if arrays:
            given = zip(_BRANCH_COLUMNS, (arrays[0].sum(2, np.int32), *arrays[1:]), strict=True)
            by_branch = {name: array for name, array in given if array is not None}
        texts = pa.table({name: pa.array(text, pa.string()) for name, text in columns.items()})
        self.put(first, TablePiece(texts, by_branch))

    def put(self, first: int, piece: TablePiece) -> None:
        self._pieces[first] = piece
        self.size += len(piece.contexts)

    def _ordered(self, stretch: range | None = None) -> list[TablePiece]:
        firsts = sorted(first for first in self._pieces if stretch is None or first in stretch)
        return [self._pieces[first] for first in firsts]

    def piece(self, stretch: range) -> TablePiece:
        """The pieces that make up a stretch, as one."""
        pieces = self._ordered(stretch)
        return TablePiece(pa.concat_tables(own.contexts for own in pieces), _by_branch(pieces))

    def contexts(self) -> pa.Table:
        return pa.concat_tables(own.contexts for own in self._ordered()).combine_chunks()

    def branches(self) -> dict[str, Any]:
        """Columns with one row for every context and branch. `steps` is 0 for a missing branch."""
        columns: dict[str, Any] = {k: v.ravel() for k, v in _by_branch(self._ordered()).items()}
        if "action_family" in columns:
            columns["action_family"] = pa.array(FAMILIES).take(columns["action_family"])
        return columns


class ModelScores:
    """One model's scores. Values are NaN unless the context's status is SCORED."""

    def __init__(self, plan: Plan, table: ContextTable) -> None:
        self.plan, self._table = plan, table
        size = table.info.contexts
        self.status = np.full(size, PENDING, np.int8)
        self.values = {
            metric.name: np.full(size, np.nan, np.float32)
            for metric in plan.metrics
            if metric.aggregation == "mean"
        }
        self.branches: dict[str, np.ndarray] = defaultdict(
            lambda: np.full((size, table.info.branches), np.nan, np.float32)
        )
        self.failures: dict[int, Failure] = {}
        self.totals: list[tuple[int, Totals]] = []
        """Sums over each batch, under the position of its first context."""
        self.rows: dict[str, list[tuple[np.ndarray, dict[str, np.ndarray]]]] = defaultdict(list)
        self.patterns: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self.efficiency: dict[str, Any] | None = None
        self.examples: dict[str, dict[str, Any]] = {}

    def add(
        self, first: int, kept: np.ndarray, failures: dict[int, Failure], scores: BatchScores
    ) -> None:
        """Record the batch whose row 0 is context `first`. `kept` are the rows that were scored."""
        for row, failure in failures.items():
            self.status[first + row], self.failures[first + row] = FAILED, failure
        rows = first + kept
        self.status[rows] = SCORED
        totals: Totals = defaultdict(dict)
        for name, values in scores.values.items():
            by_seed = values[kept].astype(np.float64)
            self.values[name][rows] = by_seed.mean(1)
            if by_seed.shape[1] > 1:
                by_seed = by_seed[~np.isnan(by_seed).any(1)]
                totals["seed_sums"][name] = by_seed.sum(0)
                totals["seed_variance"][name] = by_seed.var(1, ddof=1).sum()
        for name, values in scores.branches.items():
            self.branches[name][rows] = values[kept]
        if scores.errors is not None:
            totals["errors"]["sums"] = np.nansum(scores.errors[kept], axis=0, dtype=np.float64)
            totals["errors"]["counts"] = (~np.isnan(scores.errors[kept])).sum(0)
        if len(rows):
            self.totals.append((int(rows[0]), totals))
        chosen = kept[self._table.sampled[rows]]
        for name, inputs in scores.rows.items():
            self.rows[name].append((first + chosen, {k: v[chosen] for k, v in inputs.items()}))
        if scores.patterns is not None:
            chosen = kept[self._table.null_sampled[rows]]
            self.patterns.append((first + chosen, *(p[chosen] for p in scores.patterns)))

    def total(self, stretch: range | None = None) -> Totals:
        """The sums over all contexts, or over a stretch."""
        whole: Totals = defaultdict(dict)
        for first, totals in self.totals:
            for kind, sums in totals.items() if stretch is None or first in stretch else ():
                whole[kind] |= {name: whole[kind].get(name, 0) + x for name, x in sums.items()}
        return whole

    def ranked(self, name: str, worst: float | None) -> np.ndarray:
        """The values with failed contexts at `worst`, so that failing cannot help a model."""
        if worst is None or not self.failures:
            return self.values[name]
        return np.where(self.status == FAILED, np.float32(worst), self.values[name])
