"""Files of criteria, and the rules that they give for a benchmark's tasks."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from wamprobe_jax.core.criteria.clauses import Rule
from wamprobe_jax.core.criteria.compiler import (
    Use,
    check_scale,
    compile_criterion,
    located,
    mentioned_words,
)
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.formulas import units
from wamprobe_jax.core.task import Task
from wamprobe_jax.rescoring.episode_fields import spelt
from wamprobe_jax.storage.documents import checked, read_yaml
from wamprobe_jax.storage.rescore_types import RuleRecord

MAX_CRITERIA = 64
USUAL_SCALES = (0.5, 2.0)
_SHARED_KEYS = {"fields", "schema_version"}
EACH_OWN = "each task's own"
# By the criterion's name, then by the task's.
Rules = dict[str, dict[str, Rule]]


@dataclass(frozen=True)
class FieldSpec:
    """Where a table holds a field, for what its header leaves unsaid."""

    columns: tuple[str, ...] = ()
    unit: str | None = None
    order: Literal["wxyz", "xyzw"] | None = None

    def __post_init__(self) -> None:
        if self.unit is not None and units.base_unit(self.unit) is None:
            raise units.unknown_unit(self.unit)


@dataclass(frozen=True)
class _File:
    criteria: list[dict[Any, Any]]
    fields: dict[str, FieldSpec] = field(default_factory=dict)
    schema_version: Literal[1] = 1


@dataclass(frozen=True)
class Entry:
    """One criterion as a file writes it. `place` says where, for errors."""

    name: str
    place: str
    tasks: tuple[str, ...] | None
    spec: dict[str, Any]


@dataclass(frozen=True)
class Criteria:
    """All that the files of criteria hold."""

    entries: tuple[Entry, ...] = ()
    fields: Mapping[str, FieldSpec] = field(default_factory=dict)

    @property
    def words(self) -> dict[str, set[Use]]:
        """Each word that might be a field, with the ways in which it is used."""
        uses: dict[str, set[Use]] = {}
        for entry in self.entries:
            for word, use in mentioned_words(entry.spec):
                uses.setdefault(word, set()).add(use)
        return uses


def _entry(path: Path, number: int, given: Mapping[str, Any]) -> Entry:
    spec = dict(given)
    tasks, name = spec.pop("tasks", None), spec.get("name")
    if not isinstance(name, str | int | float) or not str(name).strip():
        raise InputError(f"{path}: criterion {number} needs a `name`.")
    spec["name"] = name = str(name).strip()
    if tasks is not None:
        tasks = tuple(map(str, tasks if isinstance(tasks, list) else [tasks]))
    return Entry(name, f"{path}, criterion {name!r}", tasks, spec)


def read_criteria(paths: Sequence[Path]) -> Criteria:
    """Read files that each hold a list of `criteria`, or just one criterion."""
    entries = []
    fields: dict[str, FieldSpec] = {}
    for path in paths:
        data = read_yaml(path)
        if "name" in data and "criteria" not in data:
            shared = {key: data.pop(key) for key in list(data) if key in _SHARED_KEYS}
            data = {**shared, "criteria": [data]}
        file = checked(_File, data, path)
        if not file.criteria:
            raise InputError(f"{path} lists no criteria.")
        entries += [_entry(path, number, item) for number, item in enumerate(file.criteria, 1)]
        for name, spec in file.fields.items():
            if not name.isidentifier():
                raise InputError(f"{path}: the field {name!r} must be letters, digits and '_'.")
            if fields.setdefault(name, spec) != spec:
                raise InputError(f"{path} describes the field {name!r} unlike an earlier file.")
    return Criteria(tuple(entries), fields)


def _written(criteria: Criteria, tasks: Mapping[str, Task]) -> Rules:
    """Compile the files' criteria for every task."""
    rules: Rules = {}
    for entry in criteria.entries:
        for name in (name for name in tasks if entry.tasks is None or name in entry.tasks):
            with located(f"{entry.place}, on the task {name!r}"):
                if name in rules.setdefault(entry.name, {}):
                    raise InputError("Two criteria have this name. Rename one.")
                rules[entry.name][name] = compile_criterion(entry.spec, tasks[name], spelt)
    for name, by_task in rules.items():
        if left := [task for task in tasks if task not in by_task]:
            raise InputError(
                f"The criterion {name!r} leaves out the task {left[0]!r}, so its rate would be "
                "over other episodes than the rest. Add an entry of that name for the task, or "
                "choose tasks with --task."
            )
    return rules


def rules_for(criteria: Criteria, tasks: Mapping[str, Task], scales: Sequence[float]) -> Rules:
    """The tasks' own criterion, then the files', then the first with a tolerance at each scale."""
    rules = _written(criteria, tasks)
    builtin = {name: Rule.of(task.success) for name, task in tasks.items() if task.success}
    if len(builtin) == len(tasks):
        names = {rule.criterion.name for rule in builtin.values()}
        name = names.pop() if len(names) == 1 else EACH_OWN
        twins = rules.pop(name, builtin)
        if any(twins[task].criterion.hash != builtin[task].criterion.hash for task in tasks):
            raise InputError(f"{name!r} is the rollouts' own criterion. Give yours another name.")
        rules = {name: twins, **rules}
    scalable = [name for name, by in rules.items() if any(r.tolerances for r in by.values())]
    if scales and not scalable:
        raise InputError("--scale needs a criterion with a tolerance on a distance or an angle.")
    for scale in scales or (USUAL_SCALES if scalable and not criteria.entries else ()):
        suffix = f" x{check_scale(scale):g}"
        if (name := scalable[0] + suffix) in rules:
            raise InputError(f"Two criteria would be named {name!r}. Give each scale once.")
        rules[name] = {
            task: rule.loosened(float(scale), rule.criterion.name + suffix)
            for task, rule in rules[scalable[0]].items()
        }
    if len(rules) > MAX_CRITERIA:
        raise InputError(f"There are {len(rules)} criteria, and the limit is {MAX_CRITERIA}.")
    return rules


def described(rule: Rule) -> RuleRecord:
    """A rule as rescore.json holds it."""
    criterion = rule.criterion
    return {
        "name": criterion.name,
        "condition": criterion.condition,
        "when": criterion.when,
        "steps": criterion.steps,
        "hash": criterion.hash,
        "clauses": [dataclasses.asdict(clause) for clause in rule.clauses],
    }
