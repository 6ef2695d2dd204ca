"""Which offline metric best predicts a model's gain in closed loop?"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from wamprobe_jax.runtime.result import Result
from wamprobe_jax.stats.correlations import weighted_spearman
from wamprobe_jax.studies.agreement import LEAST_FAMILIES, Agreement, agreement
from wamprobe_jax.studies.base import (
    Curve,
    Estimate,
    Figure,
    Outcome,
    Progress,
    Study,
    Table,
    estimate,
    ranked,
    said,
)
from wamprobe_jax.studies.predictors import Predictor, Settings, episode_cost, measure
from wamprobe_jax.studies.subjects import Subject, by_model, closed_loop, subjects, success_column

LEAST_MODELS = 4
_TESTED, _RIVAL = "decision_regret", "ade"
"""The comparison that is chosen before any run."""
Gains = Mapping[str, Estimate | None]


def _lead(found: Agreement, a: str, b: str) -> Estimate | None:
    """The correlation of a, less that of b."""
    if (a, b) in found.differences:
        return found.differences[a, b]
    other = found.differences.get((b, a))
    return other and {
        "mean": -other["mean"],
        "ci": [end and -end for end in reversed(other["ci"])],
    }


def _is_clear(lead: Estimate | None) -> bool:
    return lead is not None and None not in lead["ci"] and (lead["ci"][0] > 0 or lead["ci"][1] < 0)


def _tested_finding(among: str, found: Agreement) -> Iterator[tuple[str, str]]:
    if lead := _lead(found, _TESTED, _RIVAL):
        claim = "predicts gain better than" if lead["mean"] > 0 else "predicts gain worse than"
        claim = claim if _is_clear(lead) else "cannot be told from"
        own, rival = (said(found.correlations[name]) for name in (_TESTED, _RIVAL))
        yield (
            f"Among {among}, `{_TESTED}` {claim} `{_RIVAL}`.",
            f"Their correlations are {own} and {rival}, a lead of {said(lead)}.",
        )


def _leader_finding(among: str, found: Agreement) -> tuple[str, str]:
    known = {name: value for name, value in found.correlations.items() if value}
    if not known:
        return f"Among {among}, no correlation is defined.", "Their gains or scores do not vary."
    best = max(known, key=lambda name: known[name]["mean"])
    beaten = [name for name in known if _is_clear(_lead(found, best, name))]
    apart = ", ".join(f"`{name}`" for name in beaten) or "no other metric"
    return (
        f"Among {among}, `{best}` has the highest correlation with gain, {said(known[best])}.",
        f"The interval of its lead excludes 0 against {apart}.",
    )


def _figures(
    chosen: Sequence[Subject], gains: Gains, predictors: Sequence[Predictor]
) -> Iterator[Figure]:
    series: dict[str, list[str]] = {}
    for own in chosen:
        label = "baselines" if own.capabilities.privileged else own.training or own.family
        series.setdefault(label + " with faults" * bool(own.faults), []).append(own.name)
    for name, better, unit, _, scores in predictors:
        curves = [
            Curve(label, [ranked(scores[m]) for m in own], [gains[m] for m in own], line=False)
            for label, own in series.items()
        ]
        caption = f"Gain against `{name}`, for which {better or 'neither more nor less'} is better."
        title = f"{name} ({unit or 'no unit'})"
        yield Figure(name, caption, title, "utility_gain (return)", curves)


def _tables(predictors: Sequence[Predictor], found: Mapping[str, Agreement]) -> Iterator[Table]:
    rows: list[dict[str, Any]] = [
        {
            "metric": own.name,
            **{among: group.correlations[own.name] for among, group in found.items()},
            "model steps": own.model_steps,
        }
        for own in predictors
    ]
    yield Table("correlations", "Spearman's correlation with gain", rows, is_headline=True)
    rows = [
        {"a": a, "b": b, **{among: own.differences[a, b] for among, own in found.items()}}
        for a, b in next(iter(found.values())).differences
    ]
    yield Table("differences", "The correlation of a, less that of b", rows)


def _models_table(
    chosen: Sequence[Subject], played: Mapping[str, Any], predictors: Sequence[Predictor]
) -> Table:
    has_faults = any(own.faults for own in chosen)
    rows = [
        {
            "model": own.name,
            "family": own.family,
            **({"faults": own.faults} if has_faults else {}),
            "learned": not own.capabilities.privileged,
            "utility_gain": estimate(played[own.name]["metrics"]["utility_gain"]),
            success_column(played): estimate(played[own.name]["metrics"].get("success")),
            **{predictor.name: predictor.scores[own.name] for predictor in predictors},
        }
        for own in chosen
    ]
    return Table("models", "Every model", rows)


def _groups(chosen: Sequence[Subject]) -> tuple[dict[str, Sequence[Subject]], list[str]]:
    """All models, and each kind of which there are enough to report, with notes on the rest."""
    learned = [own for own in chosen if not own.capabilities.privileged and not own.faults]
    kinds = {"learned models": learned}
    if faulty := [own for own in chosen if own.faults]:
        kinds = {"models with random faults": faulty, "learned models with none": learned}
    groups, notes = {f"all {len(chosen)} models": chosen}, []
    for kind, some in kinds.items():
        if len(some) >= LEAST_MODELS and len({own.family for own in some}) >= LEAST_FAMILIES:
            groups[f"the {len(some)} {kind}"] = some
        else:
            notes.append(
                f"{kind.capitalize()} are not reported alone: that needs {LEAST_MODELS} of them, "
                f"in {LEAST_FAMILIES} families."
            )
    return groups, notes


def _outcome_note(played: Result, chosen: Sequence[Subject]) -> str:
    """The gain's cost, and how well it agrees with itself, which bounds any predictor."""
    models, returns = (played.per_context[key].to_numpy() for key in ("model", "return"))
    table = np.ma.masked_invalid([returns[models == own.name] for own in chosen])
    halves = np.ma.stack([table[:, first::2].mean(1) for first in (0, 1)])
    halves = np.ma.compress_cols(halves).astype(np.float32)
    alike = float(weighted_spearman(halves[0], halves[1], np.ones_like(halves[0])))
    episodes = table.shape[1]
    return (
        f"Gain is over {episodes:,} episodes, of up to {episodes * episode_cost(played):,} model "
        f"steps in all. Between their two halves, the models' gains correlate {alike:z.2f}."
    )


