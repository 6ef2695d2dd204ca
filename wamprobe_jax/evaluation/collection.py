"""Gathers a benchmark's scores as its chunks stream by. Memory is a few numbers a context."""

from collections import defaultdict
from typing import NamedTuple

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax.core.recheck import evenly
from wamprobe_jax.core.suite import FAMILIES, BenchmarkInfo, Contexts, Suite
from wamprobe_jax.evaluation.examples import Example
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.predict.outputs import Failure
from wamprobe_jax.evaluation.scoring import STEP_ERRORS, BatchScores, means_of
from wamprobe_jax.evaluation.signals import Scoring, arguments
from wamprobe_jax.evaluation.signals.evidence import EVIDENCE
from wamprobe_jax.evaluation.signals.futures import MAX_PAIRED_BRANCHES
from wamprobe_jax.evaluation.spot_checks import SpotChecks
from wamprobe_jax.evaluation.variety import Variety
from wamprobe_jax.placement import fetched
from wamprobe_jax.simulation.contexts import NumberedContexts
from wamprobe_jax.storage.summary_types import Efficiency

STATUSES = ("pending", "scored", "failed")
PENDING, SCORED, FAILED = range(3)
SAMPLED_CONTEXTS = 4000
_SAMPLED_PAIRS = SAMPLED_CONTEXTS * 28
_BRANCH_COLUMNS = ("steps", "action_family", "return", "success")
Totals = dict[str, dict[str, np.ndarray]]
"""Sums over contexts: "seed_sums" and "seed_variance" by metric, and "errors" by frame."""


def evenly_spaced(size: int, count: int) -> np.ndarray:
    """[size] booleans, of which at most `count` are true."""
    chosen = np.zeros(size, bool)
    chosen[evenly(size, count)] = True
    return chosen


class TablePiece(NamedTuple):
    """Some consecutive rows of the ContextTable."""

    contexts: pa.Table
    branches: dict[str, np.ndarray]
    """[N, K] columns."""


def _by_branch(pieces: list[TablePiece]) -> dict[str, np.ndarray]:
    names = [name for name in _BRANCH_COLUMNS if all(name in piece.branches for piece in pieces)]
    return {name: np.concatenate([piece.branches[name] for piece in pieces]) for name in names}


def _text_columns(chunk: Suite, rows: slice) -> pa.Table:
    """The ids, task, splits, phases and episodes of these rows, as a table."""
    contexts: Contexts | NumberedContexts = chunk.contexts.take(rows)
    if isinstance(contexts, NumberedContexts):
        # Arrow writes numbers as text several times as fast as NumPy.
        def named(numbers: np.ndarray) -> pa.Array:
            return pc.binary_join_element_wise(
                contexts.prefix, pa.array(numbers).cast(pa.string()), ""
            )

        ids = named(contexts.numbers)
        is_alone = np.array_equal(contexts.numbers, contexts.episode_numbers)
        episodes = ids if is_alone else named(contexts.episode_numbers)
        splits = pa.repeat(contexts.split, len(ids))
        phases = pa.array(contexts.phase_names).take(contexts.phase_numbers)
    else:
        texts = (contexts.ids, contexts.episodes, contexts.splits, contexts.phases)
        ids, episodes, splits, phases = (pa.array(text, pa.string()) for text in texts)
    columns = [ids, pa.repeat(chunk.task.name, len(ids)), splits, phases, episodes]
    return pa.table(columns, ["context_id", "task", "split", "phase", "episode"])


