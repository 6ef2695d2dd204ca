"""Holds the checkpoints' scores against their outcomes: as rankings, and as ways to pick one."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.studies import selection
from wamprobe_jax.studies.agreement import (
    LEAST_FAMILIES,
    Agreement,
    agreement,
    excludes_zero,
    leader_finding,
    stretches,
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
    format_estimate,
    ranked,
)
from wamprobe_jax.studies.checkpoints.matching import Checkpoint, match
from wamprobe_jax.studies.checkpoints.scoring import first_that_loads, score
from wamprobe_jax.studies.checkpoints.settings import TableSettings
from wamprobe_jax.studies.predictors import Predictor

_LATENESS = "a later step"
"""The score that costs nothing."""
_TENTH, _OVER_RANDOM, _OVER_LAST = "its best tenth", "less a random one", "less the last"


class Settings(TableSettings):
    def check(self) -> None:
        first_that_loads(self, match(self).checkpoints)
        super().check()


class _Pick(NamedTuple):
    """[N] chances that a rule picks each checkpoint, as its one choice and from its best tenth."""

    rule: str
    chances: np.ndarray
    tenth: np.ndarray

    @classmethod
    def by(cls, rule: str, scores: np.ndarray) -> "_Pick":
        return cls(rule, selection.top(scores), selection.top(scores, max(1, len(scores) // 10)))


def _point(value: float | None) -> Estimate | None:
    """A value as an estimate with no interval."""
    return None if value is None else {"mean": value, "ci": [None, None]}


@dataclasses.dataclass
class _Run:
    """The checkpoints that have scores, in the order of training."""

    settings: Settings
    checkpoints: Sequence[Checkpoint]
    outcomes: np.ndarray

    @property
    def sign(self) -> int:
        return -1 if self.settings.better == "lower" else 1

    @property
    def means(self) -> np.ndarray:
        return np.nanmean(self.outcomes, axis=1)

    def estimates(self, predictor: Predictor) -> list[Estimate | None]:
        return [predictor.scores[checkpoint.name] for checkpoint in self.checkpoints]

    def scores(self, predictor: Predictor) -> np.ndarray:
        """A predictor's [N] scores, signed so that higher is better."""
        values = np.array(list(map(ranked, self.estimates(predictor))), float)
        return -values if predictor.better == "lower" else values

    def earned(self, weights: np.ndarray) -> Estimate:
        return selection.earned(self.outcomes, weights, self.settings.confidence)

    def each_outcome(self) -> list[Estimate]:
        level = self.settings.confidence
        return [selection.earned(row[None], np.ones(1), level) for row in self.outcomes]

    def named(self, chances: np.ndarray) -> str:
        """The checkpoint that these chances pick, by its step where it has one."""
        if len(picked := np.flatnonzero(chances)) > 1:
            return f"any of {len(picked):,}"
        checkpoint = self.checkpoints[picked[0]]
        return checkpoint.name if checkpoint.step is None else str(checkpoint.step)


def _pick_rows(run: _Run, predictors: Sequence[Predictor]) -> list[Row]:
    """The table of picks: by each score, the last, at random, and by the outcome itself."""
    count, value = len(run.checkpoints), run.settings.value
    picks = [_Pick.by(predictor.name, run.scores(predictor)) for predictor in predictors]
    last, random = _Pick.by("the last", np.arange(count)), _Pick.by("at random", np.zeros(count))
    picks += [last, random]
    rows: list[Row] = [
        {
            "picked by": pick.rule,
            "checkpoint": run.named(pick.chances),
            f"its {value}": run.earned(pick.chances),
            _OVER_RANDOM: run.earned(pick.chances - random.chances),
            _OVER_LAST: run.earned(pick.chances - last.chances),
            _TENTH: run.earned(pick.tenth),
        }
        for pick in picks
    ]

    def by_outcome(rule: str, checkpoint: str, mean: float) -> Row:
        """A row with no intervals, since this pick itself varies with the episodes."""
        leads = (_point(mean - float(pick.chances @ run.means)) for pick in (random, last))
        return dict(zip(rows[0], (rule, checkpoint, _point(mean), *leads, None), strict=True))

    best = selection.top(run.sign * run.means)
    held_out = selection.best_held_out(run.sign * run.outcomes, run.settings.seed)
    if held_out is not None:
        rows.append(by_outcome("the best, on held-out episodes", "varies", run.sign * held_out))
    return [*rows, by_outcome("the best, with its luck", run.named(best), float(best @ run.means))]


