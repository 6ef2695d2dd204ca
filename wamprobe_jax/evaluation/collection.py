"""Gathers a benchmark's scores as its chunks stream by. Memory is a few numbers a context."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from wamprobe_jax.core.suite import FAMILIES, BenchmarkInfo, Suite
from wamprobe_jax.evaluation.outputs import Failure
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.scoring import BatchScores
from wamprobe_jax.evaluation.signals.futures import MAX_PAIRED_BRANCHES

STATUSES = ("pending", "scored", "failed")
PENDING, SCORED, FAILED = range(3)
SAMPLED_CONTEXTS = 4000
_SAMPLED_PAIRS = SAMPLED_CONTEXTS * 28


def evenly_spaced(size: int, count: int) -> np.ndarray:
    """[size] booleans, of which at most `count` are true."""
    chosen = np.zeros(size, bool)
    chosen[np.linspace(0, size - 1, min(size, count)).round().astype(int)] = True
    return chosen


class ContextTable:
    """What describes each context and branch, whatever the model."""

    def __init__(self, info: BenchmarkInfo, *, with_branches: bool) -> None:
        self.info, self.with_branches = info, with_branches
        self._contexts: list[pa.Table] = []
        self._branches: list[dict[str, np.ndarray]] = []
        self.unstable: dict[int, Failure] = {}
        self.size = 0
        # Statistics of a whole suite, and the null, use a fixed sample of a large one.
        branches = min(info.branches, MAX_PAIRED_BRANCHES)
        pairs = max(1, branches * (branches - 1) // 2)
        self.sampled = evenly_spaced(info.contexts, SAMPLED_CONTEXTS)
        self.null_sampled = evenly_spaced(
            info.contexts, int(np.clip(_SAMPLED_PAIRS // pairs, 8, SAMPLED_CONTEXTS))
        )

    def add(self, chunk: Suite) -> None:
        contexts = chunk.contexts
        columns = {
            "context_id": contexts.ids,
            "task": np.full(len(chunk), chunk.task.name),
            "split": contexts.splits,
            "phase": contexts.phases,
            "episode": contexts.episodes,
        }
        self._contexts.append(pa.table({k: pa.array(v, pa.string()) for k, v in columns.items()}))
        unstable = np.zeros((0, 0)) if chunk.unstable is None else np.asarray(chunk.unstable)
        for row in np.flatnonzero(unstable.any(1)).tolist():
            branches = np.flatnonzero(unstable[row]).tolist()
            message = f"The simulation went unstable in branches {branches}, which are left out."
            self.unstable[self.size + row] = Failure("unstable_branch", message)
        if self.with_branches:
            arrays = {
                "steps": np.asarray(chunk.valid).sum(2, np.int32),
                "action_family": chunk.families,
                "return": chunk.returns,
                "success": chunk.successes,
            }
            self._branches.append({k: np.asarray(v) for k, v in arrays.items() if v is not None})
        self.size += len(chunk)

    def contexts(self) -> pa.Table:
        return pa.concat_tables(self._contexts).combine_chunks()

    def branches(self) -> dict[str, Any]:
        """Columns with one row for every context and branch. `steps` is 0 for a missing branch."""
        names = set.intersection(*map(set, self._branches))
        columns: dict[str, Any] = {
            name: np.concatenate([chunk[name] for chunk in self._branches]).ravel()
            for name in self._branches[0]
            if name in names
        }
        if "action_family" in columns:
            columns["action_family"] = pa.array(FAMILIES).take(columns["action_family"])
        return columns


class ModelScores:
    """One model's scores. Values are NaN unless the context's status is SCORED."""

    def __init__(self, plan: Plan, table: ContextTable) -> None:
        self.plan, self._table = plan, table
        size, situation = table.info.contexts, plan.situation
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
        self.seed_sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(situation.samples))
        self.seed_variance: dict[str, float] = defaultdict(float)
        self.error_sums, self.error_counts = np.zeros((2, len(situation.steps)))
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
        for name, values in scores.values.items():
            by_seed = values[kept].astype(np.float64)
            self.values[name][rows] = by_seed.mean(1)
            if by_seed.shape[1] > 1:
                by_seed = by_seed[~np.isnan(by_seed).any(1)]
                self.seed_sums[name] += by_seed.sum(0)
                self.seed_variance[name] += by_seed.var(1, ddof=1).sum()
        for name, values in scores.branches.items():
            self.branches[name][rows] = values[kept]
        if scores.errors is not None:
            self.error_sums += np.nansum(scores.errors[kept], axis=0, dtype=np.float64)
            self.error_counts += (~np.isnan(scores.errors[kept])).sum(0)
        chosen = kept[self._table.sampled[rows]]
        for name, inputs in scores.rows.items():
            self.rows[name].append((first + chosen, {k: v[chosen] for k, v in inputs.items()}))
        if scores.patterns is not None:
            chosen = kept[self._table.null_sampled[rows]]
            self.patterns.append((first + chosen, *(p[chosen] for p in scores.patterns)))

    def ranked(self, name: str, worst: float | None) -> np.ndarray:
        """The values with failed contexts at `worst`, so that failing cannot help a model."""
        if worst is None or not self.failures:
            return self.values[name]
        return np.where(self.status == FAILED, np.float32(worst), self.values[name])
