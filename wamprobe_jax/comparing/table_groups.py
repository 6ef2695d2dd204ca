"""The rows of anyone's table of results, sorted into the groups to compare."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.user_tables import UserTable
from wamprobe_jax.storage.user_tables_cells import read_labels

MAX_GROUPS = 50
UNGROUPED = "all"


class Group(NamedTuple):
    """The rows that have values, in an order that does not depend on the file's."""

    name: str
    values: np.ndarray
    ids: np.ndarray | None
    clusters: np.ndarray | None
    missing: int


def listed(items: Sequence[str] | np.ndarray, most: int = 10) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def split_groups(
    table: UserTable,
    values: np.ndarray,
    value: str,
    label_columns: tuple[str | None, str | None, str | None],
    notes: list[str],
) -> list[Group]:
    labels = {name: read_labels(table, name) for name in label_columns if name is not None}
    usable = np.ones(len(values), bool)
    for name, empty in {value: np.isnan(values), **{k: v == "" for k, v in labels.items()}}.items():
        if empty.all():
            raise InputError(f"{table.path}: every cell of the column {name!r} is empty.")
        if empty.any():
            places = listed([table.place(row) for row in np.flatnonzero(empty).tolist()])
            notes.append(f"Left out {empty.sum():,} row(s) with {name!r} missing: {places}.")
        usable &= ~empty

    by, ids, clusters = (None if name is None else labels[name] for name in label_columns)
    by = np.full(len(values), UNGROUPED, object) if by is None else by
    names = [name for name in dict.fromkeys(by) if name]
    if len(names) > MAX_GROUPS:
        raise InputError(
            f"{table.path}: --by gives {len(names):,} groups, and the limit is {MAX_GROUPS}. "
            "It should name what is compared, such as the model. Ids go with --pair."
        )
    spellings = [re.sub(r"\s|\W+$", "", unicodedata.normalize("NFKC", n).casefold()) for n in names]
    if alike := [repr(n) for n, s in zip(names, spellings, strict=True) if spellings.count(s) > 1]:
        notes.append(f"Kept apart groups that are spelt almost alike: {listed(alike)}.")

    # Sorted codes stand for the labels from here on, since they sort and match much faster.
    keys = [
        np.unique(column, return_inverse=True)[1]
        for column in (ids, clusters)
        if column is not None
    ]
    order = np.lexsort([values, *keys])
    groups = []
    for name in names:
        member = by == name
        if ids is not None:
            _refuse_repeats(table, name, ids, np.flatnonzero(member & (ids != "")))
        rows = order[(member & usable)[order]]
        own_ids, own_clusters = (None if x is None else x[rows] for x in (ids, clusters))
        groups.append(Group(name, values[rows], own_ids, own_clusters, member.sum() - len(rows)))
    return groups


def _refuse_repeats(table: UserTable, group: str, ids: np.ndarray, rows: np.ndarray) -> None:
    first: dict[str, int] = {}
    repeats = {ids[row]: row for row in rows if first.setdefault(ids[row], row) != row}
    if repeats:
        named = [
            f"{name!r} ({table.place(first[name])} and {table.place(row)})"
            for name, row in repeats.items()
        ]
        raise InputError(
            f"{table.path}: pair ids repeat within the group {group!r}: {listed(named)}. Remove "
            "or average the repeats, or pair on a column that is unique within each group."
        )