def _pick_finding(run: _Run, row: Mapping[str, Any]) -> tuple[str, str]:
    """The finding on the pick of the first score, which is chosen before the run."""

    def beside(lead: Estimate, rival: str) -> str:
        if not lead["mean"]:
            return f"does as well as {rival}"
        word = "better" if run.sign * lead["mean"] > 0 else "worse"
        if None in lead["ci"]:
            return f"measures {word} than {rival}"
        return (
            f"does {word} than {rival}" if excludes_zero(lead) else f"cannot be told from {rival}"
        )

    value, over_random, over_last = run.settings.value, row[_OVER_RANDOM], row[_OVER_LAST]
    return (
        f"The pick of `{row['picked by']}` {beside(over_random, 'a random checkpoint')}, and "
        f"{beside(over_last, 'the last')}.",
        f"Its {value} is {format_estimate(row[f'its {value}'])}, which differs from theirs by "
        f"{format_estimate(over_random)} and {format_estimate(over_last)}.",
    )


def _ceiling_finding(run: _Run, ceiling: float | None, ranking: Agreement) -> tuple[str, str]:
    """Which scores correlate with the outcome, and how much a perfect one would."""
    above = [
        f"`{name}`"
        for name, correlation in ranking.correlations.items()
        if correlation and correlation["mean"] > 0 and excludes_zero(correlation)
    ]
    claim = f"The correlation's interval lies above 0 for {', '.join(above) or 'no score'}."
    if ceiling is not None:
        return claim, f"The outcomes' own noise would hold a perfect score to about {ceiling:.2f}."
    cause = "They do not vary enough"
    if not selection.has_repeats(run.outcomes):
        cause = "It takes two or more episodes of every checkpoint"
    return claim, f"The outcomes' noise sets a ceiling below 1. {cause} to estimate it."


def _tables(
    run: _Run,
    predictors: Sequence[Predictor],
    ranking: Agreement,
    ceiling: float | None,
    picks: list[Row],
) -> Iterator[Table]:
    value, costs = (
        run.settings.value,
        {predictor.name: predictor.model_steps for predictor in predictors},
    )
    ceilings = {} if ceiling is None else {"the ceiling": _point(ceiling)}
    rows: list[Row] = [
        {"score": name, "correlation": correlation, "model steps": costs.get(name)}
        for name, correlation in (ranking.correlations | ceilings).items()
    ]
    yield Table("correlations", f"Spearman's correlation with {value}", rows, is_headline=True)
    yield Table("picks", "What picking one checkpoint earns", picks, is_headline=True)
    rows = [{"a": a, "b": b, "difference": lead} for (a, b), lead in ranking.differences.items()]
    yield Table("differences", "The correlation of a, less that of b", rows)
    rows = [
        {
            "checkpoint": checkpoint.name,
            "step": checkpoint.step,
            "outcome": outcome,
            **{predictor.name: predictor.scores[checkpoint.name] for predictor in predictors},
        }
        for checkpoint, outcome in zip(run.checkpoints, run.each_outcome(), strict=True)
    ]
    yield Table("checkpoints", "Every checkpoint", rows)


