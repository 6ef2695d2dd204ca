"""Scores one batch: runs each planned metric's kernel, and reduces it to one value a context."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.catalog.metrics import causal, physics, proposals
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.suite import Array
from wamprobe_jax.evaluation.needs import scores_proposals
from wamprobe_jax.evaluation.predict.outputs import Failure
from wamprobe_jax.evaluation.signals import Batch, Signals, arguments
from wamprobe_jax.placement import fetched

# Past this a squared distance overflows float32, and would pass for an undefined value.
_LARGEST = 1e15
_PIXEL_SLACK = 0.5
_NOT_FINITE = Failure(
    "non_finite", f"The prediction holds NaN, infinity or values over {_LARGEST:g}."
)
_BAD_PIXELS = Failure("pixel_range", "Float frames must lie in [0, 1]. For 0 to 255, use uint8.")
_BAD_VARIANCE = Failure("variance", "The variance is negative.")
_PREDICTED = ("future", "variance", "scores", "short", "crossed", "masked", "shuffled")
_BLEW_UP = Failure("unstable_execution", "The simulation went unstable under the model's action.")
ERROR_METRICS = ("ade", "feature_ade", proposals.CONSISTENCY.name)
"""The first of these that a model has gives its error curve and its pictured contexts."""


@dataclass
class BatchScores:
    """Host arrays with one row for each context of the batch."""

    values: dict[str, np.ndarray] = field(default_factory=dict)
    """[N, S] for each metric that is a mean. S is 1 unless it is scored on each sample."""
    branches: dict[str, np.ndarray] = field(default_factory=dict)
    """[N, K] columns of the per-branch table."""
    rows: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    """The kernel's arguments, for each metric that is scored on the whole suite."""
    errors: np.ndarray | None = None
    """[N, F]: the error at each frame."""
    patterns: tuple[np.ndarray, np.ndarray] | None = None
    """[N, K, K] for the null of action dependence: the actions', then the futures'."""


