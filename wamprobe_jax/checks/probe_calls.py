"""Asks a model about a few contexts, with one thing changed at a time."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.model import Model
from wamprobe_jax.core.suite import Array, Suite
from wamprobe_jax.evaluation.needs import ModelSetup
from wamprobe_jax.evaluation.predict.model_calls import Caller

Answers = dict[str, np.ndarray]
"""Each declared output, with one row for each context."""
BY_FRAME = ("future", "variance", "rewards", "terminated")
"""Outputs that are [N, S, K, F, ...]."""
BY_BRANCH = (*BY_FRAME, "scores")
"""Outputs that are [N, S, K, ...]."""


@dataclasses.dataclass(frozen=True)
class ProbedModel:
    """One model on a few contexts of one task."""

    model: Model
    setup: ModelSetup
    suite: Suite
    seed: int
    sampling: Mapping[str, Any]

    def _outputs(self, caller: Caller, *, only_branches: bool) -> Iterator[tuple[str, Array]]:
        declared = self.setup.capabilities
        if declared.future != "none":
            yield from caller.futures().items()
        if declared.scores_actions:
            yield "scores", caller.scores()
        if only_branches:
            return
        if declared.proposes_actions:
            yield "proposal", caller.proposal()
        if declared.exposes_features:
            yield "features", caller.features()
        if declared.future == "latents" and declared.takes_actions:
            yield "encoding", caller.true_latents()

    def _call(self, rows: np.ndarray, seed: int, actions: np.ndarray | None) -> Answers:
        suite = self.suite.take(rows)
        caller = Caller.of(self.model, self.setup, suite, seed, self.sampling)
        if self.setup.capabilities.takes_actions or actions is not None:
            # Unshuffled, so that the checks alone decide where each branch stands.
            given = np.asarray(suite.actions) if actions is None else actions[rows]
            request = dataclasses.replace(caller.request, actions=given)
            caller = dataclasses.replace(caller, request=request, order=None)
        outputs = self._outputs(caller, only_branches=actions is not None)
        return {name: np.array(array) for name, array in outputs}

    def ask(
        self,
        rows: np.ndarray | None = None,
        *,
        reseeded: bool = False,
        actions: np.ndarray | None = None,
    ) -> Answers:
        """Call the model on these rows, checked as in a run and within the model's `batch_limit`.

        `actions` replace those of all N contexts, and only the BY_BRANCH outputs are then given.
        """
        rows = np.arange(len(self.suite)) if rows is None else rows
        size = self.setup.capabilities.batch_limit or len(rows)
        calls = [
            self._call(rows[start : start + size], self.seed + reseeded, actions)
            for start in range(0, len(rows), size)
        ]
        for name, first in calls[0].items():
            if any(call[name].shape[1:] != first.shape[1:] for call in calls):
                raise InputError(f"Its {name} changed shape between calls.")
        return {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}


def gap(a: np.ndarray, b: np.ndarray) -> float:
    """The largest difference, as a share of the largest finite value. Equal NaNs are no gap.

    >>> gap(np.array([4.0, 1.0, np.nan]), np.array([4.0, 2.0, np.nan]))
    0.25
    """
    if a.shape != b.shape:
        return np.inf
    differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
    if not differs.any():
        return 0.0
    apart = np.abs(a[differs].astype(np.float64) - b[differs])
    if not np.isfinite(apart).all():
        return np.inf
    largest = max(np.abs(x[np.isfinite(x)].astype(np.float64)).max() for x in (a, b))
    return float(apart.max() / (255 if a.dtype == np.uint8 else largest))
