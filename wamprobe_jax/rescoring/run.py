"""From runs or tables, and files of criteria, to the document that every output shows."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
from wamprobe_jax.storage.run_folder import METADATA
from wamprobe_jax.storage.user_tables import table_name
from wamprobe_jax.storage.user_tables.arrow_files import parquet_files

RESCORE_VERSION = 1
MAX_MODELS = 200
_BY_RETURN = " It may hold just {name: solved, value: return, above: 195}."
Paths = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Rescored:
    document: dict[str, Any]
    """What rescore.json holds."""
    judged: Sequence[Judged]

    def episodes(self) -> pa.Table:
        return episode_table(self.judged)


def _several(given: Any) -> list[Any]:
    """What a repeatable flag takes: one value, or any number of them."""
    return [given] if isinstance(given, str | Path | int | float) else list(given)


def _paths(given: Paths) -> list[Path]:
    return [Path(own) for own in _several(given)]


def _is_table(path: Path) -> bool:
    """Whether it is a file, or a folder of Parquet files that no run wrote."""
    if not path.is_dir():
        return True
    if (path / METADATA).exists() or (path / EPISODES_FOLDER).is_dir():
        return False
    # A run's `episodes` folder is laid out like a table with two keys, but names no key.
    parts = (own.relative_to(path) for own in path.glob("*/*/part-*.parquet"))
    return all("=" in str(own) for own in parts) and bool(parquet_files(path))


def _read(
    paths: Sequence[Path], criteria: Criteria, table: TableOptions, factors: Sequence[str]
) -> Source:
    """A model that several sources have under the same conditions is named after each."""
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
        key for own in sources for key in {(r.benchmark, r.model, r.group) for r in own.rollouts}
    )
    shared = {key[:2] for key, count in owners.items() if count > 1}
    names = [path.resolve().name for path in paths]
    names = names if len(set(names)) == len(names) else list(map(str, paths))
    rollouts = [
        dataclasses.replace(own, model=f"{own.model} ({name})")
        if (own.benchmark, own.model) in shared
        else own
        for name, source in zip(names, sources, strict=True)
        for own in source.rollouts
    ]
    notes = [note for source in sources for note in source.notes]
    return Source(rollouts, notes, [said for source in sources for said in source.warnings])


def _check_fields(own: Rollouts, usual: Task, rules: Mapping[str, Rule]) -> None:
    """Rules are compiled for the first source's task, and another source must agree with it."""
    mine, theirs = ({f.name: f for f in task.layout.fields} for task in (own.task, usual))
    for criterion, rule in rules.items():
        for name in formula.field_names(rule.criterion.condition):
            needed, found = theirs[name], mine.get(name)
            if found is None or (found.size, found.unit) != (needed.size, needed.unit):
                raise InputError(
                    f"The criterion {criterion!r} needs the field {name!r}, which {own.group} "
                    f"{'lacks' if found is None else 'has in another size or unit'}."
                )


def _shared_tolerance(
    rules: Mapping[str, Rule], tasks: Mapping[str, Task]
) -> dict[str, Any] | None:
    """The one value that all of a criterion's tolerances have, if there is one."""
    found = set()
    for name, rule in rules.items():
        known = {field.name: field.unit for field in tasks[name].layout.fields}
        for own in rule.tolerances:
            bound = formula.parse(own.bound)
            if not own.is_upper or not isinstance(bound, float) or bound <= 0:
                return None
            try:
                found.add((bound, units.unit_of(formula.parse(own.size), known)))
            except InputError:
                return None
    return dict(zip(("value", "unit"), found.pop(), strict=True)) if len(found) == 1 else None


def _criteria(rules: Rules, tasks: Mapping[str, Task]) -> dict[str, Any]:
    return {
        name: {
            "tasks": {task: described(rule) for task, rule in own.items()},
            "tolerance": _shared_tolerance(own, tasks),
            "is_recorded": all(rule.criterion.condition == RECORDED for rule in own.values()),
        }
        for name, own in rules.items()
    }


def _other_criteria(rollouts: Sequence[Rollouts], tasks: Mapping[str, Task]) -> Iterator[str]:
    for own in rollouts:
        theirs, usual = own.task.success, tasks[own.task.name].success
        if theirs and usual and theirs.hash != usual.hash:
            yield (
                f"{own.group} was run under another criterion, {theirs.name} ({theirs.condition}, "
                f"when: {theirs.when}). Here it is judged like the rest, by {usual.name}."
            )


