"""Columns whose cells are lists of numbers, such as positions: real lists, or lists as text."""

import dataclasses
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.tables import reading
from wamprobe_jax.storage.user_tables.table import Cells, UserTable
from wamprobe_jax.storage.user_tables.values import (
    bad_cell,
    decoded,
    is_missing,
    is_text,
    read_values,
)

# As Python, NumPy, JAX, PyTorch and R print one. A lone `(0.5)` is an accountant's minus.
_WRITTEN_LIST = (
    r"(?s)^\s*(?:"
    r"(?:(?:[aA]rray|tensor)\()?\[(?P<square>[^\[\]]*)\](?:,\s*\w+=.*\)|\))?"
    r"|c\((?P<vector>.*)\)"
    r"|\((?P<tuple>.*,.*)\)"
    r")\s*$"
)
_SCALAR_CALL = r"np\.\w+\(([^()]*)\)"


def _from_text(table: UserTable, name: str, texts: pa.Array) -> pa.Array:
    """Split cells such as "[0.5, 0.4]" into lists of their entries' text."""
    matches = pc.extract_regex(texts, _WRITTEN_LIST)
    is_other = pc.and_(matches.is_null(), pc.invert(is_missing(texts)))
    if (row := pc.index(is_other, True).as_py()) >= 0:
        raise bad_cell(table, name, row, "is not a list like the first, such as [0.5, 0.4].")
    inside = pc.binary_join_element_wise(*matches.flatten(), pa.scalar("", texts.type))
    if pc.any(pc.match_substring(inside, "np.")).as_py():
        inside = pc.replace_substring_regex(inside, _SCALAR_CALL, r"\1")
    inside = pc.ascii_trim(inside, " \t\r\n,")
    inside = pc.if_else(pc.equal(inside, ""), None, inside)
    # With semicolons between the entries, commas are decimal.
    for separator in ";,":
        if pc.any(pc.match_substring(inside, separator)).as_py():
            return pc.split_pattern(inside, separator)
    return pc.ascii_split_whitespace(inside)


def _length(cell: object) -> int:
    """How many entries a cell has: 0 if it is empty, and -1 if it is no list."""
    if isinstance(cell, list):
        return len(cell)
    return 0 if cell is None else -1


def _entries(table: UserTable, name: str) -> tuple[Cells, np.ndarray] | None:
    """All entries in one column, and each cell's length, or -1 if it is no list."""
    column = table.columns[name]
    if isinstance(column, list):
        if any(isinstance(cell, list) for cell in column):
            lengths = list(map(_length, column))
            return [x for cell in column if isinstance(cell, list) for x in cell], np.array(lengths)
        if not set(map(type, column)) <= {str, type(None)}:
            return None
        column = pa.chunked_array([column], pa.large_string())
    column = decoded(column)
    if is_text(column.type):
        filled = (chunk.filter(pc.invert(is_missing(chunk))) for chunk in column.chunks)
        first = next((chunk[0].as_py() for chunk in filled if len(chunk)), "")
        if not re.match(_WRITTEN_LIST, first):
            return None
        texts = column.cast(pa.large_string()).combine_chunks()
        column = pa.chunked_array([_from_text(table, name, texts)])
    elif not hasattr(column.type, "value_field"):
        return None
    return pc.list_flatten(column), pc.list_value_length(column).fill_null(0).to_numpy()


def read_components(
    table: UserTable, name: str, *, most: int, decimal: str | None = None
) -> list[np.ndarray]:
    """A column as one float64 array, or one for each of up to `most` entries of its lists."""
    with reading(table.path):
        listed = _entries(table, name)
    if listed is None or listed[1].max() < 1:
        return [read_values(table, name, decimal=decimal)]
    entries, lengths = listed
    size = lengths[(lengths > 0).argmax()]
    if (is_odd := (lengths != 0) & ((lengths != size) | (size > most))).any():
        raise InputError(
            f"{table.path}, {table.place(int(is_odd.argmax()))}, column {name!r}: every cell needs "
            f"a list of the same length, at most {most}. The first has {size} entries."
        )
    rows = np.flatnonzero(lengths)
    positions = np.asarray(table.positions)[rows].repeat(size)
    # Programs print a list with decimal points, whatever the rest of the file uses.
    flat = dataclasses.replace(table, columns={name: entries}, positions=positions, delimiter=None)
    early = entries[:100] if isinstance(entries, list) else entries[:100].to_pylist()
    mark = decimal if any("," in str(entry) for entry in early) else None
    values = np.full((size, len(lengths)), np.nan)
    values[:, rows] = read_values(flat, name, decimal=mark).reshape(-1, size).T
    return list(values)