def mean_of_defined(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """`nanmean`, without its warning or its cost when nothing is missing."""
    missing = np.isnan(values)
    if not missing.any():
        return values.mean(axis)
    with np.errstate(invalid="ignore"):
        return (np.where(missing, 0, values).sum(axis) / (~missing).sum(axis)).astype(values.dtype)


@jax.jit
def _outside(array: jax.Array, low: float, high: float) -> jax.Array:
    """[N, K] or [N, K, F]: whether any sample of [N, S, K, ...] has a value out of the range."""
    outside = ~((array >= low) & (array <= high))
    return jnp.any(outside, axis=(1, *range(4, array.ndim)))


def _checks(batch: Batch) -> list[tuple[Array, Array, Failure]]:
    """What is out of range in each prediction, which steps count, and how such a context fails."""
    signals, found = Signals(batch), list[tuple[Array, Array, Failure]]()
    for name, array in batch.outputs.items():
        if name == "proposal":
            # All of it is executed, so none of it is masked.
            found.append((_outside(array, -_LARGEST, _LARGEST), None, _NOT_FINITE))
        if name == "blew_up":
            found.append((array, None, _BLEW_UP))
        if array.dtype == np.uint8 or name not in (*_PREDICTED, "true_future", "own_future"):
            continue
        valid = signals["valid"]
        if name == "own_future":
            valid = valid.max(1, keepdims=True)
        array = array[:, None] if name == "true_future" else array
        limits = [(-_LARGEST, _LARGEST, _NOT_FINITE)]
        if name == "variance":
            limits.append((0.0, np.inf, _BAD_VARIANCE))
        elif name != "scores" and batch.situation.future == "pixels":
            limits.append((-_PIXEL_SLACK, 1 + _PIXEL_SLACK, _BAD_PIXELS))
        found += [(_outside(array, low, high), valid, failure) for low, high, failure in limits]
    return found


def _fail(batch: Batch, marks: np.ndarray, valid: np.ndarray | None, failure: Failure) -> None:
    """List the contexts with a mark. Masked steps may hold anything."""
    if not marks.any():
        return
    if valid is not None:
        marks = marks.reshape(*valid.shape[:2], -1)
        marks = marks & valid[:, :, : marks.shape[2]]
    for row in np.flatnonzero(marks.reshape(len(marks), -1).any(1)).tolist():
        batch.failures.setdefault(row, failure)


def _dispatch(batch: Batch, metrics: Sequence[Metric], *, with_branches: bool) -> dict[str, Any]:
    """Start every kernel, and give all that the host will need. Nothing here waits for a device."""
    situation, whole = batch.situation, Signals(batch)

    def each_sample(metric: Metric) -> list[Any]:
        samples = range(situation.samples if metric.per_sample else 1)
        views = (Signals(batch, metric.part, sample) for sample in samples)
        return [view.call(metric.kernel, metric.inputs) for view in views]

    wanted: dict[str, Any] = {"means": {}, "masks": {}, "rows": {}}
    for metric in metrics:
        if metric.aggregation == "mean":
            results = each_sample(metric)
            values = [getattr(r, metric.output) if metric.output else r for r in results]
            wanted["means"][metric.name] = values
            if values[0].ndim == 3 and "where" not in arguments(metric.inputs):
                mask = "own_valid" if scores_proposals(metric) else "valid"
                wanted["masks"][metric.name] = whole[mask]
            if metric.name in ERROR_METRICS and "steps" not in wanted:
                wanted["steps"] = [result.steps for result in results]
            if metric.name == causal.ADS.name:
                wanted["patterns"] = results[0].action_pattern, [r.future_pattern for r in results]
        elif metric.aggregation in ("rows", "pooled"):
            wanted["rows"][metric.name] = [whole[n] for n in arguments(metric.inputs).values()]
            wanted["branches"] = whole["branches"]
    if with_branches and situation.scores_from:
        wanted["scores"] = whole["scores"]
    return wanted


def score_batch(batch: Batch, metrics: Sequence[Metric], *, with_branches: bool) -> BatchScores:
    """Score the batch, and add to its failures the contexts whose predictions cannot be scored."""
    wanted, scores = _dispatch(batch, metrics, with_branches=with_branches), BatchScores()
    checks = [*((rows, None, failure) for rows, failure in batch.flagged), *_checks(batch)]
    found, marks = fetched((wanted, [check[:2] for check in checks]))
    for (marked, valid), (*_, failure) in zip(marks, checks, strict=True):
        _fail(batch, marked, valid, failure)

    for metric in metrics:
        if metric.name in found["rows"]:
            inputs = map(np.asarray, found["rows"][metric.name])
            named = dict(zip(arguments(metric.inputs), inputs, strict=True))
            if metric.aggregation == "pooled":
                present = found["branches"][:, :, None]
                named = {key: np.where(present, value, np.nan) for key, value in named.items()}
            scores.rows[metric.name] = named
        if metric.name not in found["means"]:
            continue
        values = np.stack(found["means"][metric.name])
        if values.ndim == 4:
            if metric.name in found["masks"]:
                values = np.where(found["masks"][metric.name][None], values, np.nan)
            values = mean_of_defined(values, 3)
        if values.ndim == 3:
            by_branch = metric.part is None and metric.card is not physics.NO_OP
            if with_branches and by_branch and not scores_proposals(metric):
                scores.branches[metric.name] = values.mean(0)
            values = mean_of_defined(values, 2)
        scores.values[metric.name] = values.T
    if "steps" in found:
        scores.errors = mean_of_defined(np.mean(found["steps"], axis=0), 1)
    if "patterns" in found:
        scores.patterns = found["patterns"][0], np.mean(found["patterns"][1], axis=0)
    if "scores" in found:
        scores.branches["score"] = found["scores"]
    return scores
