"""Comparisons across models and conditions: rankings, and the effects of any two factors."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax import stats
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.rescoring.judging import Judged
from wamprobe_jax.rescoring.rates import rate
from wamprobe_jax.stats.contrasts import MAX_CELLS, Effects
from wamprobe_jax.storage.rescore_types import (
    Analysis,
    Effect,
    FactorEffect,
    Factorial,
    LevelChange,
    Ranking,
    Rate,
    RescoredModel,
    Reversal,
)

MAX_VALUES = 100_000_000
TESTED_REVERSALS = 50
_Levels = tuple[tuple[str, str], ...]
"""Factors with their levels, as a key."""


class _Piece(NamedTuple):
    """One model's episodes of one task under one criterion, and the cell that they belong to."""

    cell: tuple[int, int]
    judged: Judged
    criterion: str


def _design(pieces: Sequence[_Piece], shape: tuple[int, int]) -> np.ndarray:
    """[A, B, N] successes. A unit is an id within a task, so cells that share ids are paired."""
    by_task: dict[str, dict[int, pa.Array]] = {}
    for piece in pieces:
        rollouts = piece.judged.rollouts
        by_task.setdefault(rollouts.task.name, {})[id(rollouts)] = rollouts.ids
    places: dict[int, slice | np.ndarray] = {}
    total = 0
    for members in by_task.values():
        units, *others = members.values()
        is_alike = all(units.equals(other) for other in others)
        if not is_alike:
            units = pc.unique(pa.chunked_array([units, *others]))
        for key, ids in members.items():
            everyone = slice(total, total + len(units))
            places[key] = everyone if is_alike else total + pc.index_in(ids, units).to_numpy()
        total += len(units)
    if total * shape[0] * shape[1] > MAX_VALUES or shape[0] * shape[1] > MAX_CELLS:
        raise InputError(
            f"{shape[0]} by {shape[1]} levels over {total:,} episodes are too many. The limits "
            f"are {MAX_CELLS:,} cells, and {MAX_VALUES:,} for cells times episodes."
        )
    design = np.full((*shape, total), np.nan, np.float32)
    for cell, judged, criterion in pieces:
        design[cell][places[id(judged.rollouts)]] = judged.verdicts[criterion].values
    return design


def _effect(effects: Effects, *place: int) -> Effect:
    difference, low, high, p = (field[place] for field in effects)
    return {"difference": difference, "ci": [low, high], "p": p}


def _tested(
    swap: Reversal, groups: Sequence[Sequence[Judged]], first: str, confidence: float
) -> Reversal:
    """The swap with the two models' gap under each of its criteria, and whether both are clear."""
    pieces = [
        _Piece((a, b), judged, criterion)
        for a, tasks in enumerate(groups)
        for b, criterion in enumerate((first, swap["criterion"]))
        for judged in tasks
    ]
    design = _design(pieces, (2, 2))
    if (~np.isnan(design)).sum(-1).min() < 2:
        return swap
    gaps = stats.factorial(design, confidence=confidence).a_within_b
    is_clear = bool(gaps.p_value.max() < 1 - confidence)
    return {**swap, "before": _effect(gaps, 0, 0), "after": _effect(gaps, 0, 1), "clear": is_clear}


def _mean(entry: Rate) -> float:
    return math.nan if entry["mean"] is None else entry["mean"]


def _swaps(means: Mapping[str, Mapping[str, float]]) -> list[Reversal]:
    """Where a leads b under the first criterion and trails under another, the widest first."""
    (_, before), *others = means.items()
    gaps = {
        (criterion, a, b): min(before[a] - before[b], after[b] - after[a])
        for criterion, after in others
        for a, b in itertools.permutations(before, 2)
        if before[a] > before[b] and after[a] < after[b]
    }
    widest = sorted(gaps, key=gaps.__getitem__, reverse=True)
    return [{"criterion": criterion, "a": a, "b": b} for criterion, a, b in widest]


