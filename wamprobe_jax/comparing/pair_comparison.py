"""Compares one pair of models on one benchmark, metric by metric."""

import dataclasses
import fnmatch
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax import stats
from wamprobe_jax.catalog.metrics import entry_for
from wamprobe_jax.comparing import episode_comparison, families, horizon
from wamprobe_jax.comparing.run_pairing import (
    Pair,
    Scored,
    is_closed_loop,
    refusal,
)
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.evaluation.summary.comparisons import difference_range
from wamprobe_jax.evaluation.summary.estimates import Resampling, clipped, episode_clusters
from wamprobe_jax.storage.comparison_types import (
    ComparisonSettings,
    Levels,
    MetricComparison,
    Outcome,
    PairComparison,
    PairNames,
)
from wamprobe_jax.storage.ids import plain_ids

CHANGED_CONTEXTS = 5


class _Difference(NamedTuple):
    """The mean of b less a over `n` paired contexts, with its interval and its test."""

    difference: float
    ci: Sequence[float] | np.ndarray
    effect_size: float | None
    n: int
    p: float


def _entry(name: str, stored: Mapping[str, Any]) -> Metric:
    """The metric as the run recorded it. Its range is known only if that version is installed."""
    try:
        metric = entry_for(name)
    except InputError:
        metric = None
    if metric is None or stored["version"] not in (metric.version, metric.other_space_version):
        metric = (metric or entry_for("ade")).variant(name, "", range=(None, None))
    better = None if metric.card.section == "auxiliary" else stored["better"]
    return dataclasses.replace(metric, better=better, unit=stored["unit"])


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether any of the shell-style patterns matches the name."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _is_reported(name: str, scored: Scored) -> bool:
    """Whether a model's summary has the metric, and does not withhold it."""
    return name in scored.summary["metrics"] and "withheld" not in scored.summary["metrics"][name]


def per_context_metrics(scored: Scored) -> dict[str, Any]:
    """The summary's entries of the reported metrics that have a value for each context."""
    columns = scored.run.result.per_context.column_names
    entries = scored.summary["metrics"].items()
    return {name: x for name, x in entries if name in columns and _is_reported(name, scored)}


def _choose_metrics(
    pair: Pair, patterns: Sequence[str]
) -> tuple[list[Metric], list[str], list[str]]:
    """The metrics to compare, those of side a that side b lacks, and those in a latent space."""
    first, *others = *pair.a, *pair.b
    if is_closed_loop(first.run):
        played = [scored.summary["metrics"] for scored in (first, *others)]
        return *episode_comparison.choose_metrics(played, patterns), []
    chosen, lost, latent = [], [], []
    for name, stored in per_context_metrics(first).items():
        metric = _entry(name, stored)
        if not (matches(name, patterns) if patterns else metric.better):
            continue
        if any(not _is_reported(name, other) for other in others):
            lost.append(name)
        elif first.summary["future"] == "latents" and "latents" in metric.unit:
            latent.append(name)
        else:
            for other in others:
                entry = other.summary["metrics"][name]
                for key in ("version", "unit"):
                    if entry[key] != stored[key]:
                        difference = (
                            f"the {key} of {name} is {stored[key]!r} against {entry[key]!r}. Score "
                            "both in the same way, or choose other metrics with --metrics"
                        )
                        raise refusal(first.run, other.run, difference)
            chosen.append(metric)
    return chosen, lost, latent


def _aligned(pair: Pair) -> list[pa.Table]:
    """Every run's rows, in the first run's order of context ids."""
    tables: list[pa.Table] = []
    for scored in (*pair.a, *pair.b):
        wanted = (pc.field("benchmark") == scored.benchmark) & (pc.field("model") == scored.model)
        rows = scored.run.result.per_context.filter(wanted)
        ids = (tables[0] if tables else rows)["context_id"]
        order = pc.index_in(ids, rows["context_id"].combine_chunks())
        if order.null_count:
            sides = (ids, rows["context_id"])
            order = pc.index_in(*(plain_ids(side.combine_chunks()) for side in sides))
        if order.null_count or not len(rows) == len(ids) == pc.count_distinct(order).as_py():
            difference = f"their context ids on {scored.benchmark} differ, or repeat"
            raise refusal(pair.a[0].run, scored.run, difference)
        tables.append(rows.take(order))
    return tables


