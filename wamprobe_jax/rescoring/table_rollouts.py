"""A user's table of episodes as rollouts: a row for each step, or for each episode's end."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from wamprobe_jax.bridges.lerobot.names import INFO
from wamprobe_jax.core.criteria.compiler import located
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.formulas import units
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.task import Criterion, Task
from wamprobe_jax.rescoring import table_fields
from wamprobe_jax.rescoring.criteria_files import Criteria, FieldSpec
from wamprobe_jax.rescoring.recordings import read_recording
from wamprobe_jax.rescoring.rollouts import Batch, Rollouts, Source
from wamprobe_jax.rescoring.table_fields import Columns, identifier
from wamprobe_jax.storage.user_tables import UserTable, read_table, table_name
from wamprobe_jax.storage.user_tables.labels import read_labels
from wamprobe_jax.storage.user_tables.values import read_values

# Each role, and the names that its column is known by.
ROLES = {
    "episode": ("episode", "episode_id", "episode_index"),
    "step": ("step", "timestep", "frame_index", "frame"),
    "model": ("model", "policy", "checkpoint"),
    "task": ("task", "task_name"),
    "success": ("success", "is_success"),
}
RECORDED = "recorded_success"
MAX_GROUPS = 10_000
_STEPS_PER_BATCH = 2**20
Values = Mapping[str, Sequence[np.ndarray]]


@dataclass(frozen=True)
class TableOptions:
    """How to read a user's table of episodes."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """The column for a role, where it has none of the usual names. `state` is for LeRobot."""
    by: Sequence[str] = ()
    """Columns of conditions, such as the wording, whose episodes are kept apart."""
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for role in self.columns:
            if role not in (*ROLES, "state"):
                raise unknown_name("role of a column", role, [*ROLES, "state"])


class _Choice:
    """Picks the columns to read, once the header is known."""

    def __init__(
        self, path: Path, criteria: Criteria, options: TableOptions, factors: Sequence[str]
    ) -> None:
        self._path = path
        self._criteria, self._options, self._factors = criteria, options, factors
        self.roles: dict[str, str] = {}
        self.by: list[str] = []
        self.fields: dict[str, Columns] = {}
        self.unread: list[str] = []

    def __call__(self, header: Sequence[str]) -> list[str]:
        named = {identifier(column): column for column in header}
        for role, usual in ROLES.items():
            default = next((named[name] for name in usual if name in named), None)
            if column := self._options.columns.get(role, default):
                self.roles[role] = column
        built_in = {"model", "task"} | ({"criterion"} - named.keys())
        others = (factor for factor in self._factors if factor not in built_in)
        self.by = list(dict.fromkeys([*self._options.by, *others]))
        if (models := self.roles.get("model")) in self._factors and models != "model":
            raise InputError(f"The column {models!r} names the models. Use --factor model.")
        offered = table_fields.discover(header)
        for word in self._criteria.words:
            with located(str(self._path)):
                columns = table_fields.columns_of(word, offered, self._criteria.fields.get(word))
            if columns:
                self.fields[word] = columns
        self.unread = [name for name in offered if name not in self.fields]
        read = (name for columns in self.fields.values() for name in columns.names)
        return list(dict.fromkeys([*self.roles.values(), *self.by, *read]))


