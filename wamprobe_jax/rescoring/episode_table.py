"""A row for each episode and criterion: its outcome, its flip, and the clauses that it failed."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from wamprobe_jax.rescoring.judging import FAILURE, OUTCOMES, SUCCESS, Judged, Verdicts

NEVER_TOGETHER = "each is met, but never together"


def _labels(
    codes: np.ndarray, labels: Sequence[str], missing: np.ndarray | None = None
) -> pa.Array:
    indices = pa.array(codes.astype(np.int32, copy=False), mask=missing)
    return pa.DictionaryArray.from_arrays(indices, pa.array(labels, pa.string()))


def _failed_clauses(verdicts: Verdicts) -> pa.Array:
    """For each failure, the names of the clauses that it failed."""
    coded = pa.array(verdicts.unmet).dictionary_encode()
    texts = [
        "; ".join(
            clause.name for bit, clause in enumerate(verdicts.rule.clauses) if unmet >> bit & 1
        )
        or NEVER_TOGETHER
        for unmet in coded.dictionary.to_pylist()
    ]
    return _labels(coded.indices.to_numpy(), texts, verdicts.outcomes != FAILURE)


def _tables(judged: Judged) -> Iterator[pa.Table]:
    rollouts, before = judged.rollouts, next(iter(judged.verdicts.values())).outcomes
    same = np.zeros(len(before), np.int32)
    names = {"benchmark": rollouts.benchmark, "model": rollouts.group, "task": rollouts.task.name}
    for criterion, verdicts in judged.verdicts.items():
        has_verdict = verdicts.outcomes <= SUCCESS
        flipped = has_verdict & (before <= SUCCESS) & (verdicts.outcomes != before)
        yield pa.table(
            {
                **{key: _labels(same, [name]) for key, name in names.items()},
                "episode": rollouts.ids,
                "criterion": _labels(same, [criterion]),
                "outcome": _labels(verdicts.outcomes, OUTCOMES),
                "flip": _labels(verdicts.outcomes, ("lost", "gained"), ~flipped),
                "failed_clauses": _failed_clauses(verdicts),
                "scale_needed": pa.array(
                    verdicts.needed, mask=~(has_verdict & np.isfinite(verdicts.needed))
                ),
                "cut_short": judged.stopped & (verdicts.outcomes == FAILURE),
            }
        )


def episode_table(judged: Sequence[Judged]) -> pa.Table:
    return pa.concat_tables(table for episodes in judged for table in _tables(episodes))
