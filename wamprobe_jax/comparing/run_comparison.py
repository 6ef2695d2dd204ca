"""Paired comparisons between runs, and the regression gate on them."""

import dataclasses
import fnmatch
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax import __version__, stats
from wamprobe_jax.catalog.metrics import entry_for
from wamprobe_jax.comparing import episode_comparison, families, horizon
from wamprobe_jax.comparing.run_pairing import (
    Pair,
    Run,
    Runs,
    Scored,
    cautions,
    is_closed_loop,
    load_side,
    pair_up,
    refusal,
)
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.evaluation.summary.comparisons import difference_range
from wamprobe_jax.evaluation.summary.estimates import Resampling, clipped, episode_clusters
from wamprobe_jax.runtime.config import RunConfig
from wamprobe_jax.storage.documents import checked
from wamprobe_jax.storage.ids import plain_ids

COMPARISON_VERSION = 1
CHANGED_CONTEXTS = 5
Margins = float | Mapping[str, float]
"""One margin, or one for each metric's name or pattern. The last that matches applies."""


@dataclass(repr=False)
class RunComparison:
    """`document` is what comparison.json holds. docs/reference/comparisons.md has it."""

    document: dict[str, Any]

    @property
    def comparisons(self) -> list[dict[str, Any]]:
        """One row for each benchmark, pair of models and metric."""
        return [row for pair in self.document["pairs"] for row in pair["comparisons"]]

    @property
    def regressions(self) -> list[dict[str, Any]]:
        """Why a gate would fail. Empty if it would pass."""
        return self.document["regressions"]

    def __repr__(self) -> str:
        counts = len(self.comparisons), len(self.regressions)
        return "RunComparison({} comparisons, {} regressions)".format(*counts)

    def _repr_html_(self) -> str:
        return import_object("wamprobe_jax.reporting.display:comparison_html")(self)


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


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _is_reported(name: str, scored: Scored) -> bool:
    return name in scored.summary["metrics"] and "withheld" not in scored.summary["metrics"][name]