def _benchmark(
    judged: Sequence[Judged], factors: Sequence[str], confidence: float, near: float
) -> tuple[dict[str, Any], list[str]]:
    groups: dict[str, list[Judged]] = {}
    for own in judged:
        groups.setdefault(own.rollouts.group, []).append(own)
    models: dict[str, Any] = {
        name: {
            "labels": dict(tasks[0].rollouts.labels),
            "episodes": sum(len(own.rollouts.ids) for own in tasks),
            "stopped_early": sum(int(own.stopped.sum()) for own in tasks),
            "criteria": model_entries(tasks, confidence=confidence, near=near),
        }
        for name, tasks in groups.items()
    }
    flips = [e["flips"] for m in models.values() for e in m["criteria"].values() if "flips" in e]
    p = [row["p"] for row in flips]
    for row, q in zip(flips, adjusted(p, "benjamini-hochberg"), strict=True):
        row["q"] = q
    said, reproduced = list(cautions.warnings(judged, groups)), cautions.reproduction(judged)
    if reproduced and (names := reproduced.pop("named")):
        said.append(
            f"In {reproduced['differing']:,} of {reproduced['episodes']:,} episodes the stored "
            f"success is not what the run's own criterion gives on the stored states: {names}."
        )
    result = {
        "reproduced": reproduced,
        "models": models,
        "rankings": list(rankings(groups, models, confidence)),
        "factorial": list(factorial_analyses(judged, factors, confidence)) if factors else [],
    }
    return result, said


def _chosen(
    rollouts: Sequence[Rollouts], names: Sequence[str], criteria: Criteria
) -> list[Rollouts]:
    known = {own.task.name for own in rollouts}
    for name in names:
        if name not in known:
            raise unknown_name("task", name, known)
    for name in dict.fromkeys(entry.name for entry in criteria.entries):
        entries = [entry for entry in criteria.entries if entry.name == name]
        if all(own.tasks is not None and known.isdisjoint(own.tasks) for own in entries):
            task = next(iter(entries[0].tasks or ()), "")
            raise InputError(f"{entries[0].place}: {unknown_name('task', task, known)}")
    return [own for own in rollouts if not names or own.task.name in names]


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
    for own in _chosen(source.rollouts, tasks, written):
        benchmarks.setdefault(own.benchmark, []).append(own)

    # Every fault in a criterion is found before any episode is judged.
    plans = {}
    for name, rollouts in benchmarks.items():
        usual: dict[str, Task] = {}
        for own in rollouts:
            usual.setdefault(own.task.name, own.task)
        if len({own.group for own in rollouts}) > MAX_MODELS:
            raise InputError(f"{name} has over {MAX_MODELS} models and conditions. Split it.")
        if not (rules := rules_for(written, usual, scales)):
            hint = "" if rollouts[0].terminated is None else _BY_RETURN
            raise InputError(
                f"{name} has no success criterion of its own. Give --criteria FILE.{hint}"
            )
        by_task = {task: {key: own[task] for key, own in rules.items()} for task in usual}
        for own in rollouts:
            _check_fields(own, usual[own.task.name], by_task[own.task.name])
        plans[name] = usual, rules, by_task

    results, everything, warnings = {}, [], list(source.warnings)
    for name, (usual, rules, by_task) in plans.items():
        judged = [judge(own, by_task[own.task.name]) for own in benchmarks[name]]
        result, said = _benchmark(judged, factors, confidence, near)
        results[name] = {"tasks": list(usual), "criteria": _criteria(rules, usual), **result}
        said += _other_criteria(benchmarks[name], usual)
        warnings += [f"{name}: {text}" for text in said]
        everything += judged
    analyses = [own for result in results.values() for own in result["factorial"]]
    if analyses and all("skipped" in own for own in analyses):
        raise InputError(f"The factors cannot be analysed: {analyses[0]['skipped']}.")
    settings = {"sources": _paths(sources), "criteria": _paths(criteria)}
    document = {
        "schema_version": RESCORE_VERSION,
        "settings": {**settings, "near": near, "confidence": confidence},
        "warnings": warnings,
        "notes": source.notes,
        "results": results,
    }
    return Rescored(plain(document), everything)
