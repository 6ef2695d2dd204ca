"""Intervals and comparisons for one column of anyone's table of results."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Generic, NamedTuple, SupportsFloat, TypeVar

import numpy as np

from wamprobe_jax import stats
from wamprobe_jax.comparing import families
from wamprobe_jax.comparing.table_groups import Group, listed, split_groups
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.stats.intervals import Method
from wamprobe_jax.stats.units import label_codes
from wamprobe_jax.storage.stats_types import (
    GroupComparison,
    GroupDifference,
    GroupsDocument,
    GroupSummary,
    SampleSize,
    TasksDocument,
)
from wamprobe_jax.storage.user_tables import read_table
from wamprobe_jax.storage.user_tables.values import read_values

STATS_VERSION: Final = 1
MAX_DIFFERENCES = 100_000_000
_SIGN_FLIPS = {"sign-flip", "wilcoxon"}
Document = TypeVar("Document", GroupsDocument, TasksDocument)


@dataclass(frozen=True)
class Options:
    """How `stats` resamples, tests and corrects."""

    confidence: float = 0.95
    resamples: int = 2000
    method: Method = "t"
    seed: int = 0
    wilcoxon: bool = False
    detect: float | None = None
    """A difference to give the number of rows needed for, at 80% power."""
    correction: families.Correction = families.DEFAULT

    def __post_init__(self) -> None:
        if not 0 < self.confidence < 1:
            raise InputError(f"--confidence must be between 0 and 1, not {self.confidence:g}.")


class TableStatistics(NamedTuple, Generic[Document]):
    """What `stats` finds in a table."""

    document: Document
    """Ready for strict JSON."""
    notes: list[str]
    """Everything that was left out or is in doubt."""


def analyse_table(
    path: Path,
    value: str,
    *,
    by: str | None = None,
    pair: str | None = None,
    cluster: str | None = None,
    options: Options | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> TableStatistics[GroupsDocument]:
    """Summarise the column `value` for each group of `by`, and compare every two groups.

    Rows with one `pair` id are compared with each other, and rows with one `cluster` label are
    resampled together. A column of only true/false or 1/0 gets exact intervals and tests.
    """
    options = options or Options()
    _check_request(by, pair, options)
    names = [name for name in (value, by, pair, cluster) if name is not None]
    table = read_table(path, names, encoding=encoding)
    values = read_values(table, value, decimal=decimal)
    notes = list(table.notes)
    groups = split_groups(table, values, value, (by, pair, cluster), notes)
    binary = all(np.isin(group.values, (0, 1)).all() for group in groups)

    summaries = {group.name: _summarise(group, binary, options) for group in groups}
    for name, summary in summaries.items():
        if summary["degenerate"]:
            notes.append(
                f"Nothing varies in {name!r}, so its interval is a point, not a certainty."
            )
    if pair is None and cluster is not None:
        labels = [set(group.clusters) for group in groups if group.clusters is not None]
        if len(set().union(*labels)) < sum(map(len, labels)):
            notes.append("Groups share clusters, but without --pair are compared as independent.")
    comparisons: list[GroupComparison] = []
    for a, b in itertools.combinations(groups, 2):
        if pair is None:
            comparison = _compare_independent(a, b, summaries, binary, options)
        else:
            comparison = _compare_paired(a, b, binary, options, notes)
        comparisons.append({"a": a.name, "b": b.name, **comparison})
    adjusted = _adjusted(comparisons, groups, options, notes)
    for row, q in zip(comparisons, adjusted, strict=True):
        row["q"] = q
    document: GroupsDocument = {
        "schema_version": STATS_VERSION,
        "groups": summaries,
        "comparisons": comparisons,
    }
    if options.correction != families.DEFAULT:
        document["correction"] = options.correction
    return TableStatistics(plain(document), notes)


def _check_request(by: str | None, pair: str | None, options: Options) -> None:
    """Raise InputError for flags that do not go together."""
    if pair is not None and by is None:
        raise InputError("--pair matches rows between groups, so it needs --by.")
    if options.wilcoxon and pair is None:
        raise InputError("--wilcoxon is a paired test, so it needs --pair.")
    if options.correction == "max-t" and (pair is None or options.wilcoxon):
        raise InputError(
            "--correction max-t flips the signs of paired differences, so it needs --pair, and "
            "does not go with --wilcoxon. Use holm, which bounds the same error."
        )
    if options.detect is not None and (by is None or not 0 < abs(options.detect) < math.inf):
        raise InputError("--detect needs --by, and a difference that is finite and not zero.")


def _adjusted(
    comparisons: list[GroupComparison], groups: list[Group], options: Options, notes: list[str]
) -> np.ndarray:
    """Each comparison's q, with all of them as one family."""
    p, tests = [row["p"] for row in comparisons], {row["test"] for row in comparisons}
    resamples, alpha = options.resamples, families.level(options.confidence)
    if options.correction != "max-t":
        tails = None  # the exact tests have no floor
        if "welch-permutation" in tests:
            tails = 2
        elif tests & _SIGN_FLIPS:
            tails = 1
        return families.corrected(
            p, options.correction, notes, alpha=alpha, resamples=resamples, tails=tails
        )
    if not any(tests):
        return np.array(p)
    differences, clusters = _all_differences(groups)
    return families.max_t_adjusted(
        p,
        differences,
        notes,
        seed=options.seed,
        clusters=clusters,
        resamples=resamples,
        alpha=alpha,
    )