def conduct(settings: Settings, progress: Progress) -> Outcome:
    chosen = subjects(settings, progress, least=LEAST_MODELS)
    result = closed_loop(settings, chosen, progress)
    played = by_model(result)
    gains = {name: estimate(own["metrics"]["utility_gain"]) for name, own in played.items()}
    predictors, suite_notes = measure(settings, chosen, result, progress)
    better = {own.name: own.better for own in predictors}

    def among(some: Sequence[Subject]) -> Agreement:
        values = {own.name: [ranked(own.scores[m.name]) for m in some] for own in predictors}
        outcome, families = [ranked(gains[m.name]) for m in some], [m.family for m in some]
        return agreement(values, outcome, settings, families, better)

    groups, group_notes = _groups(chosen)
    found = {name: among(some) for name, some in groups.items()}
    families = len({own.family for own in chosen})
    resampled = f"Intervals resample whole families of models, of which there are {families}."
    if families < LEAST_FAMILIES:
        resampled = f"An interval needs {LEAST_FAMILIES} families of models, not {families}."
    notes = [
        f"Metrics for which lower is better are negated, so 1 is perfect agreement. {resampled} "
        "Each model's scores are taken as exact. The intervals of differences are not adjusted for "
        "their number, and the leader was picked after the fact.",
        _outcome_note(result, chosen),
        *suite_notes,
    ]
    if any(own.capabilities.stochastic for own in chosen):
        notes.append(
            "A stochastic model plans with one sample. Offline it is ranked by the mean of three, "
            "which takes three times the model steps shown."
        )
    return Outcome(
        [
            *(finding for item in found.items() for finding in _tested_finding(*item)),
            *(_leader_finding(*item) for item in found.items()),
        ],
        [*_tables(predictors, found), _models_table(chosen, played, predictors)],
        list(_figures(chosen, gains, predictors)),
        notes + group_notes,
    )


STUDY = Study(Settings, conduct)
