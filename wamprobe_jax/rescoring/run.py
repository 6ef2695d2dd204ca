"""From runs or tables, and files of criteria, to the document that every output shows."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import pyarrow as pa

from wamprobe_jax.core.criteria.clauses import Rule
from wamprobe_jax.core.criteria.compiler import MAX_SCALE
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.formulas import formula, units
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.task import Task
from wamprobe_jax.rescoring import cautions
from wamprobe_jax.rescoring.criteria_files import (
    Criteria,
    Rules,
    described,
    read_criteria,
    rules_for,
)
from wamprobe_jax.rescoring.episode_table import episode_table
from wamprobe_jax.rescoring.factors import factorial_analyses, rankings
from wamprobe_jax.rescoring.judging import Judged, judge
from wamprobe_jax.rescoring.rates import model_entries
from wamprobe_jax.rescoring.rollouts import Rollouts, Source, read_run
from wamprobe_jax.rescoring.table_rollouts import RECORDED, TableOptions, read_episode_table
from wamprobe_jax.stats.corrections import adjusted
from wamprobe_jax.storage.episodes import EPISODES_FOLDER
from wamprobe_jax.storage.rescore_types import (
    BenchmarkScores,
    CriterionRecord,
    RescoredBenchmark,
    RescoredModel,
    RescoreDocument,
    SharedTolerance,
)
from wamprobe_jax.storage.run_folder import METADATA
from wamprobe_jax.storage.user_tables import table_name
from wamprobe_jax.storage.user_tables.arrow_files import parquet_files

RESCORE_VERSION: Final = 1
MAX_MODELS = 200
_BY_RETURN = " It may hold just {name: solved, value: return, above: 195}."
Paths = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Rescored:
    """The outcome of `rescore`."""

    document: RescoreDocument
    """What rescore.json holds."""
    judged: Sequence[Judged]

    def episodes(self) -> pa.Table:
        """A table with a row for each episode and criterion."""
        return episode_table(self.judged)


def _several(given: Any) -> list[Any]:
    """What a repeatable flag takes: one value, or any number of them."""
    return [given] if isinstance(given, str | Path | int | float) else list(given)


def _paths(given: Paths) -> list[Path]:
    return [Path(path) for path in _several(given)]


def _is_table(path: Path) -> bool:
    """Whether it is a file, or a folder of Parquet files that no run wrote."""
    if not path.is_dir():
        return True
    if (path / METADATA).exists() or (path / EPISODES_FOLDER).is_dir():
        return False
    # A run's `episodes` folder is laid out like a table with two keys, but names no key.
    parts = (part.relative_to(path) for part in path.glob("*/*/part-*.parquet"))
    return all("=" in str(part) for part in parts) and bool(parquet_files(path))


def _read(
    paths: Sequence[Path], criteria: Criteria, table: TableOptions, factors: Sequence[str]
) -> Source:
    """Read all runs and tables.

    A model that several sources have under the same conditions is named after each.
    """
    if not paths or len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Give each run or table once, and at least one.")
    tables = [path for path in paths if _is_table(path)]
    if not tables and (table.by or table.columns):
        raise InputError("--by and --column are for tables, and no table was given.")
    benchmark = table_name(tables[0]) if len(tables) == 1 else "tables"
    sources = [
        read_episode_table(path, benchmark, criteria, table, factors)
        if path in tables
        else read_run(path)
        for path in paths
    ]
    owners = collections.Counter(
        key
        for source in sources
        for key in {(r.benchmark, r.model, r.group) for r in source.rollouts}
    )
    shared = {key[:2] for key, count in owners.items() if count > 1}
    names = [path.resolve().name for path in paths]
    names = names if len(set(names)) == len(names) else list(map(str, paths))
    rollouts = [
        dataclasses.replace(run, model=f"{run.model} ({name})")
        if (run.benchmark, run.model) in shared
        else run
        for name, source in zip(names, sources, strict=True)
        for run in source.rollouts
    ]
    notes = [note for source in sources for note in source.notes]
    return Source(rollouts, notes, [warning for source in sources for warning in source.warnings])


def _check_fields(rollouts: Rollouts, usual: Task, rules: Mapping[str, Rule]) -> None:
    """Rules are compiled for the first source's task, and another source must agree with it."""
    mine, theirs = ({f.name: f for f in task.layout.fields} for task in (rollouts.task, usual))
    for criterion, rule in rules.items():
        for name in formula.field_names(rule.criterion.condition):
            needed, present = theirs[name], mine.get(name)
            if present is None or (present.size, present.unit) != (needed.size, needed.unit):
                raise InputError(
                    f"The criterion {criterion!r} needs the field {name!r}, which {rollouts.group} "
                    f"{'lacks' if present is None else 'has in another size or unit'}."
                )


