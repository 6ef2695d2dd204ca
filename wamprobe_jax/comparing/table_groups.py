"""The rows of anyone's table of results, sorted into the groups to compare."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.user_tables import UserTable
from wamprobe_jax.storage.user_tables.labels import read_labels

MAX_GROUPS = 50
UNGROUPED = "all"
_LISTED = 10


class Group(NamedTuple):
    """The rows that have values, in an order that does not depend on the file's."""

    name: str
    values: np.ndarray
    ids: np.ndarray | None
    clusters: np.ndarray | None
    missing: int


class Labels(NamedTuple):
    """A column of labels, as codes, which sort and match much faster."""

    codes: np.ndarray
    names: np.ndarray

    @property
    def is_missing(self) -> np.ndarray:
        return (self.names == "")[self.codes]


def listed(items: Sequence[str] | np.ndarray, count: int | None = None) -> str:
    """The first few of `count` items as text, with how many more there are."""
    count = len(items) if count is None else count
    more = f" and {count - _LISTED:,} more" if count > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more


def _groups(table: UserTable, column: str | None) -> Labels:
    """Each row's group, coded in the file's order. Without a column, all are in one."""
    if column is None:
        return Labels(np.zeros(len(table.positions), int), np.array([UNGROUPED], object))
    labels = read_labels(table, column)
    return Labels(labels.indices.to_numpy(), labels.dictionary.to_numpy(zero_copy_only=False))


def read_ids(table: UserTable, column: str) -> Labels:
    """A column of ids, coded in sorted order, which does not depend on the file's."""
    labels = read_labels(table, column, is_id=True)
    order = pc.sort_indices(labels.dictionary).to_numpy()
    names = labels.dictionary.take(order).to_numpy(zero_copy_only=False)
    return Labels(np.argsort(order)[labels.indices.to_numpy()], names)


def split_groups(
    table: UserTable,
    values: np.ndarray,
    value: str,
    label_columns: tuple[str | None, str | None, str | None],
    notes: list[str],
    *,
    most: int = MAX_GROUPS,
) -> list[Group]:
    """Sort a table's rows into groups, and add a note on the rows that are left out.

    `values` is the column named `value`. `label_columns` names those of the groups, the pair ids
    and the clusters.
    """
    by = _groups(table, label_columns[0])
    ids, clusters = (
        None if column is None else read_ids(table, column) for column in label_columns[1:]
    )
    missing = {value: np.isnan(values)}
    for column, labels in zip(label_columns, (by, ids, clusters), strict=True):
        if column is not None and labels is not None:
            missing[column] = labels.is_missing | missing.get(column, False)
    usable = np.ones(len(values), bool)
    for name, empty in missing.items():
        if empty.all():
            raise InputError(f"{table.path}: every cell of the column {name!r} is empty.")
        if len(rows := np.flatnonzero(empty)):
            places = listed([table.place(row) for row in rows[:_LISTED].tolist()], len(rows))
            notes.append(f"Left out {len(rows):,} row(s) with {name!r} missing: {places}.")
        usable &= ~empty

    names = [name for name in by.names if name]
    if len(names) > most:
        raise InputError(
            f"{table.path}: --by gives {len(names):,} groups, and the limit is {most:,}. "
            "It should name what is compared, such as the model. Ids go with --pair."
        )
    spellings = [re.sub(r"\s|\W+$", "", unicodedata.normalize("NFKC", n).casefold()) for n in names]
    if alike := [repr(n) for n, s in zip(names, spellings, strict=True) if spellings.count(s) > 1]:
        notes.append(f"Kept apart groups that are spelt almost alike: {listed(alike)}.")

    order = np.lexsort(
        [values, *(labels.codes for labels in (ids, clusters) if labels is not None)]
    )
    groups = []
    for code in np.flatnonzero(by.names != ""):
        name, member = by.names[code], by.codes == code
        if ids is not None:
            _refuse_repeats(table, name, ids, np.flatnonzero(member & ~ids.is_missing))
        rows = order[(member & usable)[order]]
        group_ids, group_clusters = (
            None if labels is None else labels.names[labels.codes[rows]]
            for labels in (ids, clusters)
        )
        groups.append(
            Group(name, values[rows], group_ids, group_clusters, member.sum() - len(rows))
        )
    return groups


def _refuse_repeats(table: UserTable, group: str, ids: Labels, rows: np.ndarray) -> None:
    """Raise InputError if an id stands twice among a group's rows."""
    codes = ids.codes[rows]
    repeated = rows[np.bincount(codes)[codes] > 1]
    if len(repeated):
        distinct, firsts = np.unique(ids.codes[repeated], return_index=True)
        named = []
        for code in distinct[np.argsort(firsts)[:_LISTED]]:
            first, last = repeated[ids.codes[repeated] == code][[0, -1]]
            named.append(f"{ids.names[code]!r} ({table.place(first)} and {table.place(last)})")
        raise InputError(
            f"{table.path}: pair ids repeat within the group {group!r}: "
            f"{listed(named, len(distinct))}. Remove or average the repeats, or pair on a column "
            "that is unique within each group."
        )