def _failed(tables: Sequence[pa.Table]) -> np.ndarray:
    """[runs, N] marks of the contexts on which the model failed."""
    return np.stack([pc.equal(rows["status"], "failed").to_numpy() for rows in tables])


def _values(tables: Sequence[pa.Table], failed: np.ndarray, metric: Metric) -> np.ndarray:
    """A metric's [runs, N] values. Failed contexts have the worst, so failing cannot help."""
    values = np.stack([rows[metric.name].to_numpy() for rows in tables]).astype(np.float32)
    return values if metric.worst is None else np.where(failed, np.float32(metric.worst), values)


def _estimates(
    a: Sequence[np.ndarray], b: Sequence[np.ndarray], metrics: Sequence[Metric], draws: Resampling
) -> list[_Difference | None]:
    """Each metric's difference, interval and p, or None where no context has a pair.

    One run on each side is tested by sign flips, and several by the crossed bootstrap.
    """
    ranges = [difference_range(metric) for metric in metrics]
    if len(a[0]) == len(b[0]) == 1:
        pairs = {place: (a[place][0], b[place][0]) for place in range(len(metrics))}
        fields = (x.paired_fields(ranges[place]) for place, x in draws.estimates(pairs).items())
        return [_Difference(**paired) if paired else None for paired in fields]
    test = stats.crossed_test(
        draws.seed,
        np.stack(a, -1),
        np.stack(b, -1),
        resamples=draws.resamples,
        confidence=draws.confidence,
        clusters=draws.clusters,
    )
    return [
        _Difference(difference, clipped(np.array([low, high]), limits), effect, int(n), p)
        if n
        else None
        for difference, low, high, p, effect, n, limits in zip(
            *(np.asarray(field).tolist() for field in test), ranges, strict=True
        )
    ]


def _levels(a: np.ndarray, b: np.ndarray, paired: np.ndarray, ids: pa.ChunkedArray) -> Levels:
    """Each side's mean over the paired contexts, and the contexts that changed most."""
    x, y = a.mean(0, dtype=np.float64), b.mean(0, dtype=np.float64)
    largest = paired[np.argsort(-np.abs(y - x)[paired], kind="stable")[:CHANGED_CONTEXTS]]
    return {
        "mean_a": x[paired].mean(),
        "mean_b": y[paired].mean(),
        "changed_most": [
            {"context_id": ids[i].as_py(), "a": x[i], "b": y[i], "difference": y[i] - x[i]}
            for i in largest.tolist()
            if x[i] != y[i]
        ],
    }


def _outcome(estimate: _Difference, better: str | None, margin: float) -> Outcome:
    """Where the whole interval lies, against the margin on either side of zero."""
    low, high = estimate.ci
    if better is None:
        return "unranked"
    if math.isnan(low) or math.isnan(high):
        return "untested"
    if low > margin or high < -margin:
        return "better" if (low > 0) == (better == "higher") else "worse"
    return "unclear" if max(-low, high) > margin else "same"


def _name(side: Sequence[Scored]) -> str:
    return ", ".join(dict.fromkeys(scored.model for scored in side))


def row_families(rows: Sequence[MetricComparison]) -> Iterator[list[MetricComparison]]:
    """The primary rows that have a p-value, and then the exploratory ones."""
    tested = [row for row in rows if row["p"] is not None and not math.isnan(row["p"])]
    for is_exploratory in (False, True):
        if family := [row for row in tested if row["exploratory"] == is_exploratory]:
            yield family


