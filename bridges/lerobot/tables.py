"""Parquet tables that are larger than memory, and their columns as NumPy arrays."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.rows import locate
from wamprobe_jax.storage.tables import reading

ROW_GROUP_BYTES = 8_000_000
_LFS_POINTER = b"version https://git-lfs"
Kind = Literal[
    "whole numbers",
    "numbers",
    "lists of numbers",
    "true or false",
    "text",
    "lists of text",
    "bytes",
    "lists of bytes",
    "images",
]


def is_downloaded(path: Path) -> bool:
    """False if the file is absent, or is the pointer that a clone without Git LFS leaves."""
    if not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) != _LFS_POINTER


def _kinds(stored: pa.DataType) -> set[str]:
    """All that a column of this type can serve as."""
    stored = getattr(stored, "storage_type", stored)
    if hasattr(stored, "value_field"):
        inner = _kinds(stored.value_type)
        lists = {f"lists of {kind}" for kind in inner & {"text", "bytes"}}
        return lists | (inner & {"lists of numbers"})
    if pa.types.is_struct(stored):
        content = [field.type for field in stored if field.name == "bytes"]
        return {"images"} if len(content) == 1 and "bytes" in _kinds(content[0]) else set()
    tests = {
        pa.types.is_integer: {"whole numbers", "numbers", "lists of numbers"},
        pa.types.is_floating: {"numbers", "lists of numbers"},
        pa.types.is_boolean: {"true or false", "lists of numbers"},
        **{test: {"text"} for test in (pa.types.is_string, pa.types.is_large_string)},
        **{test: {"bytes"} for test in (pa.types.is_binary, pa.types.is_large_binary)},
    }
    return next((kinds for test, kinds in tests.items() if test(stored)), set())


_EMPTY_AS = {
    "whole numbers": pa.int64(),
    "numbers": pa.float64(),
    "true or false": pa.bool_(),
    "text": pa.string(),
    "bytes": pa.binary(),
}


def _as_kind(column: pa.Array, kind: Kind) -> pa.Array | None:
    """The column as a `kind`, or None if it holds something else.

    pandas may save labels as codes, and nulls with no type.
    """
    column.validate(full=True)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_null(column.type) and kind in _EMPTY_AS:
        column = column.cast(_EMPTY_AS[kind])
    return column if kind in _kinds(column.type) else None


class Rows:
    """Parquet files as one table, of which one row group for each column stays in memory.

    `kind_of` says what a column must hold, by its name.
    """

    def __init__(self, *paths: Path, kind_of: Callable[[str], Kind]) -> None:
        self.paths, self._kind_of = paths, kind_of
        self._groups: list[tuple[Path, pq.FileMetaData, int]] = []
        self._held: dict[str, tuple[int, pa.Array]] = {}
        for path in paths:
            if path.is_file() and not is_downloaded(path):
                raise InputError(f"{path} is a Git LFS pointer. Run `git lfs pull`.")
            with reading(path):
                footer = pq.read_metadata(path)
            counts = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
            if min(counts, default=0) < 0 or sum(counts) != footer.num_rows:
                raise InputError(f"{path} is cut or damaged: it counts its rows in two ways.")
            self._groups += [(path, footer, group) for group in range(footer.num_row_groups)]
        sizes = [footer.row_group(group).num_rows for _, footer, group in self._groups]
        self._starts = np.cumsum([0, *sizes])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def files(self, rows: np.ndarray) -> list[Path]:
        """The files that hold these rows."""
        return sorted({self._groups[owner][0] for owner in np.unique(self._locate(rows)[0])})

    def pieces(self, name: str) -> Iterator[pa.Array]:
        """A column, one row group at a time."""
        return (self._group(name, owner) for owner in range(len(self._groups)))

    def column(self, name: str) -> pa.Array:
        pieces = list(self.pieces(name))
        with reading(self.paths[0]):
            return pa.concat_arrays(pieces)

    def take(self, name: str, rows: np.ndarray) -> pa.Array:
        """A column at these rows, which may repeat and come in any order."""
        owners, within = self._locate(rows)
        if not len(rows):
            return self._group(name, 0)[:0]
        order = np.argsort(owners, kind="stable")
        groups, firsts = np.unique(owners[order], return_index=True)
        pieces = [
            self._group(name, owner).take(group_rows)
            for owner, group_rows in zip(groups, np.split(within[order], firsts[1:]), strict=True)
        ]
        with reading(self.paths[0]):
            joined = pa.concat_arrays(pieces)
        return joined if (np.diff(owners) >= 0).all() else joined.take(np.argsort(order))

    def _locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not len(self) or (len(rows) and not 0 <= rows.min() <= rows.max() < len(self)):
            raise InputError(f"{self.paths[-1]} has fewer rows than the dataset's index lists.")
        return locate(self._starts, rows)

    def _group(self, name: str, owner: int) -> pa.Array:
        """One row group of a column. The last one read of each column is kept."""
        if self._held.get(name, (None,))[0] != owner:
            path, footer, group = self._groups[owner]
            with reading(path), pq.ParquetFile(path, metadata=footer) as file:
                if (count := file.schema_arrow.names.count(name)) != 1:
                    raise InputError(f"{path} has {'a second' if count else 'no'} column {name!r}.")
                table = file.read_row_group(group, columns=[name], use_threads=False)
                stored, kind = table.column(name).combine_chunks(), self._kind_of(name)
                column = _as_kind(stored, kind)
            if column is None:
                raise InputError(f"{path}: {name} must hold {kind}, not {stored.type}.")
            if len(column) != footer.row_group(group).num_rows:
                raise InputError(f"{path} is cut or damaged: {name} lacks some rows.")
            self._held[name] = owner, column
        return self._held[name][1]


def values(column: pa.Array, *, empty: Any = None) -> np.ndarray:
    """A column's values in one flat array, through any lists, with `empty` in place of nulls."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    while hasattr(column.type, "value_field"):
        column = column.flatten()
    return (column if empty is None else column.fill_null(empty)).to_numpy(zero_copy_only=False)


def texts(column: pa.Array) -> np.ndarray:
    """A column of strings as NumPy text."""
    coded = column.fill_null("").dictionary_encode()
    return np.array(coded.dictionary.to_pylist(), np.str_)[coded.indices.to_numpy()]


def lists(flat: np.ndarray | pa.Array, sizes: np.ndarray) -> pa.Array:
    """A column whose rows are consecutive runs of `flat`."""
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(sizes)).astype(np.int32), pa.array(flat))


def row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small tables joined, since each row group costs metadata and starts compression afresh."""
    waiting, size = [], 0
    for table in tables:
        waiting.append(table)
        size += table.nbytes
        if size >= ROW_GROUP_BYTES:
            yield pa.concat_tables(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def parquet_writer(path: Path, schema: pa.Schema, counters: Sequence[str] = ()) -> pq.ParquetWriter:
    """A compressing writer. `counters` are integer columns that rise steadily."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        compression_level=9,
        use_dictionary=False,
        column_encoding=dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
    )


def write_tables(path: Path, tables: Iterable[pa.Table], counters: Sequence[str] = ()) -> None:
    """Write one or more tables of the same schema to one file."""
    groups = row_groups(tables)
    first = next(groups)
    with parquet_writer(path, first.schema, counters) as writer:
        for group in itertools.chain([first], groups):
            writer.write_table(group)
