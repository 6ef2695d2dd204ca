"""What a run that saves no predictions keeps of a few contexts, to check its shards against."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from wamprobe_jax.core import recheck
from wamprobe_jax.core.suite import Suite
from wamprobe_jax.evaluation.predict.outputs import Outputs
from wamprobe_jax.evaluation.spans import merged
from wamprobe_jax.placement import fetched
from wamprobe_jax.simulation.pytrees import take

_WATCHED_CONTEXTS, _MOST_RECHECKED = 128, 16
Sketches = Mapping[int, np.ndarray]
"""By the context's position in the benchmark."""


class SpotChecks:
    """Sketches of the truth, one model's outputs, their readings and their scores."""

    def __init__(self) -> None:
        self._positions = np.zeros(0, int)
        self.sketches: dict[int, np.ndarray] = {}

    def watch(self, contexts: int) -> None:
        """From now on, record an even sample of so many contexts."""
        self._positions = recheck.evenly(contexts, _WATCHED_CONTEXTS)

    def add(
        self, first: int, answered: np.ndarray, suite: Suite, outputs: Outputs, values: np.ndarray
    ) -> None:
        """Record those of a batch's `answered` rows that are watched. `values` is [metrics, N]."""
        rows = self._positions[
            (self._positions >= first) & (self._positions < first + len(answered))
        ]
        rows = (rows - first)[answered[rows - first]]
        if not len(rows):
            return
        arrays = [*recheck.numbers_of(suite), *(outputs[name] for name in sorted(outputs))]
        # The column of ones keeps the rounding of scores near zero from counting as a change.
        scores = np.column_stack([np.ones(len(rows)), *(of_metric[rows] for of_metric in values)])
        sketches = recheck.sketch([*fetched(take(arrays, rows)), scores])
        self.sketches.update(zip((first + rows).tolist(), sketches, strict=True))


def why_stale(
    shards: Sequence[range],
    stored: Mapping[str, Sketches],
    rescore: Callable[[Sequence[range]], Mapping[str, Sketches]],
    *,
    takes_whole_calls: bool,
) -> str | None:
    """Score a few contexts of these shards again, and say what changed, if anything did.

    Args:
        stored: The shards' sketches, by model.
        takes_whole_calls: Whether each context costs some model a whole call, so fewer are tried.
    """
    positions = np.array(sorted(next(iter(stored.values()))), int)
    if not len(positions):
        return "they hold no context that can be checked"
    count = min(recheck.sample_size(sum(map(len, shards))), _MOST_RECHECKED)
    sample = positions[recheck.evenly(len(positions), 2 if takes_whole_calls else count)].tolist()

    def changes(share: Sequence[range]) -> list[tuple[str, int]]:
        return [
            (name, position)
            for name, live in rescore(share).items()
            for position, sketch in live.items()
            if recheck.sketches_differ(stored[name].get(position, sketch)[None], sketch[None])
        ]

    changed = changes(merged([range(position, position + 1) for position in sample]))
    if changed:
        # A smaller batch rounds in its own way, so the verdict is that of the very same calls.
        changed = changes([next(shard for shard in shards if changed[0][1] in shard)])
    return f"scored again, {changed[0][0]} gives other futures or scores" if changed else None
