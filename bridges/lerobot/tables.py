"""Parquet tables that are larger than memory, and their columns as NumPy arrays."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wamprobe_jax.core.errors import InputError

ROW_GROUP_BYTES = 8_000_000


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in any failure to read it."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Copy or build the dataset again.") from None
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise InputError(f"{path} is cut or damaged: {' '.join(str(error).split())}") from None


class Rows:
    """Parquet files as one table, of which one row group for each column stays in memory."""

    def __init__(self, *paths: Path) -> None:
        self.paths = paths
        self._groups: list[tuple[Path, Any, int]] = []
        self._held: dict[str, tuple[int, pa.Array]] = {}
        for path in paths:
            with reading(path):
                footer = pq.read_metadata(path)
            self._groups += [(path, footer, group) for group in range(footer.num_row_groups)]
        sizes = [footer.row_group(group).num_rows for _, footer, group in self._groups]
        self._starts = np.cumsum([0, *sizes])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def files(self, rows: np.ndarray) -> list[Path]:
        """The files that hold these rows."""
        return sorted({self._groups[owner][0] for owner in np.unique(self._owners(rows))})

    def column(self, name: str) -> pa.Array:
        return pa.concat_arrays([self._group(name, owner) for owner in range(len(self._groups))])

    def take(self, name: str, rows: np.ndarray) -> pa.Array:
        """A column at these rows, which may repeat and come in any order."""
        owners = self._owners(rows)
        if not len(rows):
            return self._group(name, 0)[:0]
        order = np.argsort(owners, kind="stable")
        groups, firsts = np.unique(owners[order], return_index=True)
        pieces = [
            self._group(name, owner).take(own - self._starts[owner])
            for owner, own in zip(groups, np.split(rows[order], firsts[1:]), strict=True)
        ]
        with reading(self.paths[0]):
            joined = pa.concat_arrays(pieces)
        return joined if (np.diff(owners) >= 0).all() else joined.take(np.argsort(order))

    def _owners(self, rows: np.ndarray) -> np.ndarray:
        if not len(self) or (len(rows) and not 0 <= rows.min() <= rows.max() < len(self)):
            raise InputError(f"{self.paths[-1]} has fewer rows than the dataset's index lists.")
        return np.searchsorted(self._starts, rows, side="right") - 1

    def _group(self, name: str, owner: int) -> pa.Array:
        if self._held.get(name, (None,))[0] != owner:
            path, footer, group = self._groups[owner]
            with reading(path), pq.ParquetFile(path, metadata=footer) as file:
                if name not in file.schema_arrow.names:
                    raise InputError(f"{path} has no column {name!r}.")
                table = file.read_row_group(group, columns=[name], use_threads=False)
            self._held[name] = owner, table.column(name).combine_chunks()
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


def parquet_writer(path: Path, schema: pa.Schema, counters: Sequence[str] = ()) -> Any:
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
