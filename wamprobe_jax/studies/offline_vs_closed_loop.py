"""Which offline metric best predicts a model's gain in closed loop?"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wamprobe_jax.catalog.metrics import entry_for
from wamprobe_jax.runtime.config import Names
from wamprobe_jax.studies.agreement import Agreement, agreement
from wamprobe_jax.studies.base import (
    Curve,
    Figure,
    Outcome,
    Progress,
    Study,
    Table,
    estimate,
    ranked,
    said,
)
from wamprobe_jax.studies.subjects import (
    ClosedLoopSettings,
    OfflineSettings,
    by_model,
    closed_loop,
    offline,
    subjects,
    success_column,
)

LEAST_MODELS, LEAST_FAMILIES = 4, 3
_MODELS_PER_RUN = 4
Rows = Sequence[Mapping[str, Any]]


class Settings(OfflineSettings, ClosedLoopSettings):
    metrics: Names


def _means(rows: Rows, column: str) -> list[float | None]:
    return [ranked(row[column]) for row in rows]


def _finding(among: str, found: Agreement) -> tuple[str, str]:
    known = {name: value for name, value in found.correlations.items() if value}
    if not known:
        return f"Among {among}, no correlation is defined.", "Their gains or scores do not vary."
    best = max(known, key=lambda name: known[name]["mean"])
    beaten = [
        a if b == best else b
        for (a, b), value in found.differences.items()
        if best in (a, b) and value and None not in value["ci"]
        if value["ci"][0] > 0 or value["ci"][1] < 0
    ]
    apart = ", ".join(f"`{name}`" for name in beaten) or "no other metric"
    return (
        f"Among {among}, `{best}` has the highest correlation with gain, {said(known[best])}.",
        f"The interval of its lead excludes 0 against {apart}.",
    )


def _figures(
    rows: Rows, directions: Mapping[str, str], units: Mapping[str, str]
) -> Iterator[Figure]:
    families: dict[str, list[Mapping[str, Any]]] = {}
    for row in rows:
        families.setdefault(row["family"] if row["learned"] else "baselines", []).append(row)
    for metric, better in directions.items():
        curves = [
            Curve(family, _means(own, metric), [row["utility_gain"] for row in own], line=False)
            for family, own in families.items()
        ]
        title = f"{metric} ({units.get(metric) or 'no unit'})"
        caption = f"Gain against `{metric}`, for which {better} is better."
        yield Figure(metric, caption, title, "utility_gain (return)", curves)


def _tables(metrics: Sequence[str], found: Mapping[str, Agreement]) -> Iterator[Table]:
    rows: list[dict[str, Any]] = [
        {"metric": name, **{among: own.correlations[name] for among, own in found.items()}}
        for name in metrics
    ]
    yield Table("correlations", "Spearman's correlation with gain", rows, is_headline=True)
    rows = [
        {"a": a, "b": b, **{among: own.differences[a, b] for among, own in found.items()}}
        for a, b in next(iter(found.values())).differences
    ]
    yield Table("differences", "The correlation of a, less that of b", rows)


def conduct(settings: Settings, progress: Progress) -> Outcome:
    metrics = list(dict.fromkeys(settings.metrics))
    directions = {name: entry_for(name).better or "neither more nor less" for name in metrics}
    chosen = subjects(settings, progress, least=LEAST_MODELS)
    played = by_model(closed_loop(settings, chosen, progress))
    scored: dict[str, Any] = {}
    # A run compares every pair of its models, which this study has no use for.
    for first in range(0, len(chosen), _MODELS_PER_RUN):
        some = chosen[first : first + _MODELS_PER_RUN]
        scored |= by_model(offline(settings, some, progress, metrics=metrics))
    rows = [
        {
            "model": own.name,
            "family": own.family,
            "learned": not own.capabilities.privileged,
            "utility_gain": estimate(played[own.name]["metrics"]["utility_gain"]),
            success_column(played): estimate(played[own.name]["metrics"].get("success")),
            **{name: estimate(scored[own.name]["metrics"].get(name)) for name in metrics},
        }
        for own in chosen
    ]

    def among(some: Rows, families: Sequence[str] | None) -> Agreement:
        values = {name: _means(some, name) for name in metrics}
        return agreement(values, _means(some, "utility_gain"), settings, families)

    found = {f"all {len(rows)} models": among(rows, None)}
    learned = [row for row in rows if row["learned"]]
    families = [str(row["family"]) for row in learned]
    notes = [
        "Metrics for which lower is better are negated, so 1 is perfect agreement. Intervals "
        "resample models, and take each model's scores as exact. The intervals of differences "
        "are not adjusted for their number, and the leader was picked after the fact.",
        "A stochastic model plans with one sample. Offline it is ranked by the mean of three.",
    ]
    if len(learned) >= LEAST_MODELS and len(set(families)) >= LEAST_FAMILIES:
        found[f"the {len(learned)} learned models"] = among(learned, families)
        notes.append(
            f"Learned models are resampled by family. There are only {len(set(families))}, so "
            "those intervals are rough."
        )
    else:
        notes.append(
            f"Learned models are not reported alone: that needs {LEAST_MODELS} of them, in "
            f"{LEAST_FAMILIES} families."
        )
    units = {
        name: entry["unit"] for own in scored.values() for name, entry in own["metrics"].items()
    }
    return Outcome(
        [_finding(*item) for item in found.items()],
        [*_tables(metrics, found), Table("models", "Every model", rows)],
        list(_figures(rows, directions, units)),
        notes,
    )


STUDY = Study(Settings, conduct)