def _all_differences(groups: list[Group]) -> tuple[np.ndarray, np.ndarray | None]:
    """`[ids, comparisons]` differences, with NaN for unmatched ids, and each id's cluster."""
    ids = np.concatenate([group.ids for group in groups if group.ids is not None])
    rows = label_codes(ids, len(ids), "ids")
    first, second = np.triu_indices(len(groups), 1)
    if (size := int(rows.max()) + 1) * len(first) > MAX_DIFFERENCES:
        raise InputError(
            f"--correction max-t takes {MAX_DIFFERENCES:,} differences, and there are {size:,} "
            f"ids in {len(first):,} comparisons. Use holm."
        )
    owners = np.repeat(np.arange(len(groups)), [len(group.values) for group in groups])
    values = np.full((size, len(groups)), np.nan)
    values[rows, owners] = np.concatenate([group.values for group in groups])
    clusters = None
    if labels := [group.clusters for group in groups if group.clusters is not None]:
        clusters = np.empty(size, object)
        clusters[rows] = np.concatenate(labels)
    return values[:, second] - values[:, first], clusters


def _standardised(values: np.ndarray, centre: float) -> tuple[np.ndarray, float]:
    """Shift and scale in float64, so that float32 resampling loses none of the table's digits."""
    scale = float(np.abs(values - centre).max()) or 1.0
    return (values - centre) / scale, scale


def _bootstrap(values: np.ndarray, clusters: np.ndarray | None, options: Options) -> stats.Interval:
    """The mean with its bootstrap interval, in float64. One value has no interval."""
    mean = float(values[0] + np.mean(values - values[0]))  # exact for identical values
    scaled, scale = _standardised(values, mean)
    interval = stats.bootstrap(
        options.seed,
        scaled,
        resamples=options.resamples,
        confidence=options.confidence,
        method=options.method,
        clusters=clusters,
    )
    if len(values) == 1:
        return stats.Interval(mean, math.nan, math.nan)
    return stats.Interval(
        mean, mean + scale * float(interval.low), mean + scale * float(interval.high)
    )


def _sd(values: np.ndarray) -> float:
    return float(np.std(values - values[0], ddof=1)) if len(values) > 1 else math.nan


def _summarise(group: Group, binary: bool, options: Options) -> GroupSummary:
    """A group's entry in the document: its mean, interval, median and spread."""
    values, method = group.values, f"bootstrap-{options.method}"
    if not len(values):
        mean = low = high = math.nan
    elif binary and (group.clusters is None or np.ptp(values) == 0):
        # With clusters and no failure (or no success), each cluster counts as one trial.
        trials = len(values if group.clusters is None else set(group.clusters))
        successes = round(values.mean() * trials)
        mean, low, high = stats.clopper_pearson(successes, trials, confidence=options.confidence)
        method = "clopper-pearson"
    else:
        mean, low, high = _bootstrap(values, group.clusters, options)
        if binary:
            low, high = np.clip([low, high], 0, 1)
    return {
        "mean": mean,
        "ci": [low, high],
        "n": len(values),
        "missing": group.missing,
        "median": np.median(values) if len(values) else math.nan,
        "sd": _sd(values),
        "interval": method,
        "degenerate": low == high,
    }


def _comparison(
    interval: Sequence[float],
    p: SupportsFloat,
    n: int,
    test: str | None,
    effect_size: SupportsFloat,
) -> GroupDifference:
    return {
        "difference": interval[0],
        "ci": list(interval[1:3]),
        "p": float(p),
        "q": None,
        "n": n,
        "test": test,
        "effect_size": float(effect_size),
    }


def _no_comparison() -> GroupDifference:
    return _comparison([math.nan] * 3, math.nan, 0, None, math.nan)


