"""Checks stored episodes before a run resumes from them, by playing a few of them again."""

import dataclasses
import math
from collections.abc import Callable, Mapping

import numpy as np
from jax.tree_util import Partial

from wamprobe_jax.control.scorers import Decision, Scorer
from wamprobe_jax.core import recheck
from wamprobe_jax.core.rows import RowIndex
from wamprobe_jax.core.suite import Array
from wamprobe_jax.placement import fetched
from wamprobe_jax.simulation.simulator import Simulator, Starts
from wamprobe_jax.storage.episodes import Episodes

_MOST_REPLAYED = 8


class ScoreTally:
    """Adds up a scorer's answers by episode, since a change in them need not change a choice.

    A scorer in pure JAX is left as it is: its fingerprint is the whole traced program.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._score, self._rows = scorer.score, RowIndex(np.zeros(0))
        is_pure = isinstance(scorer.score, Partial)
        self.scorer = scorer if is_pure else dataclasses.replace(scorer, score=self._counted)
        self.sums: np.ndarray | None = None
        """[N, K], over every decision and round."""

    def _counted(
        self, simulator: Simulator, decision: Decision, actions: Array, round_: Array
    ) -> Array:
        scores = self._score(simulator, decision, actions, round_)
        on_host, keys, running = fetched((scores, decision.keys, decision.running))
        # The first call has every episode, and later ones may leave out those that have ended.
        episodes = keys[:, 0].astype(np.uint64) << np.uint64(32) | keys[:, 1]
        if self.sums is None:
            self._rows, self.sums = RowIndex(episodes), np.zeros(on_host.shape)
        counts = np.isfinite(on_host) & (True if running is None else running[:, None])
        self.sums[self._rows.find(episodes)[1]] += np.where(counts, on_host, 0)
        return scores


def start_sketch(starts: Starts) -> np.ndarray:
    """[N, P] sketches of where episodes begin."""
    return recheck.sketch(fetched([starts.history, starts.visible, starts.past_actions]))


def episode_sketch(episodes: Episodes, gaps: np.ndarray | None, tally: ScoreTally) -> np.ndarray:
    """[N, P] sketches of these episodes' steps, and of the scores of their candidates."""
    paths = (episodes.states, episodes.actions, episodes.rewards)
    # The ones keep the rounding of an exploitability near zero from counting as a change.
    gaps = None if gaps is None else np.column_stack([np.ones(len(gaps)), gaps])
    return recheck.sketch([*paths, episodes.returns, episodes.successes, gaps, tally.sums])


def plays_otherwise(
    stored: Mapping[range, np.ndarray],
    play_few: Callable[[np.ndarray], np.ndarray] | None,
    play_batch: Callable[[range], np.ndarray],
) -> bool:
    """Whether one scorer's episodes come out otherwise now.

    Args:
        stored: Sketches of its batches, by the numbers of their episodes.
        play_few: Plays any episodes together, and sketches them. None to play only whole batches.
        play_batch: The same for one of `stored`, exactly as it was played.
    """
    batches = list(stored)
    suspects = [batches[number] for number in recheck.evenly(len(batches), 2)]
    if play_few is not None:
        numbers = np.concatenate([np.array(batch) for batch in batches])
        sketches = np.concatenate(list(stored.values()))
        rows = recheck.evenly(len(numbers), min(recheck.sample_size(len(numbers)), _MOST_REPLAYED))
        calls = np.array_split(rows, math.ceil(len(rows) / max(map(len, batches))))
        live = np.concatenate([play_few(numbers[call]) for call in calls])
        pairs = zip(numbers[rows].tolist(), sketches[rows, None], live[:, None], strict=True)
        changed = [number for number, old, new in pairs if recheck.sketches_differ(old, new)]
        # A smaller batch rounds in its own way, and close choices amplify that. So the verdict is
        # that of the very same batch.
        suspects = [batch for batch in batches if changed and changed[0] in batch]
    return any(recheck.sketches_differ(stored[b], play_batch(b)) for b in suspects)
