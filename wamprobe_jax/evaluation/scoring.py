"""The `describe` and `score` stages: from a suite and a model's outputs to one value a context."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.catalog.metrics import ERROR_METRICS, causal, physics
from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.suite import Array, Suite
from wamprobe_jax.evaluation.faults import faults
from wamprobe_jax.evaluation.needs import scores_proposals
from wamprobe_jax.evaluation.predict.outputs import Outputs
from wamprobe_jax.evaluation.signals import Scoring, Signals, arguments
from wamprobe_jax.evaluation.signals.evidence import EVIDENCE, evidence
from wamprobe_jax.features.probes import LinearProbe
from wamprobe_jax.metrics.pairs import PairSums
from wamprobe_jax.placement import Tree
from wamprobe_jax.programs import Program, storable

Shared = tuple[tuple[str, str | None], ...]
"""Signals of the truth, each with its part of the state."""
STEP_ERRORS = "step errors"
"""Names each context's [F] errors among the `rows` of `BatchScores`."""
storable(PairSums)
storable(LinearProbe)


@functools.lru_cache
def shared_signals(scoring: Scoring, layout: Layout) -> Shared:
    """What `describe` works out for this scoring. The rest costs less to redo than to keep."""
    shared: dict[tuple[str, str | None], None] = {}
    for metric in scoring.metrics:
        names, part = arguments(metric.inputs).values(), scoring.part_of(metric, layout)
        if "action_pair_sums" in names:
            shared["action_pair_sums", None] = None
        if "true_pair_sums" in names and (part or scoring.future == "states"):
            shared["true_state_pair_sums", part] = None
    return tuple(shared)


def _in_tiles(work: Callable[..., Tree], arrays: tuple[object, ...], tile: int | None) -> Tree:
    """`work` on [N, ...] arrays, `tile` contexts at a time, so that they stay in a CPU's cache."""
    size = len(jax.tree.leaves(arrays)[0])
    if tile is None or size <= tile:
        return work(*arrays)
    count = math.ceil(size / tile)

    def tiled(array: Array) -> Array:
        padding = [(0, count * tile - size), *[(0, 0)] * (array.ndim - 1)]
        return jnp.pad(array, padding).reshape(count, tile, *array.shape[1:])

    by_tile = jax.lax.map(lambda piece: work(*piece), jax.tree.map(tiled, arrays))
    return jax.tree.map(lambda x: x.reshape(count * tile, *x.shape[2:])[:size], by_tile)


@Program
def describe(
    suite: Suite, *, steps: tuple[int, ...], shared: Shared, tile: int | None = None
) -> list[PairSums]:
    """Work out the signals of the truth that all models with these steps share."""

    def of_tile(suite: Suite) -> list[PairSums]:
        signals = Signals(Scoring(steps), suite, {})
        return [signals.of_part(part)[name] for name, part in shared]

    return _in_tiles(of_tile, (suite,), tile)


@storable
class BatchScores(NamedTuple):
    """All that the host keeps of one model on one batch. M counts the metrics that are means."""

    values: Array
    """[M, N], and NaN for a context that was not asked for, or has a fault."""
    faults: Array
    """[N]"""
    branches: dict[str, Array]
    """[N, K] columns of the per-branch table."""
    seeds: tuple[Array, Array] | None
    """For the metrics that are scored on each of several samples, sums over contexts: [M, S] of
    each sample's value less their mean, and [M] of their variance."""
    errors: tuple[Array, Array] | None
    """[F] sums over contexts of the error at each frame, and how many have one."""
    rows: dict[str, dict[str, Array]]
    """For the picked contexts, the arguments of each kernel that scores the whole suite, the
    verdict's evidence, and the errors by step."""
    patterns: tuple[Array, Array] | None
    """For the picked contexts, the [K, K] patterns of actions and of futures, for their null."""
    sums: dict[str, Array]
    """[N, C] for each signal that metrics pool over all contexts, as the mean over samples."""


def means_of(scoring: Scoring) -> list[Metric]:
    """The metrics behind the rows of `values`. Those that are scored on each sample come first."""
    means = (metric for metric in scoring.metrics if metric.aggregation == "mean")
    return sorted(means, key=lambda metric: not metric.per_sample)


def summed_signals(metrics: Sequence[Metric]) -> list[str]:
    """The signals whose sums these metrics pool."""
    pooled = (metric for metric in metrics if metric.aggregation == "sums")
    return sorted({name for metric in pooled for name in arguments(metric.inputs).values()})


def _has_branch_column(metric: Metric) -> bool:
    return metric.part is None and metric.card is not physics.NO_OP and not scores_proposals(metric)


class _Measured(NamedTuple):
    """What the kernels of some metrics give for N contexts."""

    values: dict[str, Array]
    """[N] by metric."""
    branches: dict[str, Array]
    """[N, K] by column of the per-branch table."""
    errors: Array | None
    """[N, F] of the first error metric."""
    patterns: tuple[Array, Array] | None
    """The [N, K, K] patterns of actions and of futures behind `ads`."""


def _measured(s: Signals, metrics: list[Metric]) -> _Measured:
    """Run the kernels on one sample, and take the means over frames and then over branches."""
    by_context, by_branch, errors, patterns = {}, {}, None, None
    for metric in metrics:
        result = s.result(metric)
        values = jnp.asarray(
            getattr(result, metric.output) if metric.output else result, np.float32
        )
        if values.ndim == 3:
            if "where" not in arguments(metric.inputs):
                valid = s["own_valid" if scores_proposals(metric) else "valid"]
                values = jnp.where(valid, values, np.nan)
            values = jnp.nanmean(values, 2)
        if values.ndim == 2:
            if s.scoring.with_branches and _has_branch_column(metric):
                by_branch[metric.name] = values
            values = jnp.nanmean(values, 1)
        by_context[metric.name] = values
        if metric.name in ERROR_METRICS and errors is None:
            errors = jnp.nanmean(result.steps, 1)
        if metric.name == causal.ADS.name:
            patterns = result.action_pattern, result.future_pattern
    return _Measured(by_context, by_branch, errors, patterns)