def _shared_tolerance(
    rules: Mapping[str, Rule], tasks: Mapping[str, Task]
) -> SharedTolerance | None:
    """The one value that all of a criterion's tolerances have, if there is one."""
    bounds = set()
    for name, rule in rules.items():
        known = {field.name: field.unit for field in tasks[name].layout.fields}
        for tolerance in rule.tolerances:
            bound = formula.parse(tolerance.bound)
            if not tolerance.is_upper or not isinstance(bound, float) or bound <= 0:
                return None
            try:
                bounds.add((bound, units.unit_of(formula.parse(tolerance.size), known)))
            except InputError:
                return None
    if len(bounds) != 1:
        return None
    value, unit = bounds.pop()
    return {"value": value, "unit": unit}


def _criteria(rules: Rules, tasks: Mapping[str, Task]) -> dict[str, CriterionRecord]:
    return {
        name: {
            "tasks": {task: described(rule) for task, rule in by_task.items()},
            "tolerance": _shared_tolerance(by_task, tasks),
            "is_recorded": all(rule.criterion.condition == RECORDED for rule in by_task.values()),
        }
        for name, by_task in rules.items()
    }


def _other_criteria(rollouts: Sequence[Rollouts], tasks: Mapping[str, Task]) -> Iterator[str]:
    """Warnings for runs whose own criterion is not that of the first run."""
    for run in rollouts:
        theirs, usual = run.task.success, tasks[run.task.name].success
        if theirs and usual and theirs.hash != usual.hash:
            yield (
                f"{run.group} was run under another criterion, {theirs.name} ({theirs.condition}, "
                f"when: {theirs.when}). Here it is judged like the rest, by {usual.name}."
            )


def _benchmark(
    judged: Sequence[Judged], factors: Sequence[str], confidence: float, near: float
) -> tuple[BenchmarkScores, list[str]]:
    """One benchmark's results, and its warnings."""
    groups: dict[str, list[Judged]] = {}
    for episodes in judged:
        groups.setdefault(episodes.rollouts.group, []).append(episodes)
    models: dict[str, RescoredModel] = {
        name: {
            "labels": dict(tasks[0].rollouts.labels),
            "episodes": sum(len(task.rollouts.ids) for task in tasks),
            "stopped_early": sum(int(task.stopped.sum()) for task in tasks),
            "criteria": model_entries(tasks, confidence=confidence, near=near),
        }
        for name, tasks in groups.items()
    }
    entries = (entry for model in models.values() for entry in model["criteria"].values())
    flips = [entry["flips"] for entry in entries if "flips" in entry]
    p = [row["p"] for row in flips]
    for row, q in zip(flips, adjusted(p, "benjamini-hochberg"), strict=True):
        row["q"] = q
    warnings = list(cautions.warnings(judged, groups))
    reproduced, names = cautions.reproduction(judged)
    if reproduced and names:
        warnings.append(
            f"In {reproduced['differing']:,} of {reproduced['episodes']:,} episodes the stored "
            f"success is not what the run's own criterion gives on the stored states: {names}."
        )
    result: BenchmarkScores = {
        "reproduced": reproduced,
        "models": models,
        "rankings": list(rankings(groups, models, confidence)),
        "factorial": list(factorial_analyses(judged, factors, confidence)) if factors else [],
    }
    return result, warnings


