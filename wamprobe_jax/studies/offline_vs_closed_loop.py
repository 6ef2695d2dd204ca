"""Which offline metric best predicts a model's gain in closed loop?"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from wamprobe_jax.runtime.result import Result
from wamprobe_jax.storage.mpc_types import ScorerResult
from wamprobe_jax.studies.agreement import (
    LEAST_FAMILIES,
    Agreement,
    agreement,
    leader_finding,
    tested_finding,
)
from wamprobe_jax.studies.base import (
    Curve,
    Estimate,
    Figure,
    Outcome,
    Progress,
    Row,
    Study,
    Table,
    estimate,
    ranked,
)
from wamprobe_jax.studies.predictors import Predictor, Settings, episode_cost, measure
from wamprobe_jax.studies.selection import ceiling
from wamprobe_jax.studies.subjects import Subject, by_model, closed_loop, subjects, success_column

LEAST_MODELS = 4
Gains = Mapping[str, Estimate | None]


def _figures(
    chosen: Sequence[Subject], gains: Gains, predictors: Sequence[Predictor]
) -> Iterator[Figure]:
    series: dict[str, list[str]] = {}
    for subject in chosen:
        label = (
            "baselines" if subject.capabilities.privileged else subject.training or subject.family
        )
        series.setdefault(f"{label} with faults" if subject.faults else label, []).append(
            subject.name
        )
    for name, better, unit, _, scores in predictors:
        curves = [
            Curve(
                label, [ranked(scores[m]) for m in models], [gains[m] for m in models], line=False
            )
            for label, models in series.items()
        ]
        caption = f"Gain against `{name}`, for which {better or 'higher'} counts as better."
        title = f"{name} ({unit or 'no unit'})"
        yield Figure(name, caption, title, "utility_gain (return)", curves)


def _tables(predictors: Sequence[Predictor], by_group: Mapping[str, Agreement]) -> Iterator[Table]:
    rows: list[Row] = [
        {
            "metric": predictor.name,
            **{among: group.correlations[predictor.name] for among, group in by_group.items()},
            "model steps": predictor.model_steps,
        }
        for predictor in predictors
    ]
    yield Table("correlations", "Spearman's correlation with gain", rows, is_headline=True)
    rows = [
        {"a": a, "b": b, **{among: group.differences[a, b] for among, group in by_group.items()}}
        for a, b in next(iter(by_group.values())).differences
    ]
    yield Table("differences", "The correlation of a, less that of b", rows)


def _models_table(
    chosen: Sequence[Subject], played: Mapping[str, ScorerResult], predictors: Sequence[Predictor]
) -> Table:
    has_faults = any(subject.faults for subject in chosen)
    rows: list[Row] = [
        {
            "model": subject.name,
            "family": subject.family,
            **({"faults": subject.faults} if has_faults else {}),
            "learned": not subject.capabilities.privileged,
            "utility_gain": estimate(played[subject.name]["metrics"]["utility_gain"]),
            success_column(played): estimate(played[subject.name]["metrics"].get("success")),
            **{predictor.name: predictor.scores[subject.name] for predictor in predictors},
        }
        for subject in chosen
    ]
    return Table("models", "Every model", rows)


def _groups(chosen: Sequence[Subject]) -> tuple[dict[str, Sequence[Subject]], list[str]]:
    """All models, and each kind of which there are enough to report, with notes on the rest."""
    learned = [
        subject for subject in chosen if not subject.capabilities.privileged and not subject.faults
    ]
    kinds = {"learned models": learned}
    if faulty := [subject for subject in chosen if subject.faults]:
        kinds = {"models with random faults": faulty, "learned models with none": learned}
    groups, notes = {f"all {len(chosen)} models": chosen}, []
    for kind, some in kinds.items():
        if len(some) == len(chosen):
            continue
        if (
            len(some) >= LEAST_MODELS
            and len({subject.family for subject in some}) >= LEAST_FAMILIES
        ):
            groups[f"the {len(some)} {kind}"] = some
        else:
            notes.append(
                f"{kind.capitalize()} are not reported alone: that needs {LEAST_MODELS} of them, "
                f"in {LEAST_FAMILIES} families."
            )
    return groups, notes


def _outcome_note(played: Result, chosen: Sequence[Subject], seed: int) -> str:
    """The gain's cost, and the ceiling that its noise sets for any predictor."""
    models, returns = (played.per_context[key].to_numpy() for key in ("model", "return"))
    table = np.array([returns[models == subject.name] for subject in chosen], float)
    episodes, most = table.shape[1], ceiling(table, seed)
    cost = (
        f"Gain is over {episodes:,} episodes, of up to {episodes * episode_cost(played):,} model "
        "steps in all."
    )
    if most is None:
        return cost
    return f"{cost} Its noise would hold a perfect predictor to about {most:.2f}."


def conduct(settings: Settings, progress: Progress) -> Outcome:
    chosen = subjects(settings, progress, least=LEAST_MODELS)
    result = closed_loop(settings, chosen, progress)
    played = by_model(result)
    gains = {name: estimate(model["metrics"]["utility_gain"]) for name, model in played.items()}
    predictors, suite_notes = measure(settings, chosen, result, progress)
    better = {predictor.name: predictor.better for predictor in predictors}

    def among(some: Sequence[Subject]) -> Agreement:
        values = {
            predictor.name: [ranked(predictor.scores[m.name]) for m in some]
            for predictor in predictors
        }
        outcome, families = [ranked(gains[m.name]) for m in some], [m.family for m in some]
        return agreement(values, outcome, settings, families, better)

    groups, group_notes = _groups(chosen)
    by_group = {name: among(some) for name, some in groups.items()}
    families = len({subject.family for subject in chosen})
    resampled = f"Intervals resample whole families of models, of which there are {families}."
    if families < LEAST_FAMILIES:
        resampled = f"An interval needs {LEAST_FAMILIES} families of models, not {families}."
    notes = [
        f"Metrics for which lower is better are negated, so 1 is perfect agreement. {resampled} "
        "Each model's scores are taken as exact. The intervals of differences are not adjusted for "
        "their number, and the leader was picked after the fact.",
        _outcome_note(result, chosen, settings.seed),
        *suite_notes,
    ]
    if any(subject.capabilities.stochastic for subject in chosen):
        notes.append(
            "A stochastic model plans with one sample. Offline it is ranked by the mean of three, "
            "which takes three times the model steps shown."
        )
    return Outcome(
        [
            *(finding for item in by_group.items() for finding in tested_finding(*item, "gain")),
            *(leader_finding(*item, "gain") for item in by_group.items()),
        ],
        [*_tables(predictors, by_group), _models_table(chosen, played, predictors)],
        list(_figures(chosen, gains, predictors)),
        notes + group_notes,
    )


STUDY = Study(Settings, conduct)
