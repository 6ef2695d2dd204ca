"""A user's table in memory, its limits, and how a name finds its column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from wamprobe_jax.core.errors import InputError, unknown_name

MAX_TEXT_BYTES = 2**30
MAX_ROWS = 10_000_000
MAX_COLUMNS = 100_000
Chooser = Callable[[Sequence[str]], Sequence[str]]
"""Given the header, it names the columns to read."""
Cells: TypeAlias = pa.ChunkedArray | list[Any]
"""A column is a list where its cells may differ in type, as in JSON or a workbook."""


@dataclass
class UserTable:
    """Cells as the file holds them, under the names that they were asked for by."""

    path: Path
    columns: dict[str, Cells]
    positions: Any
    """Each row's line in a text file, or its number in a file that has no lines."""
    position_word: str = "line"
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)
    """What was left out or assumed, for the user to see."""

    def place(self, row: int) -> str:
        return f"{self.position_word} {self.positions[row]}"

    def cells(self, name: str) -> list[Any]:
        """A column as Python's values."""
        column = self.columns[name]
        return column if isinstance(column, list) else column.to_pylist()


def fold(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    return "_".join(name.casefold().replace("-", " ").split())


def find_column(path: Path, name: str, header: Sequence[str]) -> int | None:
    """Where the column `name` is, by its exact spelling or else folded. None if it is not there."""
    matches = [index for index, cell in enumerate(header) if cell.strip() == name]
    matches = matches or [index for index, cell in enumerate(header) if fold(cell) == fold(name)]
    if len(matches) > 1:
        raise InputError(f"{path} has {len(matches)} columns named {name!r}. Rename all but one.")
    return matches[0] if matches else None


def require_column(path: Path, name: str, header: Sequence[str]) -> int:
    """As `find_column`, but a missing column is an error."""
    index = find_column(path, name, header)
    if index is None:
        known = [cell.strip()[:60] for cell in header if cell.strip()]
        raise InputError(f"{path}: {unknown_name('column', name, known)}")
    return index


def chosen_columns(path: Path, header: Sequence[str], choose: Chooser) -> dict[str, int]:
    """Where each of the columns to read stands in the header."""
    names = choose([cell.strip() for cell in header if cell.strip()])
    return {name: require_column(path, name, header) for name in names}


def check_rows(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path} has over {MAX_ROWS:,} rows. Split it, or average it first.")
