"""Scores one batch: runs each planned metric's kernel, and reduces it to one value a context."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.catalog.metrics import causal, physics, proposals
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.evaluation.needs import scores_proposals
from wamprobe_jax.evaluation.outputs import Failure
from wamprobe_jax.evaluation.signals import Batch, Signals, arguments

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


def check_predictions(batch: Batch) -> None:
    """Fail the contexts whose predictions cannot be scored. Masked steps may hold anything."""
    signals = Signals(batch)
    for name, array in batch.outputs.items():
        if name == "proposal":
            # All of it is executed, so none of it is masked.
            outside = np.asarray(_outside(array, -_LARGEST, _LARGEST))
            signals.fail(outside.any((1, 2)), _NOT_FINITE)
        if name == "blew_up":
            signals.fail(np.asarray(array).any(1), _BLEW_UP)
        if array.dtype == np.uint8 or name not in (*_PREDICTED, "true_future", "own_future"):
            continue
        valid = np.asarray(signals["valid"])
        if name == "own_future":
            valid = valid.max(1, keepdims=True)
        array = array[:, None] if name == "true_future" else array
        checks = [(-_LARGEST, _LARGEST, _NOT_FINITE)]
        if name == "variance":
            checks.append((0.0, np.inf, _BAD_VARIANCE))
        elif name != "scores" and batch.situation.future == "pixels":
            checks.append((-_PIXEL_SLACK, 1 + _PIXEL_SLACK, _BAD_PIXELS))
        for low, high, failure in checks:
            outside = np.asarray(_outside(array, low, high)).reshape(*valid.shape[:2], -1)
            if outside.any():
                signals.fail((outside & valid[:, :, : outside.shape[2]]).any((1, 2)), failure)


def score_batch(batch: Batch, metrics: Sequence[Metric], *, with_branches: bool) -> BatchScores:
    situation, whole, scores = batch.situation, Signals(batch), BatchScores()
    names = {metric.name for metric in metrics}

    def each_sample(metric: Metric, kernel: str | None = None) -> list[jax.Array]:
        samples = range(situation.samples if metric.per_sample else 1)
        views = (Signals(batch, metric.part, sample) for sample in samples)
        return [view.call(kernel or metric.kernel, metric.inputs) for view in views]

    # Every kernel is dispatched before any result is waited for.
    results = {metric: each_sample(metric) for metric in metrics if metric.aggregation == "mean"}
    error = next((metric for metric in results if metric.name in ERROR_METRICS), None)
    steps = each_sample(error, "wamprobe_jax.metrics:step_errors") if error else None
    check_predictions(batch)

    for metric, samples in results.items():
        values = np.stack([getattr(r, metric.output) if metric.output else r for r in samples])
        is_own = scores_proposals(metric)
        if values.ndim == 4:
            if "where" not in arguments(metric.inputs):
                valid = whole["own_valid" if is_own else "valid"]
                values = np.where(np.asarray(valid)[None], values, np.nan)
            values = mean_of_defined(values, 3)
        if values.ndim == 3:
            by_branch = metric.part is None and metric.card is not physics.NO_OP and not is_own
            if with_branches and by_branch:
                scores.branches[metric.name] = values.mean(0)
            values = mean_of_defined(values, 2)
        scores.values[metric.name] = values.T
    for metric in metrics:
        if metric.aggregation in ("rows", "pooled"):
            inputs = {
                key: np.asarray(whole[name]) for key, name in arguments(metric.inputs).items()
            }
            if metric.aggregation == "pooled":
                present = np.asarray(whole["branches"])[:, :, None]
                inputs = {key: np.where(present, value, np.nan) for key, value in inputs.items()}
            scores.rows[metric.name] = inputs
    if steps is not None:
        scores.errors = mean_of_defined(np.mean(steps, axis=0), 1)
    if causal.ADS.name in names:
        pairs = results[causal.ADS]
        futures = np.mean([sample.future_pattern for sample in pairs], axis=0)  # type: ignore[attr-defined]
        scores.patterns = np.asarray(pairs[0].action_pattern), futures  # type: ignore[attr-defined]
    if with_branches and situation.scores_from:
        scores.branches["score"] = np.asarray(whole["scores"])
    return scores
