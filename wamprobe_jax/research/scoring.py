"""Scores a model on a task's splits, through the one evaluator."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from wamprobe_jax import api
from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.datasets.arcade.files import held_splits
from wamprobe_jax.datasets.arcade.windows import HISTORY
from wamprobe_jax.reporting.files import write_reports
from wamprobe_jax.research.records import (
    ARCADE_SCORE,
    BASELINE,
    DATA,
    FINAL,
    HELD_OUT,
    Final,
    Measured,
    Scores,
    Settings,
)
from wamprobe_jax.research.stages import tidy_message
from wamprobe_jax.runtime.result import Result, verdict_sentence

BRANCHED_CONTEXTS = 256


def _evaluate(
    model: object, name: str, settings: Settings, benchmark: Mapping[str, object], **options: Any
) -> Result:
    """Evaluate with the task's metric, size and seed, unless `options` replace them."""
    metrics = [settings.metric]
    if settings.metric == ARCADE_SCORE:
        metrics.append("long_horizon_*")
    options = {"metrics": metrics, "max_contexts": settings.contexts, **options}
    return api.evaluate({"source": model, "name": name}, benchmark, seed=settings.seed, **options)


def _stored(folder: Path, settings: Settings, split: str) -> dict[str, str]:
    """The benchmark config of one of the task's stored splits."""
    return {"source": str(folder), "name": settings.benchmark, "split": split}


def _entry(result: Result) -> dict[str, Any]:
    """The summary of the only model on the only benchmark."""
    (models,) = result.summary["results"].values()
    (entry,) = models.values()
    return entry


def _measured(entry: dict[str, Any]) -> Measured:
    low, high = entry.get("ci") or (None, None)
    return Measured(entry["mean"], (low, high), entry.get("n", 0))


def _scores(result: Result, metric: str, folder: Path) -> Scores:
    """What the record of the task in `folder` keeps of a result."""
    entry = _entry(result)
    (benchmark,) = result.summary["benchmarks"].values()
    mean = "worst_case_mean" if entry["failure_count"] else "mean"
    first_failure = entry["failures"][0]["message"] if entry["failures"] else ""
    with_means = {name: values for name, values in entry["metrics"].items() if "mean" in values}
    return Scores(
        score=entry["metrics"].get(metric, {}).get(mean),
        contexts=benchmark["contexts"],
        failed=entry["failure_count"],
        first_failure=tidy_message(first_failure, folder),
        verdict=verdict_sentence(entry),
        metrics={name: _measured(values) for name, values in with_means.items()},
    )


def validate(model: object, name: str, folder: Path, settings: Settings) -> Scores:
    """A model's scores on the validation split, or an error if it cannot have any."""
    result = _evaluate(model, name, settings, _stored(folder / DATA, settings, "val"))
    entry = _entry(result)
    if entry["privileged"] and name != BASELINE:
        raise InputError("The model is privileged: it is handed the truth, as our baselines are.")
    if settings.metric not in entry["metrics"]:
        reason = entry["skipped"].get(settings.metric, "it does not apply")
        raise InputError(f"{settings.metric} cannot be scored for {name}: {reason}")
    return _scores(result, settings.metric, folder)


def score_held_out(
    load: Callable[[], object], number: int, folder: Path, settings: Settings
) -> Final:
    """Score a try on the held-out splits, and write each part as a run folder under `final/`.

    Each part loads the model anew, since the evaluator closes it.
    """
    name, held_out, notes = f"try-{number}", folder / HELD_OUT, []
    test = _stored(held_out, settings, "test")
    options = {} if settings.is_arcade else {"metrics": [settings.metric, "default"]}
    results = {"test": _evaluate(load(), name, settings, test, **options)}
    if settings.is_arcade and "scenario" in held_splits(held_out):
        scenario = _stored(held_out, settings, "scenario")
        results["scenario"] = _evaluate(load(), name, settings, scenario)
    if settings.game:
        game = {"source": settings.game, "options": {"history": HISTORY}}
        most = min(settings.contexts or BRANCHED_CONTEXTS, BRANCHED_CONTEXTS)
        try:
            results["counterfactual"] = _evaluate(
                load(), name, settings, game, metrics="default", max_contexts=most
            )
        except WamprobeError as error:
            # Validation has one branch, so a model may fail only here. Its test score still stands.
            reason = tidy_message(error.message, folder)
            notes.append(f"There are no counterfactual metrics, since the model failed: {reason}")
    elif settings.is_arcade:
        notes.append(
            "There are no counterfactual metrics: these episodes are not of a game that this "
            "wamprobe-jax can branch."
        )
    # Only now, so that stopping the command shows no score early.
    for part, result in results.items():
        result.folder = folder / FINAL / part
        result.save(result.folder)
        write_reports(result, result.folder, ["html"])
    parts = {part: _scores(result, settings.metric, folder) for part, result in results.items()}
    if not settings.is_arcade:
        parts["counterfactual"] = parts["test"]
    return Final(number, **parts, notes=tuple(notes))
