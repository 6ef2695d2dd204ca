"""Lines the results of several checkpoints up by their step."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wamprobe_jax.comparing.run_pairing import run_paths, users_models
from wamprobe_jax.comparing.steps import Reading, read_steps
from wamprobe_jax.comparing.suite_pairing import differences, suite_difference
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.storage import run_folder
from wamprobe_jax.storage.documents import read_json

_SETTINGS = ("confidence", "interval", "readouts", "ranking", "planner")
_REMEDY = (
    "Give each run its step, with --step or wp.evaluate(..., step=1000), or put it in each "
    "folder's name, as in step-1000."
)


class Point(NamedTuple):
    """One model on one benchmark of one run."""

    run: str
    summary: Mapping[str, Any]
    """The whole run's."""
    benchmark: str
    model: str
    step: int | None
    line: str = ""
    """The name that it shares with the same model's other checkpoints."""
    suite: int = 1
    """Points of one benchmark with the same number were scored on the same suite."""

    @property
    def scores(self) -> Mapping[str, Any]:
        return self.summary["results"][self.benchmark][self.model]

    @property
    def described(self) -> Mapping[str, Any]:
        return self.summary["benchmarks"][self.benchmark]

    @property
    def title(self) -> str:
        is_closed_loop = self.summary.get("kind") == "mpc"
        return f"{self.benchmark}, closed loop" if is_closed_loop else self.benchmark


class Checkpoints(NamedTuple):
    """The runs of one training, lined up for a report."""

    points: dict[str, list[Point]]
    """By benchmark, in the order of their steps."""
    steps_from: str
    warnings: list[str]
    folder: Path
    """The nearest one that holds every run."""


def _points(run: str, result: Result) -> Iterator[Point]:
    step = result.metadata.get("step")
    for benchmark, models in result.summary["results"].items():
        yield from (Point(run, result.summary, benchmark, n, step) for n in users_models(models))


def in_one_run(result: Result, benchmark: str) -> list[Point]:
    """One run's models in the order of the steps in their names, or none if they name none."""
    points = [point for point in _points("", result) if point.benchmark == benchmark]
    reading = read_steps([point.model for point in points])
    # Where the models differ in how they sample, their names count the steps of that.
    records = result.metadata.get("models", {}).get(benchmark, {})
    samplings = {str(records.get(point.model, {}).get("sampling")) for point in points}
    if not reading or len(set(reading.stems)) == len(points) or len(samplings) > 1:
        return []
    read = zip(points, reading.steps, reading.stems, strict=True)
    return _in_order([point._replace(step=step, line=stem) for point, step, stem in read])


def _in_order(points: Sequence[Point]) -> list[Point]:
    return sorted(points, key=lambda point: (point.step, point.line))


def _with_steps(
    points: Sequence[Point], readings: Mapping[str, Reading | None]
) -> tuple[list[Point], str]:
    """The points with their steps, and where those come from. Names never overrule a record."""
    if not (lacking := list(dict.fromkeys(point.run for point in points if point.step is None))):
        return list(points), "the runs' records"
    fitting = {
        source: reading
        for source, reading in readings.items()
        if reading
        and all(
            point.step in (None, step) for point, step in zip(points, reading.steps, strict=True)
        )
    }
    best = {
        source: reading for source, reading in fitting.items() if reading.is_labelled
    } or fitting
    if len({tuple(reading.steps) for reading in best.values()}) != 1:
        runs = f"{lacking[0]} records" if len(lacking) == 1 else f"{len(lacking):,} runs record"
        cause = "give different ones" if best else "do not give one clearly"
        raise InputError(
            f"{runs} no step, and the names of the folders and the models {cause}. {_REMEDY}"
        )
    source, reading = next(iter(best.items()))
    return [
        point._replace(step=step) for point, step in zip(points, reading.steps, strict=True)
    ], source


def _stems(points: Sequence[Point], names: list[str], reading: Reading | None) -> list[str]:
    """The names without their step, where they hold it."""
    return reading.stems if reading and reading.steps == [point.step for point in points] else names


