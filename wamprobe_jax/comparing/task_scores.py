"""Anyone's table of results as each algorithm's `[runs, tasks]` scores, normalised if asked."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wamprobe_jax.comparing.table_groups import Group, listed, read_ids, split_groups
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.user_tables import UserTable, read_table
from wamprobe_jax.storage.user_tables.labels import read_labels
from wamprobe_jax.storage.user_tables.table import fold
from wamprobe_jax.storage.user_tables.values import read_values

MAX_CELLS = 100_000
"""Of one algorithm's runs by tasks."""
BY_RANGE = "range"
_REFERENCE_COLUMNS = (("low", "high"), ("random", "human"))


class Columns(NamedTuple):
    """Which of the table's columns hold what."""

    value: str
    task: str
    algorithm: str | None = None
    run: str | None = None


class TaskScores(NamedTuple):
    """Every algorithm's scores on the tasks that all of them have."""

    tasks: list[str]
    scores: dict[str, np.ndarray]
    """Each algorithm's `[runs, tasks]`, with NaN where a task has fewer runs than another."""
    left_out: dict[str, list[str]]
    """Each task that is not among `tasks`, with the algorithms that have no score for it."""


def read_task_scores(
    path: Path,
    columns: Columns,
    notes: list[str],
    *,
    normalise: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> TaskScores:
    """The scores on the tasks that all algorithms have, whatever the order of the rows.

    `normalise` is "range", or a table of each task's scores that count as 0 and as 1.
    """
    names = [name for name in columns if name is not None]
    if len(set(map(fold, names))) < len(names):
        raise InputError("--value, --task, --by and --run must name different columns.")
    table = read_table(path, names, encoding=encoding)
    values = read_values(table, columns.value, decimal=decimal)
    notes += table.notes
    labels = columns.algorithm, None, columns.task
    groups = split_groups(table, values, columns.value, labels, notes)
    if columns.run is not None:
        _refuse_repeated_runs(table, columns, ~np.isnan(values))
    tasks, left_out = _shared_tasks(path, groups, notes)
    scores = {group.name: _by_task(path, group, tasks) for group in groups}
    if normalise == BY_RANGE:
        pooled = np.concatenate(list(scores.values()))
        low, high = np.nanmin(pooled, 0), np.nanmax(pooled, 0)
        if flat := _quoted(tasks[low == high]):
            notes.append(f"All runs score alike on {flat}, so they count as 0 there.")
        span = np.where(high > low, high - low, 1)
        scores = {name: (raw - low) / span for name, raw in scores.items()}
    elif normalise is not None:
        low, high = _references(Path(normalise), columns.task, tasks, notes, decimal, encoding)
        scores = {name: (raw - low) / (high - low) for name, raw in scores.items()}
    return TaskScores(tasks.tolist(), scores, left_out)


def _quoted(names: Sequence[str] | np.ndarray) -> str:
    return listed([repr(name) for name in names])


def _refuse_repeated_runs(table: UserTable, columns: Columns, has_value: np.ndarray) -> None:
    """Raise InputError if one run of a task has several scores."""
    labels = [read_labels(table, name) for name in columns[1:] if name is not None]
    codes = np.stack([label.indices.to_numpy() for label in labels], axis=1)
    for label, column in zip(labels, codes.T, strict=True):
        has_value = has_value & (label.dictionary.to_numpy(zero_copy_only=False) != "")[column]
    rows = np.flatnonzero(has_value)
    rows = rows[np.lexsort(codes[rows].T)]
    if len(repeats := np.flatnonzero((codes[rows[1:]] == codes[rows[:-1]]).all(1))):
        first, second = rows[repeats[0] : repeats[0] + 2].tolist()
        task, run = (labels[place][first].as_py() for place in (0, -1))
        raise InputError(
            f"{table.path}: run {run!r} of task {task!r} has several scores ({table.place(first)} "
            f"and {table.place(second)}). Give each run one row: average its episodes, keep one "
            "checkpoint, and name the algorithms with --by."
        )


def _shared_tasks(
    path: Path, groups: Sequence[Group], notes: list[str]
) -> tuple[np.ndarray, dict[str, list[str]]]:
    """The tasks that all groups have, and for each other task the groups that lack it.

    Aggregates over different tasks cannot be compared, so a task counts for all or for none.
    """
    known = {group.name: set(np.asarray(group.clusters)) for group in groups}
    if empty := [name for name, tasks in known.items() if not tasks]:
        raise InputError(f"{path} has no score for {_quoted(empty)}. Remove those rows.")
    lacking = {
        task: [name for name, tasks in known.items() if task not in tasks]
        for task in sorted(set().union(*known.values()))
    }
    left_out = {task: names for task, names in lacking.items() if names}
    described = listed([f"{task!r} (not {_quoted(names)})" for task, names in left_out.items()])
    if len(left_out) == len(lacking):
        raise InputError(f"{path}: no task has a score of every algorithm: {described}.")
    if left_out:
        notes.append(f"Left out {len(left_out):,} task(s) that not all were run on: {described}.")
    return np.array([task for task in lacking if task not in left_out], object), left_out


def _by_task(path: Path, group: Group, tasks: np.ndarray) -> np.ndarray:
    """A group's `[runs, tasks]` scores. Its rows are in order of their task, as `tasks` is."""
    labels = np.asarray(group.clusters)
    starts, stops = (np.searchsorted(labels, tasks, side) for side in ("left", "right"))
    runs = int((stops - starts).max())
    if runs * len(tasks) > MAX_CELLS:
        raise InputError(
            f"{path}: {group.name!r} has up to {runs:,} runs of {len(tasks):,} tasks, and the "
            f"limit is {MAX_CELLS:,} in all. A row should be a whole run, not an episode."
        )
    rows = starts[None] + np.arange(runs)[:, None]
    return np.where(rows < stops[None], group.values.take(rows, mode="clip"), np.nan)


def _references(
    path: Path,
    task: str,
    tasks: np.ndarray,
    notes: list[str],
    decimal: str | None,
    encoding: str | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each task's scores that count as 0 and as 1."""
    if not path.exists():
        raise InputError(f"--normalise takes {BY_RANGE!r} or a table, and {path} does not exist.")

    def choose(header: Sequence[str]) -> list[str]:
        for pair in _REFERENCE_COLUMNS:
            if set(pair) <= set(map(fold, header)):
                return [task, *pair]
        raise InputError(f"{path} needs the columns {task!r}, 'low' and 'high'.")

    table = read_table(path, [task], encoding=encoding, choose=choose)
    notes += table.notes
    low, high = (
        read_values(table, column, decimal=decimal) for column in table.columns if column != task
    )
    ids = read_ids(table, task)
    names = ids.names[ids.codes]
    rows: dict[str, int] = {}
    for row in np.flatnonzero(np.isin(names, tasks) & ~np.isnan(low - high)).tolist():
        if rows.setdefault(names[row], row) != row:
            raise InputError(f"{path}: {table.place(row)} repeats the task {names[row]!r}.")
        if low[row] == high[row]:
            raise InputError(f"{path}: {table.place(row)} has the same score for 0 and for 1.")
    if missing := [name for name in tasks if name not in rows]:
        raise InputError(f"{path} lacks one or both reference scores of {_quoted(missing)}.")
    order = [rows[name] for name in tasks]
    return low[order], high[order]
