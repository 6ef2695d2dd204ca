"""JSON Lines, and the records of a JSON document."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.user_tables.nested_json import find_records, flattened
from wamprobe_jax.storage.user_tables.table import (
    Chooser,
    UserTable,
    check_rows,
    find_column,
    fold,
    require_column,
)
from wamprobe_jax.storage.user_tables.text import Text, count_lines, lines_at, text_lines

_HEADER_RECORDS = 10_000
_LARGEST_EXACT = 2**53
_ARROW_TYPES = {
    frozenset({str}): pa.string(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}
_OBJECT_ON_EACH_LINE = re.compile(rb"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\S")
Record = tuple[int, dict[str, Any]]
"""A record's line or number, and its values."""


def _parse(path: Path, source: bytes | str, line: int | None = None) -> Any:
    """The whole document, or one line of it."""
    try:
        return json.loads(source)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too deeply nested or too long")
        remedy = " Write one object on each line." if line or cause == "Extra data" else ""
        raise InputError(
            f"{path}, line {line or getattr(error, 'lineno', 1)}: not valid JSON ({cause}).{remedy}"
        ) from error


def _records(path: Path, values: Iterable[tuple[int, Any]], word: str) -> Iterator[Record]:
    for position, value in values:
        if not isinstance(value, dict):
            raise InputError(f"{path}, {word} {position}: expected an object of named values.")
        yield position, flattened(path, value)


def _header(records: Iterable[Record]) -> list[str]:
    """The keys that hold values. Those that hold objects are listed by their inner keys."""
    items = (item for _, record in records for item in record.items())
    return list(dict.fromkeys(key for key, value in items if not isinstance(value, dict)))


def _find_key(path: Path, name: str, keys: Sequence[str]) -> str | None:
    index = find_column(path, name, keys)
    return None if index is None else keys[index]


def _full_name(path: Path, name: str, header: Sequence[str]) -> str:
    """The key as the file spells it. `success` stands for `info.success`, if no other ends so."""
    if alike := [key for key in header if fold(key) == fold(name)]:
        return alike[0] if len(alike) == 1 else name
    inner = [key for key in header if key.endswith(f".{name}")]
    if len(inner) > 1:
        raise InputError(f"{path}: {name!r} could be {inner[0]!r} or {inner[1]!r}. Give all of it.")
    return inner[0] if inner else name


def _collect(
    path: Path, records: Iterable[Record], names: Mapping[str, str], word: str
) -> UserTable:
    """The named columns, record by record, however each record spells its keys."""
    columns: dict[str, Any] = {name: [] for name in names}
    positions: list[int] = []
    layouts: dict[tuple[str, ...], list[str | None]] = {}
    for position, record in records:
        keys = tuple(record)
        if keys not in layouts:
            layouts[keys] = [_find_key(path, name, keys) for name in names.values()]
        for cells, key in zip(columns.values(), layouts[keys], strict=True):
            cells.append(None if key is None else record[key])
        positions.append(position)
        check_rows(path, len(positions))
    for slot, name in enumerate(names):
        if layouts and all(layout[slot] is None for layout in layouts.values()):
            require_column(path, name, sorted({key for keys in layouts for key in keys}))
    return UserTable(path, columns, positions, word)


def _parse_even_lines(
    path: Path, data: Text, line_count: int, early: Sequence[Record], names: Mapping[str, str]
) -> UserTable | None:
    """The lines by pyarrow, or None unless each column keeps one key and one plain type."""
    header, types = _header(early), {}
    for full in names.values():
        if full not in header or "." in full:
            return None
        kinds = frozenset(type(record.get(full)) for _, record in early) - {type(None)}
        if kinds not in _ARROW_TYPES:
            return None
        types[full] = _ARROW_TYPES[kinds]
    lines = memoryview(data)[: data.rfind(b"}") + 1]
    rest = data[len(lines) :]
    options = pyarrow.json.ParseOptions(
        explicit_schema=pa.schema(types), unexpected_field_behavior="ignore"
    )
    try:
        table = pyarrow.json.read_json(pa.BufferReader(lines), parse_options=options)
        table.validate(full=True)
    except pa.ArrowException:
        return None
    if rest.strip() or len(table) != line_count - count_lines(b"}" + rest) + 1:
        return None
    for key, column in zip(table.column_names, table.columns, strict=True):
        # As floats, two long ids could become one.
        if column.type == pa.float64() and (pc.max(pc.abs(column)).as_py() or 0) >= _LARGEST_EXACT:
            return None
        # A record that seems to lack the key may spell it another way.
        gaps = np.flatnonzero(column.is_null().to_numpy()) if column.null_count else np.zeros(0)
        others = (line for line in lines_at(lines, gaps) if f'"{key}": null' not in line)
        try:
            layouts = {tuple(json.loads(line)) for line in others}
        except (ValueError, TypeError, RecursionError):
            return None
        if any(_find_key(path, key, layout) not in (key, None) for layout in layouts):
            return None
    columns = {name: table[key] for name, key in names.items()}
    return UserTable(path, columns, range(1, len(table) + 1))


def read_json(
    path: Path, data: Text, hints: Sequence[str], choose: Chooser, *, is_lines: bool
) -> UserTable:
    """Read the chosen columns of JSON Lines, or of the table in a JSON document.

    `is_lines` says that a lone object is one record, and not a document that holds them.
    """
    is_list = data[:1000].lstrip().startswith(b"[")
    is_lines = not is_list and (is_lines or bool(_OBJECT_ON_EACH_LINE.match(data)))
    line_count, notes = count_lines(data), list[str]()
    if is_lines or not re.search(rb"\S", data):
        check_rows(path, line_count - 1)
        lines = enumerate(text_lines(data), 1)
        values = ((at, _parse(path, line.strip(), at)) for at, line in lines if line.strip())
        word, records = "line", _records(path, values, "line")
    else:
        rows, notes = find_records(path, _parse(path, data[:]), hints)
        word, records = "record", _records(path, enumerate(rows, 1), "record")
    early = list(itertools.islice(records, _HEADER_RECORDS))
    header = _header(early)
    # A key that holds an object is not offered, but is read if it is asked for.
    every_key = list(dict.fromkeys(key for _, record in early for key in record))
    names = {name: _full_name(path, name, every_key) for name in choose(header)}
    table = None
    if is_lines and early and names:
        table = _parse_even_lines(path, data, line_count, early, names)
    table = table or _collect(path, itertools.chain(early, records), names, word)
    check_rows(path, len(table.positions))
    table.notes += notes
    return table
