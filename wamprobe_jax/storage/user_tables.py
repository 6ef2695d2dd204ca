"""Reads named columns from a table of results, as people and spreadsheets save one."""

import csv
import io
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wamprobe_jax.core.errors import InputError, unknown_name

MAX_TEXT_BYTES = 2**30
MAX_ROWS = 10_000_000
MAX_COLUMNS = 100_000
MAX_TITLE_ROWS = 50
Chooser = Callable[[Sequence[str]], Sequence[str]]

_HEADER_RECORDS = 10_000
_DELIMITERS = ("\t", ";", ",", "|")
_SUMMARY_WORDS = frozenset({"total", "totals", "grand total", "sum", "mean", "average", "overall"})


@dataclass
class UserTable:
    """Cells as the file holds them, under the names that they were asked for by."""

    path: Path
    columns: dict[str, list[Any]]
    positions: Sequence[int]
    """Each row's line in a text file, or its number in a file that has no lines."""
    position_word: str = "line"
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)
    """What was left out, for the user to see."""

    def place(self, row: int) -> str:
        return f"{self.position_word} {self.positions[row]}"


def read_table(
    path: Path, names: Sequence[str], *, encoding: str | None = None, choose: Chooser | None = None
) -> UserTable:
    """Read the columns `names` of a CSV, TSV, JSONL, JSON or Parquet file.

    Names match whatever their case and spacing. Text is UTF-8, UTF-16 or UTF-32 unless `encoding`
    says otherwise. The header is the row that holds all of `names`, so titles may precede it.
    With `choose`, `names` only help to find the header, from which it picks the columns to read.
    """

    def chosen(header: Sequence[str]) -> Sequence[str]:
        if len(header) > MAX_COLUMNS:
            raise InputError(f"{path} has over {MAX_COLUMNS:,} columns. Give each result a row.")
        return choose(header) if choose else names

    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            start = file.read(4)
            is_unread = start == b"PAR1" or size > MAX_TEXT_BYTES
            # A pipe has no size.
            data = b"" if is_unread else start + file.read(size or MAX_TEXT_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if start == b"PAR1":
        table = _read_parquet(path, chosen)
    elif start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or start.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is a workbook or an archive. Save or unpack it as CSV.")
    elif max(size, len(data)) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over {MAX_TEXT_BYTES >> 30} GiB. Save it as Parquet.")
    else:
        text = _decode(path, data, encoding)
        is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.startswith('{"')
        # Counting lines takes a moment, where parsing that many takes minutes.
        if not text[:1000].lstrip().startswith("[") or not is_json:
            _check_rows(path, text.count("\n") - MAX_TITLE_ROWS - 1)
        table = (
            _read_json(path, text, chosen)
            if is_json
            else _read_delimited(path, text, names, chosen)
        )
    if not table.positions:
        raise InputError(f"{path} has no rows of results.")
    return table


def _decode(path: Path, data: bytes, encoding: str | None) -> str:
    encoding = encoding or json.detect_encoding(data)  # any text's Unicode form, not only JSON's
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise InputError(f"Unknown text encoding {encoding!r}. Try utf-8 or cp1252.") from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding, such as "
            "--encoding cp1252."
        ) from error