def _coded(
    table: UserTable, column: str | None, default: str, *, is_id: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Each row's label as a number, and the labels in order of first appearance."""
    if column is None:
        return np.zeros(len(table.positions), np.int32), [default]
    coded = read_labels(table, column, is_id=is_id)
    codes, labels = coded.indices.to_numpy(), coded.dictionary.to_pylist()
    if "" in labels:
        _refuse(table, column, codes == labels.index(""), "is empty. Fill it in on every row.")
    return codes, labels


def _lookalikes(column: str, labels: Sequence[str]) -> Iterator[str]:
    """A warning for the first two labels that may be one, typed in two ways."""
    seen: dict[str, str] = {}
    for label in labels:
        folded = unicodedata.normalize("NFKC", label).casefold()
        key = re.sub(r"\s|(?<=\d)\.0+$|\.$", "", folded)
        if seen.setdefault(key, label) != label:
            yield f"In the column {column!r}, {seen[key]!r} and {label!r} are kept apart."
            return


def _late_starts(table: UserTable, rows: np.ndarray, starts: np.ndarray) -> Iterator[str]:
    """Where most episodes start at one step, the others may have lost rows to a mistyped label."""
    is_late = starts > starts.min()
    if 0 < is_late.sum() < len(starts) / 2:
        yield (
            f"{is_late.sum():,} episode(s) start after step {starts.min():g}, the first on "
            f"{table.place(int(rows[is_late].min()))}. They are judged on the rows that they have."
        )


def _refuse(table: UserTable, column: str, is_bad: np.ndarray, problem: str) -> None:
    """Raise InputError for the first row that `is_bad`, if there is one."""
    if is_bad.any():
        place = table.place(int(is_bad.argmax()))
        raise InputError(f"{table.path}, {place}, column {column!r} {problem}")


def _is_no_flag(values: np.ndarray) -> np.ndarray:
    return ~np.isin(values, (0, 1)) & ~np.isnan(values)


def _batches(
    values: Values, firsts: np.ndarray, lengths: np.ndarray, names: Collection[str]
) -> Iterator[Batch]:
    """Episodes of like length go together, so that padding at most doubles the work."""
    classes = np.ceil(np.log2(lengths))
    for alike in (np.flatnonzero(classes == size_class) for size_class in np.unique(classes)):
        steps = int(lengths[alike].max())
        size = max(1, _STEPS_PER_BATCH // steps)
        for places in (alike[start : start + size] for start in range(0, len(alike), size)):
            frames, ends = np.arange(steps)[None], lengths[places, None]
            rows = firsts[places, None] + np.minimum(frames, ends - 1)
            fields = {name: tuple(component[rows] for component in values[name]) for name in names}
            yield Batch(places, fields, rows.shape, frames < ends)


def _fields(
    table: UserTable, choice: _Choice, criteria: Criteria, decimal: str | None
) -> tuple[list[Field], dict[str, list[np.ndarray]], list[str]]:
    """Read the chosen fields: their descriptions, their values, and notes on assumptions."""
    fields, values, bare, unordered, notes, uses = [], {}, [], [], [], criteria.words
    for name, columns in choice.fields.items():
        spec = criteria.fields.get(name, FieldSpec())
        values[name], unit = table_fields.read_field(table, columns, spec, decimal)
        fields.append(Field(name, len(values[name]), unit=unit, scale=0.0))
        is_other = np.any([_is_no_flag(component) for component in values[name]], 0)
        if "flag" in uses[name]:
            remedy = f"or give a threshold, as in {{value: {name}, above: 0.5}}."
            _refuse(table, columns.names[0], is_other, f"must be true/false or 1/0, {remedy}")
        stated = (units.base_unit(spec.unit or header_unit) for header_unit in columns.units)
        if "condition" in uses[name] and any(base and base[1] != 1 for base in stated):
            notes.append(
                f"{name} is converted to {unit}, so a `condition` compares it with numbers in "
                f"{unit}. The other clauses take a unit."
            )
        if len(values[name]) == 4:
            if not columns.is_ordered and spec.order is None:
                unordered.append(name)
        elif not unit and is_other.any():
            bare.append(name)
    # No criterion names these. They are here for a misspelt field's error to list.
    fields += [Field(name, unit="", scale=0.0) for name in choice.unread if name != RECORDED]
    if bare:
        notes.append(
            f"The table gives no unit for {', '.join(bare)}, so lengths are taken as m and angles "
            "as rad. Give others in the header, or under `fields`."
        )
    if unordered:
        notes.append(
            f"As a quaternion, {', '.join(unordered)} is taken as (w, x, y, z). For the other "
            "order, put `order: xyzw` under `fields`."
        )
    return fields, values, notes


def _steps(table: UserTable, roles: Mapping[str, str], decimal: str | None) -> np.ndarray:
    """Each row's step, or 0 if the table has a row for each episode."""
    if "step" not in roles:
        return np.zeros(len(table.positions))
    if "episode" not in roles:
        raise InputError(
            f"{table.path} has steps, but no column of episodes. Name it: --column episode=NAME."
        )
    steps = read_values(table, roles["step"], decimal=decimal)
    _refuse(table, roles["step"], np.isnan(steps), "is empty. Fill it in on every row.")
    return steps


def read_episode_table(
    path: Path,
    benchmark: str,
    criteria: Criteria,
    options: TableOptions,
    factors: Sequence[str] = (),
) -> Source:
    """Read a table or a LeRobot dataset as rollouts.

    Only the columns that the criteria mention are read. `factors` may be columns too.
    """
    choice, decimal = _Choice(path, criteria, options, factors), options.decimal
    usual, state = (
        [name for spellings in ROLES.values() for name in spellings],
        options.columns.get("state"),
    )
    if (path / INFO).exists():
        table = read_recording(path, choice, state=state, reserved=usual)
    elif state:
        raise InputError(f"--column state is for a LeRobot dataset, and {path} is a table.")
    else:
        hints = [*usual, *options.columns.values(), *criteria.words]
        table = read_table(path, hints, encoding=options.encoding, choose=choice)
    roles, count = choice.roles, len(table.positions)
    fields, values, notes = _fields(table, choice, criteria, decimal)

    conditions = [_coded(table, roles.get("model"), table_name(path))]
    conditions += [_coded(table, column, "") for column in choice.by]
    conditions.append(_coded(table, roles.get("task"), benchmark, is_id=True))
    steps = _steps(table, roles, decimal)
    if "episode" in roles:
        episodes, names = _coded(table, roles["episode"], "", is_id=True)
    else:
        episodes = np.arange(count)
        names = [f"{path.name}, {table.place(row)}" for row in range(count)]
    order = np.lexsort([steps, episodes, *(codes for codes, _ in reversed(conditions))])
    is_new_group = np.any([np.diff(codes[order], prepend=-1) != 0 for codes, _ in conditions], 0)
    is_first = is_new_group | (np.diff(episodes[order], prepend=-1) != 0)
    strides = np.diff(steps[order], prepend=np.nan)
    if (is_repeat := ~is_first & (strides == 0)).any():
        earlier, row = order[is_repeat.argmax() - 1], order[is_repeat.argmax()]
        same = "episode and step" if "step" in roles else "episode"
        raise InputError(
            f"{path}: {table.place(earlier)} and {table.place(row)} have the same {same}. Name "
            "the column that tells them apart: --by NAME for a condition, or --column step=NAME, "
            "model=NAME or task=NAME."
        )
    firsts = np.flatnonzero(is_first)
    sizes = np.diff(firsts, append=count)
    starts, ends = steps[order[firsts]], steps[order[firsts + sizes - 1]]
    labelled = [roles.get("model"), *choice.by, roles.get("task"), roles.get("episode")]
    pairs = zip(labelled, [*(labels for _, labels in conditions), names], strict=True)
    warnings = [text for column, labels in pairs if column for text in _lookalikes(column, labels)]
    if sizes.max() > 1:
        lengths = ends - starts + 1
        warnings += _late_starts(table, order[firsts], starts)
    else:
        lengths = ends - starts.min() + 1
    skips = np.logical_or.reduceat(~is_first & (strides != 1), firsts)
    values = {
        name: [component[order] for component in components] for name, components in values.items()
    }

    recorded = success = None
    if "success" in roles:
        flags = read_values(table, roles["success"], decimal=decimal)
        _refuse(table, roles["success"], _is_no_flag(flags), "must be true/false or 1/0.")
        recorded = np.fmax.reduceat(flags[order], firsts).astype(np.float32)
        values[RECORDED] = [np.repeat(recorded, sizes)]
        fields = [column_field for column_field in fields if column_field.name != RECORDED]
        fields.append(Field(RECORDED, unit="", scale=0.0))
        success = Criterion("recorded", RECORDED)
    layout = Layout(tuple(fields), ActionSpec("unknown", (), (), ()))

    edges = [*np.flatnonzero(is_new_group[firsts]), len(firsts)]
    if len(edges) > MAX_GROUPS + 1:
        raise InputError(f"{path} has over {MAX_GROUPS:,} combinations of model, task and --by.")
    ids, rollouts = pa.array(names, pa.string()).take(episodes[order][firsts]), []
    with located(str(path)):
        tasks = {name: Task(name, layout, success=success) for name in conditions[-1][1]}
    for group in map(slice, edges, edges[1:]):
        row = order[firsts[group.start]]
        model, *levels, task = (labels[codes[row]] for codes, labels in conditions)
        rollouts.append(
            Rollouts(
                benchmark,
                model,
                tasks[task],
                ids[group],
                lengths[group],
                unstable=np.zeros(group.stop - group.start, bool),
                recorded=None if recorded is None else recorded[group],
                batches=functools.partial(_batches, values, firsts[group], sizes[group]),
                labels=dict(zip(choice.by, levels, strict=True)),
                is_table=True,
                has_every_step=bool(sizes[group].max() > 1 and not skips[group].any()),
            )
        )
    used = ", ".join(f"{role} is {column!r}" for role, column in roles.items() if column != role)
    notes = [*table.notes, *([f"The column for {used}."] if used else []), *notes]
    if "step" not in roles and criteria.entries:
        notes.append(
            "It has no steps, so it cannot show whether episodes stopped at their first success. "
            "If they did, no stricter criterion can be judged."
        )
    return Source(rollouts, *([f"{path}: {text}" for text in texts] for texts in (notes, warnings)))
