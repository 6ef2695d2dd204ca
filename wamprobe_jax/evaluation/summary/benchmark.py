"""The summary of one benchmark, from the per-context scores of its models."""

import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.hashing import plain
from wamprobe_jax.evaluation.collection import ContextTable, ModelScores
from wamprobe_jax.evaluation.summary.columns import Column
from wamprobe_jax.evaluation.summary.comparisons import (
    Contrast,
    comparison_rows,
    contrast_columns,
    difference_range,
)
from wamprobe_jax.evaluation.summary.estimates import Range, Resampling, episode_clusters
from wamprobe_jax.evaluation.summary.judging import verdict_tests
from wamprobe_jax.evaluation.summary.pooling import pseudo_values
from wamprobe_jax.evaluation.summary.results import describe_benchmark, mean_columns, model_results
from wamprobe_jax.evaluation.summary.suite_statistics import action_nulls
from wamprobe_jax.placement import chosen_device, devices, on_device
from wamprobe_jax.runtime.config import RunConfig
from wamprobe_jax.storage.summary_types import BenchmarkRecord, ModelResult


class BenchmarkSummary(NamedTuple):
    """One benchmark's parts of `summary.json` and `comparisons.json`, as plain data."""

    benchmark: BenchmarkRecord
    results: dict[str, ModelResult]
    comparisons: list[dict[str, Any]]


def _ranges(models: Mapping[str, ModelScores]) -> dict[Any, Range]:
    """The range of every column of per-context values, and of every difference between two."""
    ranges: dict[Any, Range] = {}
    for name, model in models.items():
        for metric in model.plan.aggregated_by("mean"):
            ranges[name, metric.name] = metric.range
            limits = difference_range(metric)
            ranges |= {Contrast(name, other, metric.name, limits): limits for other in models}
    return ranges


def summarise(
    table: ContextTable, models: Sequence[ModelScores], config: RunConfig
) -> BenchmarkSummary:
    """Give each model its intervals, null and verdict, and compare every two models."""
    clusters = episode_clusters(table.contexts()["episode"])
    resampling = Resampling(
        config.seed, config.bootstrap, config.confidence, config.interval, clusters
    )
    named = {model.plan.setup.capabilities.name: model for model in models}
    for model in models:
        for metric in model.plan.aggregated_by("sums"):
            model.values[metric.name] = pseudo_values(model, metric, np.ones(table.size, bool))
    # In a small run the null and the intervals are mostly compilation, which can overlap.
    with ThreadPoolExecutor(1) as pool:
        test_nulls = functools.partial(
            action_nulls, models, table.null_sampled, config.seed, config.permutations
        )
        nulls = pool.submit(on_device, chosen_device(), test_nulls)
        if len(devices()) > 1:
            # Two programs that each span the devices could wait for each other for ever.
            nulls.result()
        if config.stop_when:
            resampling = resampling._replace(sequence_ranges=_ranges(named))
        all_tests = verdict_tests(models, table.sampled, resampling)
        withheld = {
            (name, metric.name)
            for name, tests in zip(named, all_tests, strict=True)
            for metric in tests.scores.plan.metrics
            if tests.withheld(metric)
        }
        contrasts = contrast_columns(named, config.primary, withheld)
        columns: dict[Any, Column] = {**mean_columns(named), **contrasts}
        estimates = resampling.estimates(columns, slice(table.size))
    compared = comparison_rows(
        {contrast: estimates[contrast] for contrast in contrasts},
        config.primary,
        resampling.resamples,
    )
    return BenchmarkSummary(
        describe_benchmark(table.info, table, clustered=clusters is not None),
        model_results(table, named, estimates, nulls.result(), all_tests, resampling),
        plain([{"benchmark": table.info.name, **row} for row in compared]),
    )
