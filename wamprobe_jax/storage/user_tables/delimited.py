"""CSV, TSV and R's tables.

pyarrow parses a table whose rows are each one line with every cell. It cannot pad a short row,
take a quote after a space or number the lines of a longer cell, so `csv` parses the others.
"""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.user_tables import layout
from wamprobe_jax.storage.user_tables.table import Chooser, UserTable, check_rows, chosen_columns
from wamprobe_jax.storage.user_tables.text import Text, count_lines, has_pair, lines_at, text_lines

_DELIMITERS = ("\t", ";", ",", "|")
_HEAD_BYTES = 2**22
_LINE_END = re.compile(rb"\r\n?|\n")
Row = tuple[int, list[str]]
"""A row's first line, and its cells."""


class _Header(NamedTuple):
    delimiter: str
    line: int
    cells: list[str]
    below: list[Row]
    """The first rows under it."""
    has_row_names: bool = False

    @property
    def columns(self) -> list[str]:
        """A name for each cell of a row, up to the last that has one."""
        width = max(index for index, cell in enumerate(self.cells) if cell.strip()) + 1
        return ([""] if self.has_row_names else []) + self.cells[:width]


class _Body(NamedTuple):
    columns: dict[int, pa.ChunkedArray]
    lines: Any
    remarks: Sequence[int] = ()
    """Lines of one cell, which are left out."""
    short: Sequence[int] = ()


def _rows(data: Text, delimiter: str, path: Path | None = None) -> Iterator[Row]:
    """The rows that are not empty. Without `path`, stop quietly at a fault."""
    reader = csv.reader(text_lines(data), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if path is not None:
            raise InputError(f"{path}, line {line}: {error}. Check its quotes.") from error


def _line_start(data: Text, line: int) -> int:
    if line == 1:
        return 0
    return next(itertools.islice(_LINE_END.finditer(data), line - 2, None)).end()


def _find_header(path: Path, head: bytes, hints: Sequence[str]) -> _Header:
    """The early row that has the most of `hints`, under any delimiter."""

    def candidates(delimiter: str) -> Iterator[_Header]:
        rows = list(itertools.islice(_rows(head, delimiter), 2 * layout.MAX_TITLE_ROWS))
        for at, (line, cells) in enumerate(rows[: layout.MAX_TITLE_ROWS + 1]):
            yield _Header(delimiter, line, cells, rows[at + 1 :])

    def fit(header: _Header) -> tuple[int, int, int]:
        return layout.header_fit(header.cells, hints)

    best = max(
        (header for mark in _DELIMITERS for header in candidates(mark)), key=fit, default=None
    )
    if best is None:
        raise InputError(f"{path} is empty.")
    # Spaces, R's default, also stand inside names and titles, so they are the last resort.
    spaced = None if fit(best)[0] else max(candidates(" "), key=fit, default=None)
    if spaced and spaced.below and (fit(spaced)[0] or len(best.cells) == 1):
        is_table = len(spaced.below[0][1]) - len(spaced.cells) in (0, 1)
        best = spaced if is_table and len(spaced.cells) > 1 else best
    return best._replace(has_row_names=_has_row_names(head, best))


def _has_row_names(head: bytes, header: _Header) -> bool:
    """Whether each row starts with a name that the header lacks, as R's `write.table` writes."""
    rows = [cells for _, cells in header.below if len(cells) > 1 and cells != header.cells]
    if {len(cells) for cells in rows} != {len(header.cells) + 1}:
        return False
    names = [cells[0] for cells in rows]
    if len(set(names)) < len(names) or not any(cells[-1].strip() for cells in rows):
        return False
    if any("\n" in cell for cell in rows[0]):  # more likely, a quote was left open
        return False
    is_numbered = all(name.isdecimal() for name in names)
    is_quoted = head.startswith(b'"', _line_start(head, header.below[0][0]))
    # A decimal comma that lacks its quotes also gives every row one cell more.
    may_be_split = header.delimiter == "," and all(
        re.search(r"(^|,)-?\d+,\d+%?(,|$)", ",".join(cells)) for cells in rows
    )
    return (is_numbered and is_quoted) if may_be_split else (is_numbered or is_quoted)


def _is_among(cells: pa.Array, texts: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_trim_whitespace(cells), texts)


def _fillers(body: memoryview, table: pa.Table, header: _Header) -> np.ndarray:
    """The rows that are empty or repeat the header. Only rows that look so are read in full."""
    rows = None
    for name in table.column_names:
        cells = table[name] if rows is None else table[name].take(rows)
        looks = pa.array(["", "".join(header.columns[int(name) :][:1]).strip()])
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            masks = pool.map(_is_among, cells.chunks, itertools.repeat(looks))
            matches = np.flatnonzero(pa.chunked_array(list(masks), pa.bool_()).to_numpy())
        rows = matches if rows is None else rows[matches]
        if not len(rows):
            break
    assert rows is not None
    whole = csv.reader(lines_at(body, rows), delimiter=header.delimiter, skipinitialspace=True)
    return rows[np.array([layout.is_filler(cells, header.cells) for cells in whole], bool)]


def _parse_even_rows(
    data: Text, line_count: int, header: _Header, wanted: Sequence[int]
) -> _Body | None:
    """The body by pyarrow, or None unless every row is one line with every cell."""
    if not header.below or len(header.below[0][1]) < len(header.columns):
        return None
    (first_line, first), delimiter = header.below[0], header.delimiter
    start, stop = _line_start(data, first_line), len(data)
    if len(first) > 1:  # remarks under the table have no delimiter
        stop = data.find(b"\n", data.rfind(delimiter.encode(), start)) + 1 or stop
    body, footer = memoryview(data)[start:stop], data[stop:]
    if b'"' in footer or (delimiter != " " and has_pair(body, b' "')):
        return None
    unnamed = [str(index) for index in range(len(header.columns), len(first))]
    read = [*map(str, wanted), *unnamed]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=list(map(str, range(len(first))))),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(read, pa.string()),
                include_columns=read,
            ),
        )
        count = len(table)
        if first_line - 1 + count + count_lines(footer) != line_count:
            return None
        fillers = _fillers(body, table, header)
    except (pa.ArrowInvalid, csv.Error):
        return None
    if any(pc.max(pc.binary_length(table[name])).as_py() for name in unnamed):
        return None
    lines: Any = range(first_line, first_line + count)
    if len(fillers):
        kept = np.delete(np.arange(count), fillers)
        table, lines = table.take(kept), kept + first_line
    remarks = [first_line + count + at - 1 for at, _ in _rows(footer, delimiter)]
    return _Body({index: table[str(index)] for index in wanted}, lines, remarks)