def _add_max_t(
    rows: Sequence[MetricComparison],
    differences: Mapping[str, np.ndarray],
    draws: Resampling,
    notes: list[str],
) -> None:
    """Add `q` over the metrics of one pair, which share their contexts."""
    for family in row_families(rows):
        adjusted = families.max_t_adjusted(
            [row["p"] for row in family],
            np.stack([differences[row["metric"]] for row in family], 1),
            notes,
            seed=draws.seed,
            resamples=draws.resamples,
            clusters=draws.clusters,
            alpha=families.level(draws.confidence),
        )
        for row, q in zip(family, adjusted, strict=True):
            row["q"] = q


def compare_pair(pair: Pair, settings: ComparisonSettings, notes: list[str]) -> PairComparison:
    """One entry of `pairs` in comparison.json. Only max-T gives its rows their `q` here."""
    metrics, lost, latent = _choose_metrics(pair, settings["metrics"])
    tables, seeds = _aligned(pair), len(pair.a)
    failed, are_episodes = _failed(tables), is_closed_loop(pair.a[0].run)
    clusters = None if are_episodes else episode_clusters(tables[0]["episode"])
    draws = Resampling(
        settings["seed"],
        settings["bootstrap"],
        settings["confidence"],
        settings["interval"],
        clusters,
    )
    values = [_values(tables, failed, metric) for metric in metrics]
    a, b = [both[:seeds] for both in values], [both[seeds:] for both in values]
    names: PairNames = {"benchmark": pair.a[0].benchmark, "a": _name(pair.a), "b": _name(pair.b)}
    comparisons = []
    estimates = _estimates(a, b, metrics, draws) if metrics else []
    for metric, x, y, estimate in zip(metrics, a, b, estimates, strict=True):
        if estimate is None:
            if not np.isnan(x).any(0).all():  # side a has values, so side b lost them
                lost.append(metric.name)
            continue
        if metric is episode_comparison.SUCCESS and len(tables) == 2:
            ci, p = episode_comparison.exact_test(x[0], y[0], draws.confidence)
            estimate = estimate._replace(ci=ci, p=p)
        paired = np.flatnonzero(~np.isnan(x.mean(0) - y.mean(0)))
        if len(np.unique(paired if clusters is None else clusters[paired])) < 2:
            estimate = estimate._replace(ci=[math.nan, math.nan])
        margins = [m for key, m in settings["margins"].items() if matches(metric.name, [key])]
        margin = margins[-1] if margins else 0.0
        row: MetricComparison = {
            **names,
            "metric": metric.name,
            "unit": metric.unit,
            "better": metric.better,
            "difference": estimate.difference,
            "ci": list(estimate.ci),
            "effect_size": estimate.effect_size,
            "n": estimate.n,
            "p": estimate.p,
            "exploratory": not matches(metric.name, settings["primary"]),
            "margin": margin,
            **_levels(x, y, paired, tables[0]["context_id"]),
            "outcome": _outcome(estimate, metric.better, margin),
        }
        comparisons.append(row)
    if settings["correction"] == "max-t":
        differences = {m.name: y[0] - x[0] for m, x, y in zip(metrics, a, b, strict=True)}
        _add_max_t(comparisons, differences, draws, notes)
    compared = [row["metric"] for row in comparisons]
    described = pair.a[0].run.result.summary["benchmarks"][names["benchmark"]]
    return {
        **names,
        "identity": described["identity"],
        "tasks": described["tasks"],
        "contexts": len(tables[0]),
        "resampled_by": "episode" if are_episodes or clusters is not None else "context",
        "failed": {"a": failed[:seeds].sum(1).tolist(), "b": failed[seeds:].sum(1).tolist()},
        "missing": lost,
        "incomparable": latent,
        "comparisons": comparisons,
        "horizon": horizon.compare_steps(pair, tables, compared, draws, notes),
    }
