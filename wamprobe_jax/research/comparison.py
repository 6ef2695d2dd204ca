"""Compares two sets of finished tasks by a paired test."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.research.records import RECORD, VERSION, Record, read_record

MAX_DEPTH, RESAMPLES, CONFIDENCE = 4, 10_000, 0.95


class TaskResult(TypedDict):
    folder: str
    starter: str
    score: float
    tries: int
    failed_tries: int
    seconds: float
    verdict: str | None


class Pair(TypedDict):
    benchmark: str
    seed: int
    a: TaskResult
    b: TaskResult


class SetTotals(TypedDict):
    mean: float
    wins: int
    tries: int
    failed_tries: int


class Comparison(TypedDict):
    """What `research compare --json` prints. `difference` and `ci` are of b less a."""

    schema_version: int
    metric: str
    better: str
    a: SetTotals
    b: SetTotals
    difference: float
    ci: list[float | None]
    p_value: float
    pairs: list[Pair]
    notes: list[str]


class _Finished(NamedTuple):
    """A finished task, with its test score."""

    folder: Path
    record: Record
    score: float

    def described(self) -> TaskResult:
        record, final = self.record, self.record.final
        assert final is not None
        return {
            "folder": str(self.folder),
            "starter": record.settings.starter,
            "score": self.score,
            "tries": len(record.tries),
            "failed_tries": sum(attempt.score is None for attempt in record.tries),
            "seconds": round(sum(attempt.seconds for attempt in record.tries), 1),
            "verdict": final.counterfactual.verdict if final.counterfactual else None,
        }


def _task_folders(folder: Path, depth: int = 0) -> Iterator[Path]:
    if (folder / RECORD).is_file():
        yield folder
    elif depth < MAX_DEPTH:
        for inner in sorted(path for path in folder.glob("[!.]*") if path.is_dir()):
            yield from _task_folders(inner, depth + 1)


def _finished(folder: Path) -> list[_Finished]:
    """Every task under a folder. Leaving out one that went badly would flatter its set."""
    tasks = []
    for path in _task_folders(folder):
        record = read_record(path)
        if record.final is None or record.final.test is None:
            raise InputError(f"{path} is not finished. `wamprobe-jax research final` finishes it.")
        if record.final.test.score is None:
            raise InputError(
                f"{path} has no test score: its model failed on held-out contexts, or its "
                f"{record.settings.metric} is undefined there."
            )
        tasks.append(_Finished(path, record, record.final.test.score))
    if not tasks:
        raise InputError(f"There is no research task in {folder}, down to {MAX_DEPTH} levels.")
    return tasks


def _pairs(a: list[_Finished], b: list[_Finished]) -> list[tuple[_Finished, _Finished]]:
    """Pair tasks by benchmark and seed, and by starter too if those repeat within a set."""

    def key(task: _Finished, by_starter: bool) -> str:
        settings = task.record.settings
        starter = f", the starter {settings.starter}" if by_starter else ""
        return f"{settings.benchmark}{starter} and the seed {settings.seed}"

    by_starter = any(len({key(task, False) for task in tasks}) < len(tasks) for tasks in (a, b))
    sides: list[dict[str, _Finished]] = [{}, {}]
    for side, tasks in zip(sides, (a, b), strict=True):
        for task in tasks:
            name = key(task, by_starter)
            if (first := side.setdefault(name, task)) is not task:
                raise InputError(
                    f"{first.folder} and {task.folder} both have {name}. Make repeats with "
                    "another --seed each."
                )
    for side, other in (sides, sides[::-1]):
        if alone := sorted(side.keys() - other.keys()):
            raise InputError(
                f"{side[alone[0]].folder} has no partner: the other set has no task with "
                f"{alone[0]}."
            )
    return [(task, sides[1][name]) for name, task in sorted(sides[0].items())]


def _refuse_unlike(pairs: list[tuple[_Finished, _Finished]]) -> None:
    """Refuse tasks with different metrics, and partners with different test data."""

    def metric(task: _Finished) -> str:
        return f"{task.record.settings.metric} (version {task.record.settings.metric_version})"

    first = pairs[0][0]
    for a, b in pairs:
        for task in (a, b):
            if metric(task) != metric(first):
                raise InputError(
                    f"{first.folder} is scored by {metric(first)}, and {task.folder} by "
                    f"{metric(task)}. One test takes one metric."
                )
        held_out = {(t.record.settings.test_identity, t.record.settings.contexts) for t in (a, b)}
        if len(held_out) > 1:
            raise InputError(
                f"{a.folder} and {b.folder} were scored on different test data. Make both from "
                "the same benchmark, with the same sizes."
            )


def _notes(pairs: list[tuple[_Finished, _Finished]]) -> Iterator[str]:
    def time_limits(task: _Finished) -> tuple[float, float]:
        return task.record.settings.training_seconds, task.record.settings.budget_seconds

    if count := sum(time_limits(a) != time_limits(b) for a, b in pairs):
        yield f"The time limits differ within {count} of the {len(pairs)} pairs."
    if count := sum(a.record.scorer != b.record.scorer for a, b in pairs):
        yield f"The source of wamprobe-jax differs within {count} of the {len(pairs)} pairs."
    if (least := 2.0 ** (1 - len(pairs))) > 1 - CONFIDENCE:
        yield f"With so few pairs, p cannot be below {least:g}. It takes 6 to get below 0.05."


def _totals(tasks: list[TaskResult], wins: np.ndarray) -> SetTotals:
    return {
        "mean": float(np.mean([task["score"] for task in tasks])),
        "wins": int(wins.sum()),
        "tries": sum(task["tries"] for task in tasks),
        "failed_tries": sum(task["failed_tries"] for task in tasks),
    }


def compare_sets(folder_a: Path, folder_b: Path, *, seed: int = 0) -> Comparison:
    """Compare the test scores of two sets by a sign-flip test, with a task as the unit."""
    limits.check_range("--seed", seed, 0, limits.MAX_SEED)
    pairs = _pairs(_finished(folder_a), _finished(folder_b))
    _refuse_unlike(pairs)
    from wamprobe_jax.stats import paired_test

    a, b = np.array([[task.score for task in pair] for pair in pairs]).T
    test = paired_test(seed, a, b, resamples=RESAMPLES, confidence=CONFIDENCE)
    settings = pairs[0][0].record.settings
    gains = (b - a) * (1 if settings.better == "higher" else -1)
    rows: list[Pair] = [
        {
            "benchmark": first.record.settings.benchmark,
            "seed": first.record.settings.seed,
            "a": first.described(),
            "b": second.described(),
        }
        for first, second in pairs
    ]
    ends = [float(test.low), float(test.high)]
    return {
        "schema_version": VERSION,
        "metric": settings.metric,
        "better": settings.better,
        "a": _totals([row["a"] for row in rows], gains < 0),
        "b": _totals([row["b"] for row in rows], gains > 0),
        "difference": float((b - a).mean()),
        "ci": [*ends] if len(pairs) > 1 and all(map(math.isfinite, ends)) else [None, None],
        "p_value": float(test.p_value),
        "pairs": rows,
        "notes": list(_notes(pairs)),
    }