def _fold(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def _find_column(path: Path, name: str, header: Sequence[str]) -> int | None:
    found = [index for index, cell in enumerate(header) if cell.strip() == name]
    found = found or [index for index, cell in enumerate(header) if _fold(cell) == _fold(name)]
    if len(found) > 1:
        raise InputError(f"{path} has {len(found)} columns named {name!r}. Rename all but one.")
    return found[0] if found else None


def _require_column(path: Path, name: str, header: Sequence[str]) -> int:
    index = _find_column(path, name, header)
    if index is None:
        known = [cell.strip()[:60] for cell in header if cell.strip()]
        raise InputError(f"{path}: {unknown_name('column', name, known)}")
    return index


def _check_rows(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path} has over {MAX_ROWS:,} rows. Split it, or average it first.")


def _read_parquet(path: Path, choose: Chooser) -> UserTable:
    import pyarrow.parquet as pq

    from wamprobe_jax.storage.tables import reading

    with reading(path):
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            header = file.schema_arrow.names
            stored = {name: header[_require_column(path, name, header)] for name in choose(header)}
            _check_rows(path, file.metadata.num_rows)
            table = file.read(columns=sorted(set(stored.values())))
        table.validate(full=True)
        columns = {name: table[column].to_pylist() for name, column in stored.items()}
    return UserTable(path, columns, range(1, table.num_rows + 1), "row")


def _read_json(path: Path, text: str, choose: Chooser) -> UserTable:
    def parse(source: str, first_line: int) -> Any:
        try:
            return json.loads(source)
        except (ValueError, RecursionError) as error:
            line = first_line + getattr(error, "lineno", 1) - 1
            cause = getattr(error, "msg", "too deeply nested or too long")
            raise InputError(
                f"{path}, line {line}: not valid JSON ({cause}). Write one object on each line."
            ) from error

    records: Iterator[tuple[int, Any]]
    if text.lstrip().startswith("["):
        word, records = "record", enumerate(parse(text, 1), 1)
    else:
        lines = enumerate(io.StringIO(text, newline=None), 1)
        word, records = (
            "line",
            ((at, parse(line.strip(), at)) for at, line in lines if line.strip()),
        )

    early = list(itertools.islice(records, _HEADER_RECORDS))
    header = {key: None for _, record in early if isinstance(record, dict) for key in record}
    columns: dict[str, list[Any]] = {name: [] for name in choose(list(header))}
    positions: list[int] = []
    layouts: dict[tuple[str, ...], list[int | None]] = {}
    for position, record in itertools.chain(early, records):
        if not isinstance(record, dict):
            raise InputError(f"{path}, {word} {position}: expected an object of named values.")
        keys = tuple(record)
        if keys not in layouts:
            layouts[keys] = [_find_column(path, name, keys) for name in columns]
        for cells, index in zip(columns.values(), layouts[keys], strict=True):
            cells.append(None if index is None else record[keys[index]])
        positions.append(position)
        _check_rows(path, len(positions))
    for slot, name in enumerate(columns):
        if layouts and all(layout[slot] is None for layout in layouts.values()):
            _require_column(path, name, sorted({key for keys in layouts for key in keys}))
    return UserTable(path, columns, positions, word)


def _rows(text: str, delimiter: str, path: Path | None = None) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, with their lines. Without `path`, stop quietly at a fault."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if path is not None:
            raise InputError(f"{path}, line {line}: {error}. Check its quotes.") from error


def _find_header(path: Path, text: str, names: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, line and cells of the widest early row that has the most of `names`."""
    wanted = set(map(_fold, names))

    def fit(candidate: tuple[str, int, list[str]]) -> tuple[int, int]:
        cells = [_fold(cell) for cell in candidate[2] if cell.strip()]
        return len(wanted.intersection(cells)), len(cells)

    candidates = [
        (delimiter, line, cells)
        for delimiter in _DELIMITERS
        for line, cells in itertools.islice(_rows(text[: 2**22], delimiter), MAX_TITLE_ROWS + 1)
    ]
    if not candidates:
        raise InputError(f"{path} is empty.")
    return max(candidates, key=fit)


def _read_delimited(path: Path, text: str, hints: Sequence[str], choose: Chooser) -> UserTable:
    delimiter, header_line, header = _find_header(path, text, hints)
    names = choose([cell.strip() for cell in header if cell.strip()])
    indices = {name: _require_column(path, name, header) for name in names}
    named = sum(bool(cell.strip()) for cell in header)
    width = max(index for index, cell in enumerate(header) if cell.strip()) + 1
    columns: dict[str, list[Any]] = {name: [] for name in names}
    positions: list[int] = []
    remarks: list[int] = []
    short: list[int] = []
    summaries: list[int] = []
    for line, cells in _rows(text, delimiter, path):
        if line <= header_line or cells == header:  # files that were joined repeat their header
            continue
        if len(cells) == 1 and named > 1 and "\n" not in cells[0]:
            remarks.append(line)
            continue
        # A quote that is never closed swallows the rest of the file into the row's last cell.
        last = cells[-1]
        unclosed = "\n" in last and delimiter in last and (len(cells) < width or last[-1] == "\n")
        if unclosed or "".join(cells[width:]).strip():
            raise InputError(
                f"{path}, line {line}: the cells do not fit the header's {width} columns. Put "
                f"quotes around any cell that holds {delimiter!r}, and close every quote."
            )
        if len(cells) < width:
            short.append(line)
            cells += [""] * (width - len(cells))
        if cells[0].strip(" :").casefold() in _SUMMARY_WORDS:
            summaries.append(len(positions))
        for name, index in indices.items():
            columns[name].append(cells[index])
        positions.append(line)
        _check_rows(path, len(positions))

    notes = []
    if remarks:
        notes.append(f"Left out {len(remarks)} line(s) of one cell, first line {remarks[0]}.")
    if short:
        notes.append(
            f"Took {len(short)} short line(s) to end in empty cells, first line {short[0]}."
        )
    # Only a lone last row is a spreadsheet's total. Several are a group, such as a "mean" baseline.
    if summaries == [len(positions) - 1]:
        notes.append(
            f"Left out line {positions.pop()}, which is labelled as a total or an average."
        )
        for column in columns.values():
            column.pop()
    return UserTable(path, columns, positions, "line", delimiter, notes)