def _figures(run: _Run, predictors: Sequence[Predictor]) -> Iterator[Figure]:
    value, steps = run.settings.value, [checkpoint.step for checkpoint in run.checkpoints]
    y_title = f"outcome ({value})"
    x_title = "training step (as in the names)"
    if None in steps:
        steps, x_title = list(range(1, len(steps) + 1)), "checkpoint (place in the table)"
    curve = Curve("checkpoints", steps, run.each_outcome())
    yield Figure("outcome", f"The given {value}, along the run.", x_title, y_title, [curve])
    means = list(map(_point, run.means.tolist()))
    for predictor in predictors:
        title, estimates = (
            f"{predictor.name} ({predictor.unit or 'no unit'})",
            run.estimates(predictor),
        )
        better = predictor.better or "higher"
        caption = f"`{predictor.name}` along the run, where {better} counts as better."
        yield Figure(
            f"{predictor.name}-by-step", caption, x_title, title, [curve._replace(y=estimates)]
        )
        points = Curve("checkpoints", list(map(ranked, estimates)), means, line=False)
        yield Figure(
            predictor.name,
            f"The given {value} against `{predictor.name}`.",
            title,
            y_title,
            [points],
        )


def _notes(run: _Run, blocks: int) -> Iterator[str]:
    resampled = (
        f"Neighbouring checkpoints are alike, so intervals resample {blocks} blocks of "
        "consecutive ones. They are too narrow if the likeness lasts longer than a block."
    )
    if blocks < LEAST_FAMILIES:
        resampled = (
            f"An interval needs {LEAST_FAMILIES} blocks of checkpoints, and these fill {blocks}."
        )
    yield (
        f"Whatever is better when lower is negated, so 1 is perfect agreement. {resampled} "
        "No interval is adjusted for their number, and the leader was picked after the fact."
    )
    counts = np.isfinite(run.outcomes).sum(1)
    rows = " to ".join(f"{n:,}" for n in dict.fromkeys([counts.min(), counts.max()]))
    yield (
        f"Episodes in each outcome's mean: {rows}. A pick's interval is over those episodes, and "
        "says nothing of another training run. Tied checkpoints share the pick. `its best tenth` "
        "is the mean of the tenth that a rule ranks highest, which turns less on one checkpoint."
    )
    yield (
        "The best outcome is partly luck. Held out, the best checkpoint is picked "
        "on a random half of the episodes and measured on the other, which understates a pick from "
        "all of them. That needs two or more episodes of every checkpoint."
    )
    if run.settings.pair is None and selection.has_repeats(run.outcomes):
        yield (
            "Episodes are taken as independent. If all checkpoints played the same seeds, name "
            "their column with `pair`, or the ceiling comes out too low."
        )


def conduct(settings: Settings, progress: Progress) -> Outcome:
    checkpoints, outcomes, table_notes = match(settings)
    (measured, score_notes), failures = score(settings, checkpoints, progress)
    rows = [row for row, checkpoint in enumerate(checkpoints) if checkpoint.name not in failures]
    run = _Run(settings, [checkpoints[row] for row in rows], outcomes[rows])
    predictors = [predictor for predictor in measured if any(run.estimates(predictor))]
    if not predictors:
        raise InputError(f"No metric has a value for these checkpoints. {' '.join(score_notes)}")

    values = {predictor.name: run.scores(predictor).tolist() for predictor in predictors} | {
        _LATENESS: rows
    }
    blocks = stretches(len(rows), settings.blocks)
    higher = dict.fromkeys(values, "higher")
    ranking = agreement(values, (run.sign * run.means).tolist(), settings, blocks, higher)
    ceiling, picks = selection.ceiling(run.outcomes, settings.seed), _pick_rows(run, predictors)

    among = f"the {len(rows):,} checkpoints"
    outcome = Outcome(
        [
            *tested_finding(among, ranking, settings.value),
            _ceiling_finding(run, ceiling, ranking),
            leader_finding(among, ranking, settings.value),
            _pick_finding(run, picks[0]),
        ],
        list(_tables(run, predictors, ranking, ceiling, picks)),
        list(_figures(run, predictors)),
        [*_notes(run, len(set(blocks))), *table_notes, *score_notes],
        unmeasured=len(failures),
    )
    if failures:
        claim = f"{len(failures):,} of {len(checkpoints):,} checkpoints failed, and are left out."
        outcome.findings.append((claim, "Mend or replace them, and run the same command again."))
        failed = [{"checkpoint": name, "error": error} for name, error in failures.items()]
        outcome.tables.append(Table("failures", "Checkpoints that failed", failed, True))
    return outcome


STUDY = Study(Settings, conduct)