def rankings(
    groups: Mapping[str, Sequence[Judged]], models: Mapping[str, RescoredModel], confidence: float
) -> Iterator[Ranking]:
    """For each set of conditions with several models: ranks, and the pairs that swap places."""
    rivals: dict[_Levels, dict[str, str]] = {}
    for group, (judged, *_) in groups.items():
        rollouts = judged.rollouts
        rivals.setdefault(tuple(rollouts.labels.items()), {})[rollouts.model] = group
    for labels, names in rivals.items():
        if len(names) < 2:
            continue
        entries = {name: models[group]["criteria"] for name, group in names.items()}
        criteria = list(next(iter(entries.values())))
        first = criteria[0]
        means = {c: {name: _mean(entries[name][c]) for name in names} for c in criteria}
        ranks = {
            criterion: {
                name: None if np.isnan(mean) else 1 + sum(other > mean for other in rates.values())
                for name, mean in rates.items()
            }
            for criterion, rates in means.items()
        }
        swaps = _swaps(means)
        for place, swap in enumerate(swaps[:TESTED_REVERSALS]):
            pair = groups[names[swap["a"]]], groups[names[swap["b"]]]
            swaps[place] = _tested(swap, pair, first, confidence)
        yield {"labels": dict(labels), "from": first, "ranks": ranks, "reversals": swaps}


def _analysis(
    factors: Sequence[str], members: Sequence[tuple[dict[str, str], Judged, str]], confidence: float
) -> Analysis:
    """The rates and effects of one two-factor design, or why it is `skipped`."""
    a, b = (list(dict.fromkeys(levels[factor] for levels, *_ in members)) for factor in factors)
    for factor, distinct in zip(factors, (a, b), strict=True):
        if len(distinct) < 2:
            return {"skipped": f"{factor} has only the level {distinct[0]!r}"}
    pieces = [
        _Piece((a.index(levels[factors[0]]), b.index(levels[factors[1]])), judged, criterion)
        for levels, judged, criterion in members
    ]
    design = _design(pieces, (len(a), len(b)))
    if (sizes := (~np.isnan(design)).sum(-1)).min() < 2:
        i, j = divmod(int(sizes.argmin()), len(b))
        cell = f"{factors[0]} {a[i]!r} with {factors[1]} {b[j]!r}"
        return {"skipped": f"{cell} has fewer than two judged episodes"}
    result, wins = stats.factorial(design, confidence=confidence), (design == 1).sum(-1)

    effects: list[FactorEffect] = []
    sides = [(a, b, result.a_within_b, result.main_a), (b, a, result.b_within_a, result.main_b)]
    for side, (varied, other, simple, main) in enumerate(sides):
        for i, level in enumerate(varied[1:]):
            named: LevelChange = {"factor": factors[side], "from": varied[0], "to": level}
            effects += [
                {"kind": "simple", **named, "at": at, **_effect(simple, i, j)}
                for j, at in enumerate(other)
            ]
            effects.append({"kind": "main", **named, "at": None, **_effect(main, i)})
    for (i, level), (j, at) in itertools.product(enumerate(a[1:]), enumerate(b[1:])):
        named = {"factor": factors[0], "from": a[0], "to": level}
        effects.append(
            {"kind": "interaction", **named, "at": at, **_effect(result.interaction, i, j)}
        )
    return {
        "levels": [a, b],
        "rates": [
            [rate(won, n, confidence) for won, n in zip(*row, strict=True)]
            for row in zip(wins.tolist(), sizes.tolist(), strict=True)
        ],
        "effects": effects,
        "p": dict(zip(("first", "second", "interaction"), result.p_values, strict=True)),
    }


def factorial_analyses(
    judged: Sequence[Judged], factors: Sequence[str], confidence: float
) -> Iterator[Factorial]:
    """An analysis for each level of whatever else varies. Tasks are pooled, unless a factor."""
    slices: dict[_Levels, list[tuple[dict[str, str], Judged, str]]] = {}
    for episodes in judged:
        rollouts = episodes.rollouts
        for criterion in episodes.verdicts:
            # A table's own column `criterion` takes that name over.
            key = "judged by" if "criterion" in rollouts.labels else "criterion"
            levels = {"model": rollouts.model, "task": rollouts.task.name, **rollouts.labels}
            levels[key] = criterion
            for factor in factors:
                if factor not in levels:
                    raise unknown_name("factor", factor, levels)
            rest = tuple(item for item in levels.items() if item[0] not in (*factors, "task"))
            slices.setdefault(rest, []).append((levels, episodes, criterion))
    for rest, members in slices.items():
        yield {
            "factors": list(factors),
            "within": dict(rest),
            **_analysis(factors, members, confidence),
        }