def _chosen(
    rollouts: Sequence[Rollouts], names: Sequence[str], criteria: Criteria
) -> list[Rollouts]:
    """The rollouts of the tasks that are named, or of all. Unknown names are refused."""
    known = {run.task.name for run in rollouts}
    for name in names:
        if name not in known:
            raise unknown_name("task", name, known)
    for name in dict.fromkeys(entry.name for entry in criteria.entries):
        entries = [entry for entry in criteria.entries if entry.name == name]
        if all(entry.tasks is not None and known.isdisjoint(entry.tasks) for entry in entries):
            task = next(iter(entries[0].tasks or ()), "")
            raise InputError(f"{entries[0].place}: {unknown_name('task', task, known)}")
    return [run for run in rollouts if not names or run.task.name in names]


def rescore(
    sources: Paths,
    criteria: Paths = (),
    *,
    scale: float | Sequence[float] = (),
    factor: Sequence[str] = (),
    task: str | Sequence[str] = (),
    near: float = 1.25,
    confidence: float = 0.95,
    column: Mapping[str, str] | None = None,
    by: str | Sequence[str] = (),
    decimal: str | None = None,
    encoding: str | None = None,
) -> Rescored:
    """Judge run folders or tables of episodes under their own criterion and those of YAML files.

    Each `scale` adds a copy of the first criterion that has tolerances. With neither, the
    tolerances are halved and doubled. A failure is `near` if that scale would make it a success.
    """
    scales, factors, tasks = map(_several, (scale, factor, task))
    table = TableOptions(column or {}, _several(by), decimal, encoding)
    if not 0 < confidence < 1:
        raise InputError(f"--confidence lies between 0 and 1, such as 0.95, not {confidence}.")
    if not 1 < near <= MAX_SCALE:
        raise InputError(f"--near is a scale above 1 and up to {MAX_SCALE:g}, not {near}.")
    if factors and (len(factors) != 2 or factors[0] == factors[1]):
        raise InputError("Give --factor twice, for two different factors.")
    written = read_criteria(_paths(criteria))
    source = _read(_paths(sources), written, table, factors)
    benchmarks: dict[str, list[Rollouts]] = {}
    for run in _chosen(source.rollouts, tasks, written):
        benchmarks.setdefault(run.benchmark, []).append(run)

    # Every fault in a criterion is found before any episode is judged.
    plans = {}
    for name, rollouts in benchmarks.items():
        usual: dict[str, Task] = {}
        for run in rollouts:
            usual.setdefault(run.task.name, run.task)
        if len({run.group for run in rollouts}) > MAX_MODELS:
            raise InputError(f"{name} has over {MAX_MODELS} models and conditions. Split it.")
        if not (rules := rules_for(written, usual, scales)):
            hint = "" if rollouts[0].terminated is None else _BY_RETURN
            raise InputError(
                f"{name} has no success criterion of its own. Give --criteria FILE.{hint}"
            )
        by_task = {
            task: {key: task_rules[task] for key, task_rules in rules.items()} for task in usual
        }
        for run in rollouts:
            _check_fields(run, usual[run.task.name], by_task[run.task.name])
        plans[name] = usual, rules, by_task

    results: dict[str, RescoredBenchmark] = {}
    everything, warnings = [], list(source.warnings)
    for name, (usual, rules, by_task) in plans.items():
        judged = [judge(run, by_task[run.task.name]) for run in benchmarks[name]]
        result, cautioned = _benchmark(judged, factors, confidence, near)
        results[name] = {"tasks": list(usual), "criteria": _criteria(rules, usual), **result}
        cautioned += _other_criteria(benchmarks[name], usual)
        warnings += [f"{name}: {text}" for text in cautioned]
        everything += judged
    analyses = [analysis for result in results.values() for analysis in result["factorial"]]
    if analyses and all("skipped" in analysis for analysis in analyses):
        raise InputError(f"The factors cannot be analysed: {analyses[0]['skipped']}.")
    document: RescoreDocument = {
        "schema_version": RESCORE_VERSION,
        "settings": {
            "sources": list(map(str, _paths(sources))),
            "criteria": list(map(str, _paths(criteria))),
            "near": near,
            "confidence": confidence,
        },
        "warnings": warnings,
        "notes": source.notes,
        "results": results,
    }
    return Rescored(plain(document), everything)
