"""Excel workbooks, through openpyxl. A formula gives the value that Excel saved, and never runs."""

import contextlib
import itertools
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from wamprobe_jax.core.errors import InputError, require
from wamprobe_jax.storage.archives import ARCHIVE_ERRORS
from wamprobe_jax.storage.user_tables import layout
from wamprobe_jax.storage.user_tables.table import Chooser, UserTable, chosen_columns

MAX_UNPACKED_BYTES = 250_000_000
MAX_CELLS = 50_000_000
_EXCEL_ROWS = 2**20


class _Header(NamedTuple):
    fit: tuple[int, int, int]
    sheet: Any
    row: int
    cells: list[str]


def _texts(cells: Sequence[Any]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells]


def _rows(sheet: Any) -> Iterator[tuple[int, Sequence[Any]]]:
    """The rows that are not empty, with their numbers."""
    # Some programs state a wrong size, past which openpyxl would read nothing.
    sheet.reset_dimensions()
    count = 0
    for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > _EXCEL_ROWS:
            raise ValueError("it has more rows than Excel allows")
        if (count := count + len(cells)) > MAX_CELLS:
            raise InputError(
                f"The sheet {sheet.title!r} spans over {MAX_CELLS:,} cells. Save it as CSV."
            )
        if cells.count(None) < len(cells) and "".join(_texts(cells)).strip():
            yield number, cells


def _header(sheet: Any, hints: Sequence[str]) -> _Header | None:
    early = itertools.islice(_rows(sheet), layout.MAX_TITLE_ROWS + 1)
    texts = ((number, _texts(cells)) for number, cells in early)
    headers = (
        _Header(layout.header_fit(cells, hints), sheet, number, cells) for number, cells in texts
    )
    return max(headers, key=lambda header: header.fit, default=None)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Open a workbook for its values, and name the file in any failure to read it."""
    openpyxl = require("openpyxl", extra="xlsx")
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            # They are about styles and other things that only matter when saving.
            warnings.filterwarnings("ignore", module="openpyxl")
            size = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
            if size > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path} unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB. Save it as CSV."
                )
            yield openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    except InputError:
        raise
    except (*ARCHIVE_ERRORS, AttributeError) as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {path}: {reason}.") from None
        raise InputError(f"{path} is cut, damaged or not a workbook: {error!s:.200}.") from None


def read_workbook(path: Path, hints: Sequence[str], choose: Chooser) -> UserTable:
    """The first visible sheet of those that have the most of `hints`."""
    with _opened(path) as workbook:
        visible = (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible")
        headers = [header for sheet in visible if (header := _header(sheet, hints))]
        if not headers:
            raise InputError(f"{path} is empty.")
        header = max(headers, key=lambda candidate: candidate.fit[0])
        indices = chosen_columns(path, header.cells, choose)
        columns: dict[str, Any] = {name: [] for name in indices}
        start = next(index for index, cell in enumerate(header.cells) if cell.strip())
        numbers, first_cells = [], []
        for number, row in _rows(header.sheet):
            cells = [*row, *[None] * (len(header.cells) - len(row))]
            texts = _texts(cells)
            if number > header.row and not layout.is_filler(texts, header.cells):
                for name, index in indices.items():
                    columns[name].append(cells[index])
                numbers.append(number)
                first_cells.append(texts[0] or texts[start])
    table = UserTable(path, columns, numbers, "row")
    if others := [repr(other.sheet.title) for other in headers if other is not header]:
        table.notes.append(
            f"Read the sheet {header.sheet.title!r}, and left out {', '.join(others[:10])}. To "
            "read another, hide this one, or save that one as CSV."
        )
    layout.drop_total(table, pa.chunked_array([first_cells], pa.string()))
    return table