def _sample_mean(values: Array) -> Array:
    """The mean of [N, S, ...] values over their samples.

    Samples that agree keep their value exactly, or rounding would look like a difference.
    """
    if values.shape[1] == 1:
        return values[:, 0]
    return jnp.where((values == values[:, :1]).all(1), values[:, 0], values.mean(1))


def _seed_sums(by_seed: Array, means: Array) -> tuple[Array, Array]:
    """The `seeds` of BatchScores, from [M, N, S] values and their [M, N] means."""
    apart = jnp.where(jnp.isnan(means)[..., None], 0, by_seed - means[..., None])
    return apart.sum(1), (apart**2).sum((1, 2)) / (by_seed.shape[2] - 1)


def _suite_rows(s: Signals, metric: Metric) -> dict[str, Array]:
    """Each context's arguments for a kernel that scores the whole suite."""
    rows = {argument: s[name] for argument, name in arguments(metric.inputs).items()}
    if metric.aggregation == "pooled":
        return {key: jnp.where(s["branches"][..., None], x, np.nan) for key, x in rows.items()}
    return rows


class _ByContext(NamedTuple):
    """The part of `score` in which no context depends on another. Every array is [N, ...]."""

    measured: _Measured
    """As the mean over samples."""
    faults: Array
    rows: dict[str, dict[str, Array]]
    by_seed: list[Array]
    """[N, S] for each metric that is scored on each of several samples."""
    sums: dict[str, Array]


def _by_context(
    scoring: Scoring,
    probe: LinearProbe | None,
    suite: Suite,
    truth: list[PairSums],
    outputs: Outputs,
    *,
    with_evidence: bool,
) -> _ByContext:
    shared = shared_signals(scoring, suite.task.layout)
    known = {(*key, False): value for key, value in zip(shared, truth, strict=True)}
    s, means = Signals(scoring, suite, outputs, known, probe), means_of(scoring)
    each = s.each_sample(lambda one: _measured(one, [m for m in means if m.per_sample]))
    once = _measured(s, [m for m in means if not m.per_sample])
    averaged: _Measured = jax.tree.map(_sample_mean, each)
    measured = _Measured(
        values=averaged.values | once.values,
        branches=averaged.branches | once.branches,
        errors=averaged.errors if once.errors is None else once.errors,
        patterns=once.patterns or averaged.patterns,
    )
    if scoring.with_branches and scoring.scores_from:
        measured.branches["score"] = s["scores"]
    rows = {m.name: _suite_rows(s, m) for m in scoring.metrics if not m.has_context_values}
    if measured.errors is not None:
        rows[STEP_ERRORS] = {STEP_ERRORS: measured.errors}
    if with_evidence:
        rows[EVIDENCE] = evidence(s)
    by_seed = [each.values[m.name] for m in means if m.per_sample and scoring.samples > 1]
    summed = summed_signals(scoring.metrics)
    sums = s.each_sample(lambda one: {name: one[name] for name in summed}) if summed else {}
    sums = jax.tree.map(_sample_mean, sums)
    return _ByContext(measured, faults(s), rows, by_seed, sums)


@Program
def score(
    suite: Suite,
    truth: list[PairSums],
    outputs: Outputs,
    probe: LinearProbe | None,
    answered: Array,
    picked: Array | None,
    *,
    scoring: Scoring,
    tile: int | None = None,
) -> BatchScores:
    """Score the contexts that [N] `answered` marks. `truth` is what `describe` gave.

    `picked` holds the rows that statistics of the whole suite use, or None for all.
    """
    # A CPU saves time by taking the picked rows first. Devices would have to exchange them.
    picks_first = scoring.is_judged and picked is not None and tile is not None
    work = functools.partial(
        _by_context, scoring, probe, with_evidence=scoring.is_judged and not picks_first
    )
    by_context = _in_tiles(work, (suite, truth, outputs), tile)
    kept, measured = answered & (by_context.faults == 0), by_context.measured
    columns = [measured.values[metric.name] for metric in means_of(scoring)]
    values = jnp.stack(columns) if columns else jnp.zeros((0, len(kept)))
    values = jnp.where(kept[None], values, np.nan)
    seeds = errors = None
    if by_seed := by_context.by_seed:
        seeds = _seed_sums(jnp.stack(by_seed), values[: len(by_seed)])
    if measured.errors is not None:
        by_frame = jnp.where(kept[:, None], measured.errors, np.nan)
        errors = jnp.nansum(by_frame, 0), (~jnp.isnan(by_frame)).sum(0)
    rows, patterns = by_context.rows, measured.patterns
    if picked is not None:
        rows, patterns = jax.tree.map(lambda array: array[picked], (rows, patterns))
    if picks_first:
        few = jax.tree.map(lambda array: array[picked], (suite, outputs))
        rows[EVIDENCE] = evidence(Signals(scoring, *few))
    return BatchScores(
        values, by_context.faults, measured.branches, seeds, errors, rows, patterns, by_context.sums
    )


@Program
def candidate_scores(suite: Suite, outputs: Outputs, *, scoring: Scoring) -> Array:
    """[N, K]: how the model rates each branch, which is all that a planner asks of it."""
    return Signals(scoring, suite, outputs)["scores"]