def _lines(points: Sequence[Point], models: Sequence[str], runs: Sequence[str]) -> list[Point]:
    """One benchmark's points with the names of their lines, no two of which share a step."""
    is_one_each = len({point.step for point in points}) == len(set(models)) == len(points) > 1
    with_runs = [f"{model} in {run}" for model, run in zip(models, runs, strict=True)]
    names = ["the checkpoints"] * len(points) if is_one_each else models
    if max(Counter(zip(names, (point.step for point in points), strict=True)).values()) > 1:
        names = with_runs
    return [point._replace(line=name) for point, name in zip(points, names, strict=True)]


def _with_suites(title: str, points: Sequence[Point]) -> tuple[list[Point], list[str]]:
    """The points with the numbers of their suites, and what else than the model differs."""
    firsts: list[Point] = []  # of each suite
    numbered, warnings = [], []
    for point in points:
        alike = (seen for seen in firsts if not suite_difference(seen.described, point.described))
        first = next(alike, None)
        if first is None:
            first = point._replace(suite=len(firsts) + 1)
            firsts.append(first)
        numbered.append(point._replace(suite=first.suite))
    if len(firsts) > 1:
        a, b = firsts[:2]
        warnings.append(
            f"On {title}, the runs were scored on {len(firsts):,} different suites, so a change "
            f"need not be the model's. Between {a.run} and {b.run}, "
            f"{suite_difference(a.described, b.described)}. Score every checkpoint on one suite."
        )
    settings = [{key: point.summary["settings"].get(key) for key in _SETTINGS} for point in points]
    for other in settings[1:]:
        if changed := "; ".join(differences(settings[0], other)):
            warnings.append(f"On {title}, the runs differ in their settings: {changed}.")
            break
    versions = defaultdict(set)
    for point in points:
        for name, entry in point.scores["metrics"].items():
            versions[name].add(entry.get("version"))
    if mixed := sorted(name for name in versions if len(versions[name]) > 1):
        warnings.append(f"On {title}, the runs have different versions of {', '.join(mixed)}.")
    return numbered, warnings


def _is_finished(folder: Path) -> bool:
    """Whether a run has finished. A folder that is no run passes, so that loading it says so."""
    path = folder / run_folder.METADATA
    status = path.is_file() and read_json(path, version=run_folder.RUN_VERSION).get("status")
    return status not in ("running", "partial")


def _folders(given: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """The run folders meant, without the files that a shell's `runs/*` also brings."""
    paths = [path for text in given for path in run_paths(os.fspath(text))]
    folders = [path for path in paths if not path.is_file()] or paths
    return list(dict.fromkeys(Path(os.path.abspath(path)) for path in folders))  # noqa: PTH100


def load_checkpoints(given: Sequence[str | os.PathLike[str]]) -> Checkpoints:
    """Load the finished runs among these folders, folders of them and patterns, by step."""
    folders = _folders(given)
    root = Path(os.path.commonpath([folder.parent for folder in folders]))
    runs = {folder.relative_to(root).as_posix(): folder for folder in folders}
    unfinished = [name for name, folder in runs.items() if not _is_finished(folder)]
    if len(unfinished) == len(runs):
        raise InputError(f"No run has finished in {root}. Run {unfinished[0]} again to resume it.")
    warnings = [f"Left out, as unfinished: {', '.join(unfinished)}."] if unfinished else []
    finished = (name for name in runs if name not in unfinished)
    points = [point for name in finished for point in _points(name, Result.load(runs[name]))]
    models, names = [point.model for point in points], [point.run for point in points]
    by_model, by_folder = read_steps(models), read_steps(names)
    if len(runs) == 1 and points[0].step is None and not by_model:
        raise InputError(
            f"{given[0]} is not a run folder, and leads to only one run, which has no step. For "
            f"that run's report, give {folders[0]}."
        )
    readings = {"the models' names": by_model, "the folders' names": by_folder}
    points, source = _with_steps(points, readings)
    stems = _stems(points, models, by_model), _stems(points, names, by_folder)
    grouped, by_benchmark = defaultdict(list), {}
    for row in zip(points, *stems, strict=True):
        grouped[row[0].title].append(row)
    for title, rows in grouped.items():
        lined = _in_order(_lines(*zip(*rows, strict=True)))
        by_benchmark[title], suite_warnings = _with_suites(title, lined)
        warnings += suite_warnings
    return Checkpoints(by_benchmark, source, warnings, root)