def _compare_paired(
    a: Group, b: Group, binary: bool, options: Options, notes: list[str]
) -> GroupDifference:
    """Compare the rows of two groups that share an id."""
    assert a.ids is not None
    assert b.ids is not None
    row_in_b = {name: row for row, name in enumerate(b.ids)}
    in_a = [row for row, name in enumerate(a.ids) if name in row_in_b]
    in_b = [row_in_b[name] for name in a.ids[in_a]]
    unmatched = sorted(set(a.ids) ^ set(b.ids))
    if unmatched:
        notes.append(
            f"Comparing {a.name!r} with {b.name!r} left out {len(unmatched):,} unmatched pair "
            f"id(s), which have a value in only one: {listed([repr(x) for x in unmatched])}."
        )
    if not in_a:
        return {**_no_comparison(), "unmatched": unmatched}
    clusters = None
    if a.clusters is not None and b.clusters is not None:
        clusters = a.clusters[in_a]
        if len(moved := a.ids[in_a][clusters != b.clusters[in_b]]):
            raise InputError(
                f"These pair ids are in different clusters for {a.name!r} and {b.name!r}: "
                f"{listed([repr(x) for x in moved])}. Give both rows of a pair one cluster."
            )

    first, second = a.values[in_a], b.values[in_b]
    differences = second - first
    test: dict[str, Any] = {"resamples": options.resamples, "clusters": clusters}
    if binary and clusters is None and not options.wilcoxon:
        exact = stats.mcnemar(first, second, confidence=options.confidence)
        comparison = _comparison(exact, exact.p_value, len(in_a), "mcnemar", exact.effect_size)
    else:
        interval: Any = _bootstrap(differences, clusters, options)
        interval = np.clip(interval, -1, 1) if binary else interval
        scaled, _ = _standardised(differences, 0)
        if options.wilcoxon:
            ranked = stats.wilcoxon(options.seed, np.zeros_like(scaled), scaled, **test)
            name, p, effect_size = "wilcoxon", ranked.p_value, ranked.effect_size
        else:
            name, p = "sign-flip", stats.sign_flip_test(options.seed, scaled, **test)
            effect_size = stats.cohens_d(np.zeros_like(scaled), scaled, paired=True)
        comparison = _comparison(interval, p, len(in_a), name, effect_size)
    plan = _plan([(differences, clusters)], options)
    return {**comparison, "unmatched": unmatched, **plan}


def _compare_independent(
    a: Group, b: Group, summaries: dict[str, GroupSummary], binary: bool, options: Options
) -> GroupDifference:
    """Compare two groups as independent samples."""
    if not (len(a.values) and len(b.values)):
        return _no_comparison()
    interval = stats.independent_difference(
        *(stats.Interval(summaries[x.name]["mean"], *summaries[x.name]["ci"]) for x in (a, b))
    )
    pooled = np.concatenate([a.values, b.values])
    first, second = np.split(_standardised(pooled, np.median(pooled))[0], [len(a.values)])
    if binary and a.clusters is None:
        from scipy.stats import fisher_exact

        counts = [np.bincount(x.values.astype(int), minlength=2) for x in (a, b)]
        name, p = "fisher", fisher_exact(counts).pvalue
    else:
        name = "welch-permutation"
        p = stats.welch_permutation_test(
            options.seed,
            first,
            second,
            resamples=options.resamples,
            clusters_a=a.clusters,
            clusters_b=b.clusters,
        )
    comparison = _comparison(interval, p, len(pooled), name, stats.hedges_g(first, second))
    return {**comparison, **_plan([(x.values, x.clusters) for x in (a, b)], options)}


def _plan(samples: list[tuple[np.ndarray, np.ndarray | None]], options: Options) -> SampleSize:
    """Rows per group that would detect `options.detect`, in one paired or two unpaired samples."""
    if options.detect is None:
        return {}
    variances, sizes = [], []
    for values, clusters in samples:
        codes = np.arange(len(values)) if clusters is None else np.unique_inverse(clusters)[1]
        totals = np.bincount(codes, values - values.mean())
        sizes.append(len(values) / len(totals))
        variances.append((_sd(totals) / sizes[-1]) ** 2)
    try:  # planned in whole clusters, whose spread already holds their inner correlation
        units = stats.contexts_needed(
            options.detect,
            math.sqrt(np.mean(variances)),
            alpha=1 - options.confidence,
            paired=len(samples) == 1,
        )
    except ValueError:  # nothing varies, or no feasible size is enough
        return {"n_needed": None}
    return {"n_needed": math.ceil(units * max(sizes))}
