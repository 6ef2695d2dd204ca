"""What do a longer horizon, more candidates and more sampling steps buy?"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import pyarrow.compute as pc
from pydantic import Field, PositiveInt

from wamprobe_jax import stats
from wamprobe_jax.control.config import load_planner
from wamprobe_jax.core import limits
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.studies.base import (
    Curve,
    Figure,
    Outcome,
    Progress,
    Study,
    Table,
    estimate,
    format_estimate,
)
from wamprobe_jax.studies.subjects import (
    ClosedLoopSettings,
    Subject,
    by_model,
    closed_loop,
    subjects,
    success_column,
)

TITLES = {
    "horizon": "horizon (steps)",
    "candidates": "candidates",
    "sampling_steps": "sampling steps",
}


class Settings(ClosedLoopSettings):
    """Each is varied alone, with the planner's own values for the others."""

    horizon: tuple[Annotated[PositiveInt, Field(le=limits.MAX_HORIZON)], ...] = ()
    candidates: tuple[Annotated[PositiveInt, Field(le=limits.MAX_BRANCHES)], ...] = ()
    sampling_steps: tuple[PositiveInt, ...] = ()


def _varied(
    settings: Settings, chosen: Sequence[Subject], factor: str, value: int
) -> tuple[list[Subject], dict[str, int]]:
    """The models that can run at this value, and the changes to the planner."""
    if factor == "sampling_steps":
        sampled = (subject for subject in chosen if "steps" in subject.entry["sampling"])
        return [
            subject.changed(sampling={**subject.entry["sampling"], "steps": value})
            for subject in sampled
        ], {}
    if factor == "candidates":
        return list(chosen), {"candidates": value}
    able = [subject for subject in chosen if value <= (subject.capabilities.max_horizon or value)]
    able = [subject for subject in able if value >= subject.capabilities.actions_per_frame]
    return able, {"horizon": value, "execute": min(value, load_planner(settings.planner).execute)}


def _returns(result: Result, model: str) -> np.ndarray:
    table = result.per_context
    return table.filter(pc.equal(table["model"], model))["return"].to_numpy()


def _rows(
    settings: Settings, chosen: Sequence[Subject], factor: str, progress: Progress
) -> Iterator[dict[str, Any]]:
    """A row for each model at each value of one factor."""
    least: dict[str, np.ndarray] = {}
    for value in sorted(set(getattr(settings, factor))):
        able, changes = _varied(settings, chosen, factor, value)
        if not able:
            continue
        result = closed_loop(settings, able, progress, **changes)
        models = by_model(result)
        for name, played in models.items():
            returns = _returns(result, name)
            test = stats.paired_test(
                settings.seed,
                least.setdefault(name, returns),
                returns,
                resamples=settings.bootstrap,
                confidence=settings.confidence,
            )
            mean, *ends = plain([float(x) for x in (test.difference, test.low, test.high)])
            yield {
                "varied": factor,
                "model": name,
                "value": value,
                "return": estimate(played["metrics"]["return"]),
                "return over the least value": estimate({"mean": mean, "ci": ends}),
                "utility_gain": estimate(played["metrics"]["utility_gain"]),
                success_column(models): estimate(played["metrics"].get("success")),
                "ms a decision": 1000 * played["efficiency"]["seconds_per_decision"],
            }


def _finding(factor: str, by_name: Mapping[str, Sequence[Mapping[str, Any]]]) -> tuple[str, str]:
    changes = (
        f"{name}, from {rows[0]['value']} to {rows[-1]['value']}: "
        f"{format_estimate(rows[-1]['return over the least value'])}."
        for name, rows in by_name.items()
        if name != "random"
    )
    return f"The change in return as `{factor}` rises.", " ".join(changes)


def conduct(settings: Settings, progress: Progress) -> Outcome:
    for factor in ("horizon", "candidates"):
        for value in getattr(settings, factor):
            load_planner(settings.planner, **_varied(settings, (), factor, value)[1])
    chosen, outcome = subjects(settings, progress), Outcome()
    for factor, title in TITLES.items():
        by_name: dict[str, list[dict[str, Any]]] = {}
        for row in _rows(settings, chosen, factor, progress):
            by_name.setdefault(row["model"], []).append(row)
        if not by_name:
            outcome.notes.append(
                f"`{factor}` was not varied: it has no values, or no model to suit."
            )
            continue
        rows = [row for model_rows in by_name.values() for row in model_rows]
        outcome.findings.append(_finding(factor, by_name))
        outcome.tables.append(Table(factor, f"Control against {title}", rows))
        curves = [
            Curve(name, [row["value"] for row in model_rows], [row["return"] for row in model_rows])
            for name, model_rows in by_name.items()
        ]
        caption = f"Return against {title}."
        titles = title, "return (sum of rewards)"
        outcome.figures.append(Figure(factor, caption, *titles, curves, log_x=True))
    outcome.notes.append(
        "Changes are paired by episode. Sampling steps are varied for models whose config sets "
        "`sampling: {steps: N}`. A horizon that a model lacks is left out for that model."
    )
    return outcome


STUDY = Study(Settings, conduct)
