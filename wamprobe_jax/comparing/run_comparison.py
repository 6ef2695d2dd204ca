"""Paired comparisons between runs, and the regression gate on them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, get_args

import numpy as np

from wamprobe_jax import __version__
from wamprobe_jax.comparing import families
from wamprobe_jax.comparing.pair_comparison import (
    compare_pair,
    matches,
    per_context_metrics,
    row_families,
)
from wamprobe_jax.comparing.run_pairing import (
    Pair,
    Run,
    Runs,
    Scored,
    cautions,
    is_closed_loop,
    load_side,
    pair_up,
)
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.runtime.config import RunConfig
from wamprobe_jax.storage.comparison_types import (
    SIDES,
    ComparedRun,
    ComparisonDocument,
    ComparisonSettings,
    MetricComparison,
    PairComparison,
    Regression,
)
from wamprobe_jax.storage.documents import checked

COMPARISON_VERSION: Final = 1
Margins = float | Mapping[str, float]
"""One margin, or one for each metric's name or pattern. The last that matches applies."""


@dataclass(repr=False)
class RunComparison:
    """The outcome of `compare`.

    `document` is what comparison.json holds. docs/reference/comparisons.md describes it.
    """

    document: ComparisonDocument

    @property
    def comparisons(self) -> list[MetricComparison]:
        """One row for each benchmark, pair of models and metric."""
        return [row for pair in self.document["pairs"] for row in pair["comparisons"]]

    @property
    def regressions(self) -> list[Regression]:
        """Why a gate would fail. Empty if it would pass."""
        return self.document["regressions"]

    def __repr__(self) -> str:
        counts = len(self.comparisons), len(self.regressions)
        return "RunComparison({} comparisons, {} regressions)".format(*counts)

    def _repr_html_(self) -> str:
        return import_object("wamprobe_jax.reporting.display:comparison_html")(self)


def _adjust(
    pairs: Sequence[PairComparison], settings: ComparisonSettings, tails: int, notes: list[str]
) -> None:
    """Give every row its `q`, over its family in all pairs."""
    rows = [row for pair in pairs for row in pair["comparisons"]]
    for family in row_families(rows):
        if settings["correction"] == "max-t":
            # Pairs share no flips, so Bonferroni's correction joins them.
            count = len({(row["benchmark"], row["a"], row["b"]) for row in family})
            adjusted = np.minimum(count * np.array([row["q"] for row in family], float), 1)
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


def _regressions(
    pairs: Sequence[PairComparison], unpaired: Sequence[Scored]
) -> Iterator[Regression]:
    """Every reason for the gate to fail.

    What cannot be checked fails too, so that a gate never passes by losing its evidence.
    """

    def fault(kind: str, benchmark: str, model: str, metric: str | None, reason: str) -> Regression:
        message = f"{model} on {benchmark}: {reason}."
        return {"kind": kind, "benchmark": benchmark, "metric": metric, "message": message}

    for pair in pairs:
        place = pair["benchmark"], pair["b"]
        before, after = (np.mean(pair["failed"][side]) for side in SIDES)
        if after > before:
            reason = f"failed contexts rose from {before:g} to {after:g}"
            yield fault("failures", *place, None, reason)
        for name in pair["missing"]:
            yield fault("missing", *place, name, f"{name} is not scored in every run")
        for row in pair["comparisons"]:
            name, (low, high) = row["metric"], row["ci"]
            if row["outcome"] == "worse":
                reason = (
                    f"{name} changed by {row['difference']:+.3g} [{low:.3g}, {high:.3g}], which "
                    f"is worse by more than the margin of {row['margin']:g}"
                )
                yield fault("worse", *place, name, reason)
            elif row["outcome"] == "untested":
                yield fault("untested", *place, name, f"{name} has too few contexts for a test")
    for lost in dict.fromkeys((scored.benchmark, scored.model) for scored in unpaired):
        yield fault("missing", *lost, None, "it is not in every run")


def _left_out(pairs: Sequence[PairComparison], unpaired: Sequence[Scored]) -> list[str]:
    """Notes on the models and metrics that were not compared."""
    notes = [f"{s.model} on {s.benchmark} is not in every run, and is left out." for s in unpaired]
    for pair in pairs:
        for names, why in (
            (pair["missing"], "not scored in every run"),
            (pair["incomparable"], "errors in a model's own latent space"),
        ):
            if names:
                notes.append(f"Left out on {pair['benchmark']}, as {why}: {', '.join(names)}.")
    return notes


def _settings(
    runs: Sequence[Run], margin: Margins, correction: str, **given: object
) -> ComparisonSettings:
    """The `settings` of comparison.json. What is not given is as in the first run."""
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
    primary = [run_settings.get("primary", ()) for run_settings in stored]
    declared = [name for name in primary[0] if all(name in names for names in primary)]
    return {
        "seed": config.seed,
        "bootstrap": config.bootstrap,
        "confidence": config.confidence,
        "interval": config.interval,
        "metrics": metrics,
        "primary": declared or [name for name in metrics if name != "*"],
        "margins": margins,
        "correction": _checked_correction(correction, len(runs)),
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


def _check_names(pairs: Sequence[Pair], settings: ComparisonSettings) -> None:
    """Raise InputError for a pattern of metrics or margins that matches nothing."""
    known = {name for pair in pairs for name in per_context_metrics(pair.a[0])}
    for pattern in (*settings["metrics"], *settings["margins"]):
        if not any(matches(name, [pattern]) for name in known):
            error = unknown_name("metric", pattern, known)
            raise InputError(f"{pairs[0].a[0].run.label} has no such per-context values. {error}")


def _described(run: Run) -> ComparedRun:
    metadata = run.result.metadata
    return {
        "run": run.label,
        "identity": metadata.get("identity"),
        "started": metadata.get("started"),
        "version": metadata.get("version"),
        "commit": metadata.get("commit"),
    }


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
    """Compare side b with side a, context by context. `wamprobe_jax.compare` has the details."""
    runs_a, runs_b = load_side(a, "a", metrics), load_side(b, "b", metrics)
    runs = [*runs_a, *runs_b]
    settings = _settings(
        runs,
        margin,
        correction,
        metrics=metrics,
        bootstrap=bootstrap,
        seed=seed,
        confidence=confidence,
    )
    matched, only_a, only_b = pair_up(runs_a, runs_b, model_a, model_b)
    _check_names(matched, settings)
    notes: list[str] = []
    pairs = [compare_pair(pair, settings, notes) for pair in matched]
    # The crossed bootstrap doubles a tail, and so the smallest p that it can give.
    _adjust(pairs, settings, 1 if len(runs) == 2 else 2, notes)
    rows = [row for pair in pairs for row in pair["comparisons"]]
    notes = list(dict.fromkeys([*_left_out(pairs, [*only_a, *only_b]), *notes, *cautions(matched)]))
    has_failures = any(any(pair["failed"][side]) for pair in pairs for side in SIDES)
    if not rows and not has_failures:
        raise InputError(" ".join(["The runs have no metric to compare.", *notes]))

    document: ComparisonDocument = {
        "schema_version": COMPARISON_VERSION,
        "version": __version__,
        "kind": "mpc" if is_closed_loop(runs[0]) else "run",
        "a": list(map(_described, runs_a)),
        "b": list(map(_described, runs_b)),
        "settings": settings,
        "test": "sign-flip" if len(runs) == 2 else "crossed bootstrap",
        "pairs": pairs,
        "regressions": list(_regressions(pairs, only_a)),
        "notes": notes,
    }
    return RunComparison(plain(document))
