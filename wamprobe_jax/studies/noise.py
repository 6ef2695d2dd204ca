"""Does every accuracy metric worsen as noise rises?"""

import itertools
from collections.abc import Sequence

from pydantic import Field, NonNegativeFloat

from wamprobe_jax.catalog.metrics import entry_for
from wamprobe_jax.core.errors import UnsupportedCapabilityError
from wamprobe_jax.models.altered import Noisy
from wamprobe_jax.runtime.config import Names
from wamprobe_jax.studies.base import Curve, Figure, Outcome, Progress, Row, Study, Table, estimate
from wamprobe_jax.studies.subjects import OfflineSettings, by_model, offline, subjects

STEADY, UNSTEADY, UNMOVED, IMPROVES = (
    "worsens steadily",
    "worsens unevenly",
    "is unmoved",
    "improves",
)
_NO_CHANGE = 1e-6


class Settings(OfflineSettings):
    metrics: Names
    levels: tuple[NonNegativeFloat, ...] = Field(min_length=2, max_length=32)


def trend(means: Sequence[float], better: str) -> str:
    """How a metric moves as the noise rises. It is steady if no step improves it.

    >>> trend([0, 1, 1, 2], "lower"), trend([0, 2, 1], "lower"), trend([0, 1], "higher")
    ('worsens steadily', 'worsens unevenly', 'improves')
    """
    costs = [mean if better == "lower" else -mean for mean in means]
    if max(costs) - min(costs) <= _NO_CHANGE:
        return UNMOVED
    if costs[-1] <= costs[0]:
        return IMPROVES
    is_steady = all(b >= a - _NO_CHANGE for a, b in itertools.pairwise(costs))
    return STEADY if is_steady else UNSTEADY


def _finding(model: str, rows: Sequence[Row]) -> tuple[str, str]:
    names = {
        kind: [f"`{row['metric']}`" for row in rows if row["trend"] == kind]
        for kind in (STEADY, UNSTEADY, IMPROVES, UNMOVED)
    }
    others = (
        f"{kind}: {', '.join(metrics)}." for kind, metrics in list(names.items())[1:] if metrics
    )
    claim = f"On {model}, {len(names[STEADY])} of {len(rows)} metrics worsen steadily with noise."
    return claim, " ".join(f"What {text}" for text in others)


def conduct(settings: Settings, progress: Progress) -> Outcome:
    levels, outcome = sorted(set(settings.levels)), Outcome()
    labels = [f"noise {level:g}" for level in levels]
    rows: list[Row] = []
    curves: dict[tuple[str, str], list[Curve]] = {}
    # Unlike other studies, this one compares each model only with itself.
    chosen = subjects(
        settings.model_copy(update={"baselines": ()}) if settings.model else settings, progress
    )
    for subject in chosen:
        if subject.capabilities.future == "none" or not subject.capabilities.takes_actions:
            raise UnsupportedCapabilityError(
                f"{subject.name} predicts no futures of given actions."
            )
    for subject in chosen:
        noisy = [
            subject.changed(
                source=Noisy(subject.load(), level), name=f"{subject.name} with {label}"
            )
            for level, label in zip(levels, labels, strict=True)
        ]
        results = by_model(offline(settings, noisy, progress, metrics=settings.metrics))
        by_level, first = [result["metrics"] for result in results.values()], len(rows)
        for name, entry in by_level[0].items():
            metric, values = entry_for(name), [estimate(metrics.get(name)) for metrics in by_level]
            known = [value["mean"] for value in values if value]
            if metric.better and metric.card.section != "uncertainty" and len(known) > 1:
                cells = dict(zip(labels, values, strict=True))
                moves = trend(known, metric.better)
                rows.append({"model": subject.name, "metric": name, "trend": moves, **cells})
                curves.setdefault((name, entry["unit"]), []).append(
                    Curve(subject.name, levels, values)
                )
        outcome.findings.append(_finding(subject.name, rows[first:]))
    outcome.tables = [Table("noise", "Each metric at each level of noise", rows)]
    for place, ((name, unit), metric_curves) in enumerate(curves.items()):
        caption = f"`{name}`, for which {entry_for(name).better} is better."
        titles = ("noise a step (SD, in the future's unit)", f"{name} ({unit or 'no unit'})")
        outcome.figures.append(Figure(f"{place + 1}-{name}", caption, *titles, metric_curves))
    outcome.notes = [
        "Noise on states is a random walk in each scored coordinate, in the layout's unit. On "
        "pixels and latents it is drawn anew for each frame. Every level scales the same draws.",
        "Calibration metrics are left out, since honest noise need not worsen them.",
    ]
    return outcome


STUDY = Study(Settings, conduct)