def _parse_uneven_rows(path: Path, data: Text, header: _Header, wanted: Sequence[int]) -> _Body:
    """The body by `csv`, which pads short rows and leaves out remarks."""
    delimiter, width = header.delimiter, len(header.columns)
    has_several = sum(bool(cell.strip()) for cell in header.cells) > 1
    columns: dict[int, list[str]] = {index: [] for index in wanted}
    lines, remarks, short = [], [], []
    for line, cells in _rows(data, delimiter, path):
        if line <= header.line or cells == header.cells:
            continue
        if len(cells) == 1 and has_several and "\n" not in cells[0]:
            remarks.append(line)
            continue
        # A quote that is never closed swallows the rest of the file into the row's last cell.
        last = cells[-1]
        unclosed = "\n" in last and delimiter in last and (len(cells) < width or last[-1] == "\n")
        if unclosed or "".join(cells[width:]).strip():
            raise InputError(
                f"{path}, line {line}: the cells do not fit the header's {width} columns. Name "
                f"every column, put quotes around any cell that holds {delimiter!r}, and close "
                "every quote."
            )
        if len(cells) < width:
            short.append(line)
            cells += [""] * (width - len(cells))
        for index, column in columns.items():
            column.append(cells[index])
        lines.append(line)
        check_rows(path, len(lines))
    arrays = {index: pa.chunked_array([column], pa.string()) for index, column in columns.items()}
    return _Body(arrays, lines, remarks, short)


def read_delimited(path: Path, data: Text, hints: Sequence[str], choose: Chooser) -> UserTable:
    """Find the header and the delimiter of a text table, and read the chosen columns."""
    # Counting lines takes a moment, where parsing that many may take minutes.
    line_count = count_lines(data)
    check_rows(path, line_count - layout.MAX_TITLE_ROWS - 1)
    header = _find_header(path, data[:_HEAD_BYTES], hints)
    indices = chosen_columns(path, header.columns, choose)
    wanted = sorted({0, *indices.values()})
    body = _parse_even_rows(data, line_count, header, wanted)
    body = body or _parse_uneven_rows(path, data, header, wanted)
    check_rows(path, len(body.lines))
    columns = {name: body.columns[index] for name, index in indices.items()}
    table = UserTable(path, columns, body.lines, "line", header.delimiter)
    if header.has_row_names:
        table.notes.append(
            "Took each line's first cell as R's row name, since the header lacks it."
        )
    if remarks := body.remarks:
        table.notes.append(f"Left out {len(remarks)} line(s) of one cell, first line {remarks[0]}.")
    if short := body.short:
        table.notes.append(
            f"Took {len(short)} short line(s) to end in empty cells, first line {short[0]}."
        )
    layout.drop_total(table, body.columns[0])
    return table