def _per_context(scored: Scored) -> dict[str, Any]:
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
    for name, stored in _per_context(first).items():
        metric = _entry(name, stored)
        if not (_matches(name, patterns) if patterns else metric.better):
            continue
        if any(not _is_reported(name, other) for other in others):
            lost.append(name)
        elif first.summary["future"] == "latents" and "latents" in metric.unit:
            latent.append(name)
        else:
            for other in others:
                own = other.summary["metrics"][name]
                for key in (key for key in ("version", "unit") if own[key] != stored[key]):
                    difference = (
                        f"the {key} of {name} is {stored[key]!r} against {own[key]!r}. Score both "
                        "in the same way, or choose other metrics with --metrics"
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
            order = pc.index_in(*(plain_ids(own.combine_chunks()) for own in sides))
        if order.null_count or not len(rows) == len(ids) == pc.count_distinct(order).as_py():
            difference = f"their context ids on {scored.benchmark} differ, or repeat"
            raise refusal(pair.a[0].run, scored.run, difference)
        tables.append(rows.take(order))
    return tables


def _failed(tables: Sequence[pa.Table]) -> np.ndarray:
    return np.stack([pc.equal(rows["status"], "failed").to_numpy() for rows in tables])


def _values(tables: Sequence[pa.Table], failed: np.ndarray, metric: Metric) -> np.ndarray:
    """[seeds, N], with failed contexts at the worst value, so that failing cannot help."""
    values = np.stack([rows[metric.name].to_numpy() for rows in tables]).astype(np.float32)
    return values if metric.worst is None else np.where(failed, np.float32(metric.worst), values)


def _estimates(
    a: Sequence[np.ndarray], b: Sequence[np.ndarray], metrics: Sequence[Metric], draws: Resampling
) -> list[dict[str, Any] | None]:
    ranges = [difference_range(metric) for metric in metrics]
    if len(a[0]) == len(b[0]) == 1:
        pairs = {place: (a[place][0], b[place][0]) for place in range(len(metrics))}
        return [own.paired_fields(ranges[place]) for place, own in draws.estimates(pairs).items()]
    test = stats.crossed_test(
        draws.seed,
        np.stack(a, -1),
        np.stack(b, -1),
        resamples=draws.resamples,
        confidence=draws.confidence,
        clusters=draws.clusters,
    )
    return [
        {
            "difference": difference,
            "ci": clipped(np.array([low, high]), limits),
            "effect_size": effect,
            "n": int(n),
            "p": p,
        }
        if n
        else None
        for difference, low, high, p, effect, n, limits in zip(
            *(np.asarray(field).tolist() for field in test), ranges, strict=True
        )
    ]


def _levels(
    a: np.ndarray, b: np.ndarray, paired: np.ndarray, ids: pa.ChunkedArray
) -> dict[str, Any]:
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


def _outcome(row: Mapping[str, Any]) -> str:
    """Where the whole interval lies, against the margin on either side of zero."""
    low, high = row["ci"]
    if row["better"] is None:
        return "unranked"
    if math.isnan(low) or math.isnan(high):
        return "untested"
    if low > row["margin"] or high < -row["margin"]:
        return "better" if (low > 0) == (row["better"] == "higher") else "worse"
    return "unclear" if max(-low, high) > row["margin"] else "same"


def _name(side: Sequence[Scored]) -> str:
    return ", ".join(dict.fromkeys(scored.model for scored in side))


def _families(rows: Sequence[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """The primary rows that have a p-value, and then the exploratory ones."""
    tested = [row for row in rows if not math.isnan(row["p"])]
    return filter(None, ([row for row in tested if row["exploratory"] == x] for x in (False, True)))


def _add_max_t(
    rows: Sequence[dict[str, Any]],
    differences: Mapping[str, np.ndarray],
    draws: Resampling,
    notes: list[str],
) -> None:
    """Add `q` over the metrics of one pair, which share their contexts."""
    for family in _families(rows):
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


def _adjust(
    pairs: Sequence[Mapping[str, Any]], settings: Mapping[str, Any], tails: int, notes: list[str]
) -> None:
    """Give every row its `q`, over its family in all pairs."""
    rows = [row for pair in pairs for row in pair["comparisons"]]
    for family in _families(rows):
        if settings["correction"] == "max-t":
            # Pairs share no flips, so Bonferroni's correction joins them.
            count = len({(row["benchmark"], row["a"], row["b"]) for row in family})
            adjusted = np.minimum([count * row["q"] for row in family], 1)
        else:
            adjusted = families.corrected(
                [row["p"] for row in family],
                settings["correction"],
                notes,
                alpha=families.level(settings["confidence"]),
                resamples=settings["bootstrap"],
                tails=tails,
            )
        for row, q in zip(family, adjusted.tolist(), strict=True):
            row["q"] = q
    for row in rows:
        row.setdefault("q", None)


def _compare_pair(pair: Pair, settings: Mapping[str, Any], notes: list[str]) -> dict[str, Any]:
    metrics, lost, latent = _choose_metrics(pair, settings["metrics"])
    tables, seeds = _aligned(pair), len(pair.a)
    failed, is_played = _failed(tables), is_closed_loop(pair.a[0].run)
    clusters = None if is_played else episode_clusters(tables[0]["episode"])
    draws = Resampling(
        settings["seed"],
        settings["bootstrap"],
        settings["confidence"],
        settings["interval"],
        clusters,
    )
    values = [_values(tables, failed, metric) for metric in metrics]
    a, b = [both[:seeds] for both in values], [both[seeds:] for both in values]
    names = {"benchmark": pair.a[0].benchmark, "a": _name(pair.a), "b": _name(pair.b)}
    comparisons = []
    estimates = _estimates(a, b, metrics, draws) if metrics else []
    for metric, x, y, estimate in zip(metrics, a, b, estimates, strict=True):
        if estimate is None:
            lost += [] if np.isnan(x).any(0).all() else [metric.name]
            continue
        if metric is episode_comparison.SUCCESS and len(tables) == 2:
            estimate |= episode_comparison.exact_test(x[0], y[0], draws.confidence)
        paired = np.flatnonzero(~np.isnan(x.mean(0) - y.mean(0)))
        if len(np.unique(paired if clusters is None else clusters[paired])) < 2:
            estimate["ci"] = [math.nan, math.nan]
        margins = [m for key, m in settings["margins"].items() if _matches(metric.name, [key])]
        row = {
            **names,
            "metric": metric.name,
            "unit": metric.unit,
            "better": metric.better,
            **estimate,
            "exploratory": not _matches(metric.name, settings["primary"]),
            "margin": margins[-1] if margins else 0.0,
            **_levels(x, y, paired, tables[0]["context_id"]),
        }
        comparisons.append(row | {"outcome": _outcome(row)})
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
        "resampled_by": "episode" if is_played or clusters is not None else "context",
        "failed": {"a": failed[:seeds].sum(1).tolist(), "b": failed[seeds:].sum(1).tolist()},
        "missing": lost,
        "incomparable": latent,
        "comparisons": comparisons,
        "horizon": horizon.compare_steps(pair, tables, compared, draws, notes),
    }


def _regressions(
    pairs: Sequence[Mapping[str, Any]], unpaired: Sequence[Scored]
) -> Iterator[dict[str, Any]]:
    """What cannot be checked fails too, so that a gate never passes by losing its evidence."""

    def fault(kind: str, benchmark: str, model: str, metric: str | None, said: str) -> Any:
        message = f"{model} on {benchmark}: {said}."
        return {"kind": kind, "benchmark": benchmark, "metric": metric, "message": message}

    for pair in pairs:
        place = pair["benchmark"], pair["b"]
        before, after = (np.mean(pair["failed"][side]) for side in "ab")
        if after > before:
            said = f"failed contexts rose from {before:g} to {after:g}"
            yield fault("failures", *place, None, said)
        for name in pair["missing"]:
            yield fault("missing", *place, name, f"{name} is not scored in every run")
        for row in pair["comparisons"]:
            name, (low, high) = row["metric"], row["ci"]
            if row["outcome"] == "worse":
                said = (
                    f"{name} changed by {row['difference']:+.3g} [{low:.3g}, {high:.3g}], which "
                    f"is worse by more than the margin of {row['margin']:g}"
                )
                yield fault("worse", *place, name, said)
            elif row["outcome"] == "untested":
                yield fault("untested", *place, name, f"{name} has too few contexts for a test")
    for lost in dict.fromkeys((scored.benchmark, scored.model) for scored in unpaired):
        yield fault("missing", *lost, None, "it is not in every run")


def _left_out(pairs: Sequence[Any], unpaired: Sequence[Scored]) -> list[str]:
    notes = [f"{s.model} on {s.benchmark} is not in every run, and is left out." for s in unpaired]
    for pair in pairs:
        for key, why in (
            ("missing", "not scored in every run"),
            ("incomparable", "errors in a model's own latent space"),
        ):
            if pair[key]:
                notes.append(f"Left out on {pair['benchmark']}, as {why}: {', '.join(pair[key])}.")
    return notes


def _settings(runs: Sequence[Run], margin: Margins, **given: Any) -> dict[str, Any]:
    """What is not given is as in the first run."""
    stored = [run.result.summary["settings"] for run in runs]
    settings = {key: stored[0][key] for key in ("seed", "confidence", "interval")}
    given = {key: value for key, value in given.items() if value is not None}
    config = checked(RunConfig, settings | given, "Options")
    margins = dict(margin) if isinstance(margin, Mapping) else {"*": margin}
    for value in margins.values():
        if not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise InputError(f"A margin must be a number that is 0 or more, not {value!r}.")
    metrics = ["*" if name == "all" else name for name in config.metrics]
    metrics = [] if metrics == ["default"] else metrics
    primary = [own.get("primary", ()) for own in stored]
    declared = [name for name in primary[0] if all(name in own for own in primary)]
    return config.model_dump(include={*settings, "bootstrap"}) | {
        "metrics": metrics,
        "primary": declared or [name for name in metrics if name != "*"],
        "margins": margins,
    }


def _checked_correction(correction: Any, runs: int) -> families.Correction:
    if correction not in get_args(families.Correction):
        raise unknown_name("correction", str(correction), get_args(families.Correction))
    if correction == "max-t" and runs > 2:
        raise InputError(
            "max-t flips the signs of contexts, which ignores how training seeds differ. With "
            "several runs on a side, use the correction holm."
        )
    return correction


def _check_names(pairs: Sequence[Pair], settings: Mapping[str, Any]) -> None:
    known = {name for pair in pairs for name in _per_context(pair.a[0])}
    for pattern in (*settings["metrics"], *settings["margins"]):
        if not any(_matches(name, [pattern]) for name in known):
            error = unknown_name("metric", pattern, known)
            raise InputError(f"{pairs[0].a[0].run.label} has no such per-context values. {error}")


def compare(
    a: Runs,
    b: Runs,
    *,
    model_a: str | None = None,
    model_b: str | None = None,
    metrics: str | Sequence[str] | None = None,
    margin: Margins = 0.0,
    bootstrap: int | None = None,
    seed: int | None = None,
    confidence: float | None = None,
    correction: str = families.DEFAULT,
) -> RunComparison:
    """What `wamprobe_jax.compare` and the command both call. The former documents it."""
    runs_a, runs_b = load_side(a, "a", metrics), load_side(b, "b", metrics)
    runs = [*runs_a, *runs_b]
    settings = _settings(
        runs, margin, metrics=metrics, bootstrap=bootstrap, seed=seed, confidence=confidence
    )
    settings["correction"] = _checked_correction(correction, len(runs))
    matched, only_a, only_b = pair_up(runs_a, runs_b, model_a, model_b)
    _check_names(matched, settings)
    notes: list[str] = []
    pairs = [_compare_pair(pair, settings, notes) for pair in matched]
    # The crossed bootstrap doubles a tail, and so the smallest p that it can give.
    _adjust(pairs, settings, 1 if len(runs) == 2 else 2, notes)
    rows = [row for pair in pairs for row in pair["comparisons"]]
    notes = list(dict.fromkeys([*_left_out(pairs, [*only_a, *only_b]), *notes, *cautions(matched)]))
    if not rows and not any(any(map(any, pair["failed"].values())) for pair in pairs):
        raise InputError(" ".join(["The runs have no metric to compare.", *notes]))

    def described(side: Sequence[Run]) -> list[dict[str, Any]]:
        keys = ("identity", "started", "version", "commit")
        return [{"run": label, **{k: run.metadata.get(k) for k in keys}} for label, run in side]

    document = {
        "schema_version": COMPARISON_VERSION,
        "version": __version__,
        "kind": "mpc" if is_closed_loop(runs[0]) else "run",
        "a": described(runs_a),
        "b": described(runs_b),
        "settings": settings,
        "test": "sign-flip" if len(runs) == 2 else "crossed bootstrap",
        "pairs": pairs,
        "regressions": list(_regressions(pairs, only_a)),
        "notes": notes,
    }
    return RunComparison(plain(document))
