"""Do better-looking frames mean better control?"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wamprobe_jax.core.errors import UnsupportedCapabilityError
from wamprobe_jax.studies.agreement import agreement
from wamprobe_jax.studies.base import (
    Curve,
    Figure,
    Outcome,
    Progress,
    Study,
    Table,
    estimate,
    format_estimate,
    ranked,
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

LOOKS = {"psnr": "PSNR (dB)", "ssim": "SSIM (no unit)"}
CONTROL = {"top1_regret": "top1_regret (return)", "return": "return (sum of rewards)"}
Rows = Sequence[Mapping[str, Any]]


class Settings(OfflineSettings, ClosedLoopSettings):
    pass


def _is_above(a: Mapping[str, Any] | None, b: Mapping[str, Any] | None) -> bool:
    """Whether the interval of a lies wholly above that of b."""
    return bool(a and b and None not in (*a["ci"], *b["ci"]) and a["ci"][0] > b["ci"][1])


def _finding(rows: Rows, look: str) -> tuple[str, str]:
    misled = [
        (a, b)
        for a, b in itertools.permutations(rows, 2)
        if _is_above(a[look], b[look]) and _is_above(b["return"], a["return"])
    ]
    pairs = len(rows) * (len(rows) - 1) // 2
    claim = f"In {len(misled)} of {pairs} pairs, the model with the better `{look}` controls worse."
    if not misled:
        return claim, "A pair counts only if its intervals are apart on both measures."
    a, b = max(misled, key=lambda pair: pair[1]["return"]["mean"] - pair[0]["return"]["mean"])
    looks_better, controls_better = (
        f"{row['model']} has {row[look]['mean']:.3g} and a return of "
        f"{format_estimate(row['return'])}"
        for row in (a, b)
    )
    return claim, f"{looks_better}, while {controls_better}."


def _figures(rows: Rows) -> Iterator[Figure]:
    for (look, x_title), (control, y_title) in itertools.product(LOOKS.items(), CONTROL.items()):
        curves = [
            Curve(row["model"], [row[look] and row[look]["mean"]], [row[control]], line=False)
            for row in rows
        ]
        yield Figure(
            f"{control}-{look}", f"`{control}` against `{look}`.", x_title, y_title, curves
        )


def conduct(settings: Settings, progress: Progress) -> Outcome:
    chosen = subjects(settings, progress, least=3)
    for subject in chosen:
        if subject.capabilities.future != "pixels":
            raise UnsupportedCapabilityError(
                f"This study compares frames, and {subject.name} draws none."
            )
    scored = by_model(offline(settings, chosen, progress, metrics=[*LOOKS, "top1_regret"]))
    played = by_model(closed_loop(settings, chosen, progress))
    rows: list[dict[str, Any]] = [
        {
            "model": subject.name,
            **{
                n: estimate(scored[subject.name]["metrics"].get(n)) for n in (*LOOKS, "top1_regret")
            },
            "return": estimate(played[subject.name]["metrics"]["return"]),
            success_column(played): estimate(played[subject.name]["metrics"].get("success")),
        }
        for subject in chosen
    ]

    def means(column: str, sign: int = 1) -> list[float | None]:
        return [value and sign * value for value in (ranked(row[column]) for row in rows)]

    looks = {look: means(look) for look in LOOKS}
    outcomes = {"less regret": means("top1_regret", -1), "more return": means("return")}
    by_outcome = {
        name: agreement(looks, outcome, settings).correlations for name, outcome in outcomes.items()
    }
    correlations = [
        {"metric": look, **{n: by_look[look] for n, by_look in by_outcome.items()}}
        for look in LOOKS
    ]
    readouts = ", ".join(
        dict.fromkeys(str(played[subject.name]["scores_from"]) for subject in chosen)
    )
    by_chance = format_estimate(played["random"]["metrics"]["return"])
    return Outcome(
        [_finding(rows, look) for look in LOOKS],
        [
            Table("models", "Looks and control", rows, is_headline=True),
            Table("correlations", "Spearman's correlation over the models", correlations, True),
        ],
        list(_figures(rows)),
        [
            f"Random choice has a return of {by_chance}.",
            f"Frames are scored through a readout ({readouts}), so control forgives only the "
            "errors that the readout forgives.",
        ],
    )


STUDY = Study(Settings, conduct)
