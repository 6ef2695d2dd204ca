"""The per-context, per-branch and per-step tables of a Result."""

import numpy as np
import pyarrow as pa

from wamprobe_jax.evaluation.collection import PENDING, STATUSES, ContextTable, ModelScores
from wamprobe_jax.evaluation.scoring import STEP_ERRORS


def _named(table: ContextTable, scores: ModelScores, size: int) -> dict[str, pa.Array]:
    zeros = np.zeros(size, np.int8)
    names = {"benchmark": table.info.name, "model": scores.plan.setup.capabilities.name}
    return {key: pa.DictionaryArray.from_arrays(zeros, [name]) for key, name in names.items()}


def _nullable(values: np.ndarray) -> pa.Array:
    return pa.array(values, from_pandas=True)


def context_rows(table: ContextTable, scores: ModelScores) -> pa.Table:
    """One model's rows of the per-context table."""
    contexts, size = table.contexts(), table.size
    status = pa.DictionaryArray.from_arrays(scores.status[:size], STATUSES)
    columns = dict(zip(contexts.column_names, contexts.columns, strict=True))
    values = {name: _nullable(values[:size]) for name, values in scores.values.items()}
    return pa.table({**_named(table, scores, size), **columns, "status": status, **values})


def step_column(step: int) -> str:
    """The name of a step's column in the per-step table."""
    return f"step_{step}"


def step_rows(table: ContextTable, scores: ModelScores) -> pa.Table | None:
    """The error at each predicted step, for the sampled contexts that were scored."""
    batches = scores.rows.get(STEP_ERRORS)
    if not batches:
        return None
    contexts, first = np.unique(np.concatenate([at for at, _ in batches]), return_index=True)
    errors = np.concatenate([by_name[STEP_ERRORS] for _, by_name in batches])[first]
    errors, contexts = errors[contexts < table.size], contexts[contexts < table.size]
    names = map(step_column, scores.plan.setup.steps)
    return pa.table(
        {
            **_named(table, scores, len(contexts)),
            "context_id": table.contexts()["context_id"].take(contexts),
            **dict(zip(names, map(_nullable, errors.T), strict=True)),
        }
    )


def branch_rows(table: ContextTable, scores: ModelScores) -> pa.Table:
    """One model's rows of the per-branch table, without missing branches or pending contexts."""
    size, branches = table.size, table.branches()
    contexts, places = np.divmod(np.arange(size * table.info.branches), table.info.branches)
    rows = pa.table(
        {
            **_named(table, scores, len(contexts)),
            "context_id": table.contexts()["context_id"].take(contexts),
            "branch_id": places.astype(np.int32),
            **branches,
            **{name: _nullable(values[:size].ravel()) for name, values in scores.branches.items()},
        }
    )
    return rows.filter((branches["steps"] > 0) & (scores.status[contexts] != PENDING))