class ContextTable:
    """What describes each context and branch, whatever the model."""

    def __init__(self, info: BenchmarkInfo, *, with_branches: bool) -> None:
        self.info, self.with_branches = info, with_branches
        self._pieces: dict[int, TablePiece] = {}
        self._whole: pa.Table | None = None
        self.unstable: dict[int, Failure] = {}
        self.variety = Variety(info)
        self.size = 0
        # Statistics of a whole suite, and the null, use a fixed sample of a large one.
        branches = min(info.branches, MAX_PAIRED_BRANCHES)
        pairs = max(1, branches * (branches - 1) // 2)
        self.sampled = evenly_spaced(info.contexts, SAMPLED_CONTEXTS)
        self.null_sampled = evenly_spaced(
            info.contexts, int(np.clip(_SAMPLED_PAIRS // pairs, 8, SAMPLED_CONTEXTS))
        )

    def picked(self, first: int, size: int) -> np.ndarray | None:
        """The sampled rows of a batch, padded to one length for all batches. None for all rows."""
        length = 2 * (size * SAMPLED_CONTEXTS // self.info.contexts + 2)
        if length >= size:
            return None
        places = slice(first, first + size)
        rows = np.flatnonzero(self.sampled[places] | self.null_sampled[places]).astype(np.int32)
        return np.concatenate([rows, np.full(length - len(rows), size - 1, np.int32)])

    def add(self, first: int, chunk: Suite, rows: slice) -> None:
        """Record these rows as the contexts from position `first` on, which come in any order."""
        wanted = (chunk.valid, chunk.families, chunk.returns, chunk.successes)
        for_table = (chunk.unstable, wanted if self.with_branches else ())
        on_host, checked = fetched((for_table, self.variety.arrays(chunk, first)))
        self.variety.add(chunk, first, rows, checked)
        unstable, arrays = jax.tree.map(lambda array: array[rows].copy(), on_host)
        if unstable is not None and unstable.any():
            self._list_unstable(first, unstable)
        by_branch = {}
        if arrays:
            given = zip(_BRANCH_COLUMNS, (arrays[0].sum(2, np.int32), *arrays[1:]), strict=True)
            by_branch = {name: array for name, array in given if array is not None}
        self.put(first, TablePiece(_text_columns(chunk, rows), by_branch))

    def _list_unstable(self, first: int, unstable: np.ndarray) -> None:
        for row in np.flatnonzero(unstable.any(1)).tolist():
            branches = np.flatnonzero(unstable[row]).tolist()
            message = f"The simulation went unstable in branches {branches}, which are left out."
            self.unstable[first + row] = Failure("unstable_branch", message)

    def put(self, first: int, piece: TablePiece) -> None:
        """Record a piece whose row 0 is context `first`."""
        self._pieces[first], self._whole = piece, None
        self.size += len(piece.contexts)

    def _ordered(self, span: range | None = None) -> list[TablePiece]:
        firsts = sorted(first for first in self._pieces if span is None or first in span)
        return [self._pieces[first] for first in firsts]

    def piece(self, span: range) -> TablePiece:
        """The pieces that make up a span, as one."""
        pieces = self._ordered(span)
        return TablePiece(pa.concat_tables(piece.contexts for piece in pieces), _by_branch(pieces))

    def contexts(self) -> pa.Table:
        """The labels of all recorded contexts, as one table that every model's rows share."""
        if self._whole is None:
            self._whole = pa.concat_tables(
                piece.contexts for piece in self._ordered()
            ).combine_chunks()
        return self._whole

    def branches(self) -> dict[str, np.ndarray | pa.Array]:
        """Columns with one row for every context and branch. `steps` is 0 for a missing branch."""
        columns = {k: v.ravel() for k, v in _by_branch(self._ordered()).items()}
        if "action_family" in columns:
            columns["action_family"] = pa.array(FAMILIES).take(columns["action_family"])
        return columns


def _totals(names: list[str], scores: BatchScores) -> Totals:
    """A batch's sums, in float64 so that a long run's do not drift."""
    totals: Totals = {}
    if scores.seeds is not None:
        apart, variances = (sums.astype(np.float64) for sums in scores.seeds)
        means = scores.values[: len(apart)]
        sums = means.sum(1, np.float64, where=~np.isnan(means))
        totals["seed_sums"] = dict(zip(names, sums[:, None] + apart, strict=False))
        totals["seed_variance"] = dict(zip(names, variances, strict=False))
    if scores.errors is not None:
        sums, counts = scores.errors
        totals["errors"] = {"sums": sums.astype(np.float64), "counts": counts.astype(np.int64)}
    return totals


class ModelScores:
    """One model's scores. Values are NaN unless the context's status is SCORED."""

    def __init__(self, plan: Plan, table: ContextTable) -> None:
        self.plan, self.table = plan, table
        size = table.info.contexts
        self.status = np.full(size, PENDING, np.int8)
        self.values = {
            metric.name: np.full(size, np.nan, np.float32)
            for metric in plan.metrics
            if metric.has_context_values
        }
        """Those of a metric that pools sums are filled in by the summary."""
        self.sums: dict[str, np.ndarray] = {}
        """[N, C] by signal."""
        self.branches: dict[str, np.ndarray] = defaultdict(
            lambda: np.full((size, table.info.branches), np.nan, np.float32)
        )
        self.failures: dict[int, Failure] = {}
        self.totals: list[tuple[int, Totals]] = []
        """Sums over each batch, under the position of its first context."""
        self.rows: dict[str, list[tuple[np.ndarray, dict[str, np.ndarray]]]] = defaultdict(list)
        self.patterns: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self.efficiency: Efficiency | None = None
        self.examples: dict[str, Example] = {}
        self.spot_checks = SpotChecks()

    def fail(self, first: int, failures: dict[int, Failure]) -> None:
        """List these rows of the batch whose row 0 is context `first`."""
        for row, failure in failures.items():
            self.status[first + row], self.failures[first + row] = FAILED, failure

    def add(
        self,
        first: int,
        wanted: range,
        kept: np.ndarray,
        picked: np.ndarray | None,
        scoring: Scoring,
        scores: BatchScores,
    ) -> None:
        """Record the `wanted` rows of that batch. [N] `kept` marks those that were scored."""
        batch_rows = slice(wanted.start, wanted.stop)
        places = slice(first + batch_rows.start, first + batch_rows.stop)
        names = [metric.name for metric in means_of(scoring)]
        self.status[places][kept[batch_rows]] = SCORED
        for name, values in zip(names, scores.values, strict=True):
            self.values[name][places] = values[batch_rows]
        for name in (*self.values, "score"):
            if (values := scores.branches.get(name)) is not None:
                self.branches[name][places] = np.where(
                    kept[batch_rows, None], values[batch_rows], np.nan
                )
        for name, sums in scores.sums.items():
            self.put_sums(name, places, np.where(kept[batch_rows, None], sums[batch_rows], np.nan))
        if kept.any():
            self.totals.append((places.start, _totals(names, scores)))

        rows = np.arange(len(kept)) if picked is None else picked
        rows, at = np.unique(rows, return_index=True)
        contexts, at = first + rows[kept[rows]], at[kept[rows]]
        chosen = self.table.sampled[contexts]
        for name, inputs in scores.rows.items():
            # A program gives its dicts back sorted, and the kernel takes these by position.
            named = (arguments(m.inputs) for m in scoring.metrics if m.name == name)
            order = inputs if name in (EVIDENCE, STEP_ERRORS) else next(named)
            self.rows[name].append((contexts[chosen], {k: inputs[k][at[chosen]] for k in order}))
        if scores.patterns is not None:
            chosen = self.table.null_sampled[contexts]
            self.patterns.append((contexts[chosen], *(p[at[chosen]] for p in scores.patterns)))

    def put_sums(self, name: str, places: slice, sums: np.ndarray) -> None:
        """Record a signal's sums for these contexts."""
        if name not in self.sums:
            self.sums[name] = np.full((len(self.status), sums.shape[1]), np.nan, np.float32)
        self.sums[name][places] = sums

    def total(self, span: range | None = None) -> Totals:
        """The sums over all contexts, or over a span."""
        whole: Totals = defaultdict(dict)
        for first, totals in self.totals:
            if span is not None and first not in span:
                continue
            for kind, sums in totals.items():
                whole[kind] |= {name: whole[kind].get(name, 0) + x for name, x in sums.items()}
        return whole

    def ranked(self, name: str, worst: float | None) -> np.ndarray:
        """The values with failed contexts at `worst`, so that failing cannot help a model."""
        if worst is None or not self.failures:
            return self.values[name]
        return np.where(self.status == FAILED, np.float32(worst), self.values[name])
