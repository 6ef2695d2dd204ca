"""Finds the table inside a JSON document, such as LeRobot's `eval_info.json`."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import MAX_JSON_NESTING
from wamprobe_jax.storage.user_tables.table import fold

_SAMPLED_RECORDS = _INHERITED_VALUES = 100
_LEROBOT_LISTS = {"sum_rewards": "sum_reward", "max_rewards": "max_reward", "successes": "success"}
Values = dict[str, Any]


class _Place(NamedTuple):
    """Where a table lies, and how. Tables at one place in the items of a list are one table."""

    keys: tuple[str, ...]
    shape: str


class _Part(NamedTuple):
    place: _Place
    rows: Iterable[Any]
    outer: Values
    """The plain values of the objects around it, which hold for each of its rows."""


def _check_depth(path: Path, depth: int) -> None:
    if depth > MAX_JSON_NESTING:
        raise InputError(f"{path} nests deeper than {MAX_JSON_NESTING} levels.")


def flattened(path: Path, record: Values, depth: int = 1) -> Values:
    """The record, with each value of its inner objects also under `outer.inner`."""
    if dict not in map(type, record.values()):
        return record
    _check_depth(path, depth + 1)
    inner = {
        f"{key}.{name}": value
        for key, nested in record.items()
        if isinstance(nested, dict)
        for name, value in flattened(path, nested, depth + 1).items()
    }
    return {**record, **inner}


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _lerobot_episodes(document: Values) -> list[Values] | None:
    """The episodes of `eval_info.json`, under the same names for both of its layouts.

    The older has a record for each episode. The newer has, for each task, a list for each value.
    """
    try:
        if "aggregated" in document:
            return [
                {"episode": episode["episode_ix"], **episode} for episode in document["per_episode"]
            ]
        episodes = []
        for task in document["per_task"]:
            ids = {key: task[key] for key in ("task_group", "task_id")}
            ids["task"] = "{task_group}/{task_id}".format(**ids)
            lists = {key: task["metrics"][key] for key in _LEROBOT_LISTS if key in task["metrics"]}
            for number, values in enumerate(zip(*lists.values(), strict=True)):
                plural = dict(zip(lists, values, strict=True))
                singular = {_LEROBOT_LISTS[key]: value for key, value in plural.items()}
                episodes.append(
                    {**ids, "episode": number, "episode_ix": number} | singular | plural
                )
        return episodes or None
    except (KeyError, TypeError, ValueError):
        return None


def _by_columns(columns: Values) -> Iterator[Values]:
    for row in zip(*columns.values(), strict=True):
        yield dict(zip(columns, row, strict=True))


def _by_column_and_key(columns: dict[str, Values]) -> Iterator[Values]:
    for key in dict.fromkeys(key for column in columns.values() for key in column):
        yield {name: column.get(key) for name, column in columns.items()}


def _tables_of_object(node: Values) -> Iterator[tuple[str, Iterable[Any]]]:
    """The ways in which an object is itself a table, which include those that pandas writes."""
    lists = {
        key: value
        for key, value in node.items()
        if isinstance(value, list) and not _is_records(value)
    }
    names, rows = lists.get("columns", ()), lists.get("data", ())
    if rows and all(isinstance(row, list) and len(row) == len(names) for row in rows):
        yield "rows", (dict(zip(map(str, names), row, strict=True)) for row in rows)
        return
    by_length: dict[int, Values] = {}
    for key, cells in lists.items():
        by_length.setdefault(len(cells), {})[key] = cells
    for length, columns in by_length.items():
        if length:
            yield f"lists {', '.join(list(columns)[:5])}", _by_columns(columns)
    if node and all(isinstance(value, dict) for value in node.values()):
        yield "objects", ({"key": key, **value} for key, value in node.items())
        yield "columns", _by_column_and_key(node)


def _parts(path: Path, node: Any, keys: tuple[str, ...], outer: Values) -> Iterator[_Part]:
    """Every way in which this node, or anything below it, is part of a table."""
    _check_depth(path, len(keys) + 1)
    if _is_records(node):
        yield _Part(_Place(keys, "records"), node, outer)
        # A list of numbers in a record is a cell, such as a position. One of records is a table.
        early = (item for item in node[:_SAMPLED_RECORDS] if isinstance(item, dict))
        deeper = {key: None for item in early for key in item if _is_records(item[key])}
        for key, record in itertools.product(deeper, node):
            if isinstance(record, dict):
                yield from _parts(path, record.get(key), (*keys, key), outer | _plain(record))
    elif isinstance(node, dict):
        outer = outer | _plain(node)
        for shape, rows in _tables_of_object(node):
            yield _Part(_Place(keys, shape), rows, outer)
        for key, value in node.items():
            if isinstance(value, dict | list):
                yield from _parts(path, value, (*keys, key), outer)


def _plain(node: Values) -> Values:
    """Its first plain values, since they are copied into every row below."""
    items = (item for item in node.items() if not isinstance(item[1], dict | list))
    return dict(itertools.islice(items, _INHERITED_VALUES))


def _matches(path: Path, rows: Iterable[Any], wanted: set[str]) -> set[str]:
    """The wanted names under which these rows hold a value."""
    records = (flattened(path, row) for row in rows if isinstance(row, dict))
    items = (item for record in records for item in record.items())
    keys = {key for key, value in items if not isinstance(value, dict) and not _is_records(value)}
    return wanted & {fold(name) for key in keys for name in (key, key.rpartition(".")[2])}


def _rows(parts: Sequence[_Part]) -> Iterator[Any]:
    for part in parts:
        for row in part.rows:
            yield part.outer | row if part.outer and isinstance(row, dict) else row


def _name(place: _Place) -> str:
    return f"the {place.shape}" + (f" under {'.'.join(place.keys)!r:.80}" if place.keys else "")


def find_records(
    path: Path, document: Any, hints: Sequence[str]
) -> tuple[Iterable[Any], list[str]]:
    """The rows of the table that has the most of `hints`, and a note that says where it is."""
    if isinstance(document, dict) and (episodes := _lerobot_episodes(document)):
        return episodes, []
    wanted = set(map(fold, hints))
    tables: dict[_Place, list[_Part]] = {}
    fits: dict[_Place, tuple[int, bool, int, int]] = {}
    for part in _parts(path, document, (), {}):
        if part.place not in tables:
            rest = iter(part.rows)
            early = list(itertools.islice(rest, _SAMPLED_RECORDS))
            part = part._replace(rows=itertools.chain(early, rest))
            in_rows = _matches(path, early, wanted)
            every = in_rows | _matches(path, [part.outer], wanted) if in_rows else in_rows
            # An object of objects is as often a summary of each thing, or holds the real tables.
            is_listed = part.place.shape not in ("objects", "columns")
            fits[part.place] = (
                len(every),
                is_listed,
                -len(part.place.keys),
                0 if in_rows else len(early),
            )
        tables.setdefault(part.place, []).append(part)
    best = max(fits, key=fits.__getitem__, default=None)
    is_one_record = isinstance(document, dict) and wanted <= set(map(fold, document))
    if best is None or (is_one_record and fits[best][0] < len(wanted) and _plain(document)):
        return document if isinstance(document, list) else [document], []
    # A list that only some records fill, as of collisions, would leave the other records out.
    is_in_doubt = isinstance(document, list) and best.keys and fits[best][0] < len(wanted)
    if is_in_doubt and not all(
        isinstance(record, dict) and record.get(best.keys[0]) for record in document
    ):
        return document, []
    rivals = [place for place in fits if fits[place] == fits[best]]
    if fits[best][0] and len(rivals) > 1:
        raise InputError(
            f"{path} holds several tables with these columns, such as {_name(rivals[0])} and "
            f"{_name(rivals[1])}. Save one, or one list of records with a key for each group."
        )
    return _rows(tables[best]), [f"Read {_name(best)}."] if len(tables) > 1 else []
