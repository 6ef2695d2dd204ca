"""Turns a user's cells into numbers, and refuses those that could mean two things."""

import contextlib
import functools
import math
import numbers
import re
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.tables import reading
from wamprobe_jax.storage.user_tables.table import UserTable

_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "-", "--", "\u2014")
_WORDS = {
    **dict.fromkeys(_MISSING, math.nan),
    **dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "no", "falsch", "faux", "falso"), 0.0),
}
# Each pattern is a number with that decimal mark. The other mark, a space or ' groups thousands.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[+-]?\d+)? ?%?"
    )
    for mark, other in (".,", ",.")
}
_LOOKALIKES = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '")
_SPELLINGS = {
    spelt: value
    for word, value in _WORDS.items()
    for spelt in (word, word.upper(), word.capitalize(), word.replace("nan", "NaN"))
}
_SPELT, _MEANINGS = pa.array(_SPELLINGS), np.array(list(_SPELLINGS.values()))
_SAMPLED_CELLS, _CELLS_AT_ONCE = 1000, 2**17
_LARGEST = 1e150


def is_missing(texts: pa.Array) -> pa.Array:
    """Which of these cells are null, empty or a word such as `NA`."""
    words = pc.utf8_lower(pc.utf8_trim_whitespace(texts.fill_null("")))
    return pc.is_in(words, pa.array(_MISSING, texts.type))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column without its dictionary, and with text of a type that every kernel takes."""
    if pa.types.is_dictionary(column.type):
        kind = column.type.value_type
        kind = pa.large_string() if is_text(kind) else kind
        parts = (chunk.dictionary.cast(kind).take(chunk.indices) for chunk in column.chunks)
        return pa.chunked_array(list(parts), kind)
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column


def read_values(table: UserTable, name: str, *, decimal: str | None = None) -> np.ndarray:
    """A column as float64, with 1 and 0 for true and false, and NaN for missing cells.

    The decimal mark is the one that every cell allows, unless `decimal` gives it.
    """
    if decimal not in (None, *_NUMBERS):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}.")
    column, values = table.columns[name], None
    with reading(table.path):
        if not isinstance(column, list):
            values = _plain_values(decoded(column), table.delimiter, decimal)
        if values is None:
            values = _written_values(table, name, decimal)
        if (huge := np.flatnonzero((values > _LARGEST) | (values < -_LARGEST))).size:
            problem = "is infinite or beyond 1e150. Leave the cell empty if it has no value."
            raise bad_cell(table, name, huge[0], problem)
    return values


def _plain_values(
    column: pa.ChunkedArray, delimiter: str | None, decimal: str | None
) -> np.ndarray | None:
    """The values by pyarrow, or None if any cell needs more than that, or is in doubt."""
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return column.cast(pa.float64(), safe=False).to_numpy()
    if not is_text(kind):
        return None
    early = [text.strip() for text in column[:_SAMPLED_CELLS].drop_null().to_pylist()]
    mark = decimal or ("," if any("," in text for text in early) else ".")
    other = _NUMBERS["." if mark == "," else ","]
    is_settled = bool(decimal) or (mark == "." and delimiter != ";")
    is_settled |= any(mark in text and not other.fullmatch(text.casefold()) for text in early)
    if not is_settled and pc.any(pc.match_substring(column, mark)).as_py():
        return None
    values = np.empty(len(column))
    fill = functools.partial(_fill_numbers, values, column, mark)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        is_read = all(list(pool.map(fill, range(0, len(column), _CELLS_AT_ONCE))))
    return values if is_read else None


def _converted(texts: pa.ChunkedArray) -> np.ndarray:
    """Numbers and words as float64. Any other cell raises `ArrowInvalid`."""
    words = pc.index_in(texts, _SPELT)
    is_number = words.is_null()
    # Not `if_else`, which crashes on a slice of text in pyarrow 18.
    parsed = (texts if words.null_count == len(words) else texts.filter(is_number)).cast(
        pa.float64()
    )
    if pc.all(pc.is_finite(parsed)).as_py() is False:
        raise pa.ArrowInvalid("not finite")
    if len(parsed) == len(texts):
        return parsed.to_numpy()
    values = _MEANINGS[words.fill_null(0).to_numpy()]
    values[is_number.to_numpy()] = parsed.to_numpy()
    return values


def _fill_numbers(values: np.ndarray, column: pa.ChunkedArray, mark: str, start: int) -> bool:
    """Convert one block of text into `values`, and say whether every cell was plain."""
    rows = slice(start, start + _CELLS_AT_ONCE)
    texts = column[rows]
    if mark == ",":
        if pc.any(pc.match_substring(texts, ".")).as_py():
            return False
        texts = pc.replace_substring(texts, ",", ".")
    # Few tables have stray spaces, and trimming takes as long as converting.
    for is_trimmed in (False, True):
        with contextlib.suppress(pa.ArrowInvalid):
            texts = pc.ascii_trim_whitespace(texts) if is_trimmed else texts
            _converted(texts[:100])  # pyarrow is slow to refuse many cells
            values[rows] = _converted(texts)
            return True
    return False


def _written_values(table: UserTable, name: str, decimal: str | None) -> np.ndarray:
    """The values cell by cell, with thousands marks, percentages and mixed types."""
    cells = table.cells(name)
    if set(map(type, cells)) <= {float, bool, type(None)}:
        return np.array(cells, float)
    values = np.full(len(cells), np.nan)
    written: dict[int, str] = {}
    for row, cell in enumerate(cells):
        if isinstance(cell, str):
            text = cell.translate(_LOOKALIKES).strip().casefold()
            if text in _WORDS:
                values[row] = _WORDS[text]
            else:
                written[row] = text
        elif isinstance(cell, numbers.Real | Decimal):
            values[row] = float(Decimal(cell)) if isinstance(cell, int) else cell
        elif cell is not None:
            raise bad_cell(table, name, row, "is not one number. Give each row a single value.")

    if written:
        mark = _decimal_mark(table, name, written, decimal)
        plain = str.maketrans({**dict.fromkeys(".,' %"), mark: "."})
        values[list(written)] = [float(text.translate(plain)) for text in written.values()]
        percent = [row for row, text in written.items() if text.endswith("%")]
        if percent and len(percent) < np.sum(~np.isnan(values)):
            problem = "is a percentage, but other cells are not. Write them all one way."
            raise bad_cell(table, name, percent[0], problem)
        values[percent] /= 100
    return values


def _decimal_mark(table: UserTable, name: str, written: dict[int, str], given: str | None) -> str:
    """The decimal mark that fits every cell. Where both do and it matters, it is an error."""
    first_misfit = {}
    for mark in given or _NUMBERS:
        misfits = (row for row, text in written.items() if not _NUMBERS[mark].fullmatch(text))
        first_misfit[mark] = next(misfits, None)
    fitting = [mark for mark, row in first_misfit.items() if row is None]
    if not fitting:
        row = max(row for row in first_misfit.values() if row is not None)
        if any(pattern.fullmatch(written[row]) for pattern in _NUMBERS.values()):
            raise bad_cell(table, name, row, "does not use the column's decimal mark. Use one.")
        problem = "is not a finite number or true/false. Leave the cell empty if it has no value."
        raise bad_cell(table, name, row, problem)
    if len(fitting) == 2:
        # Points are decimal, except where semicolons suggest that they might group thousands.
        doubtful = ",." if table.delimiter == ";" else ","
        for row, text in written.items():
            if any(mark in text for mark in doubtful):
                problem = "could be a decimal or a thousands mark. Pass --decimal . or --decimal ,"
                raise bad_cell(table, name, row, f"has what {problem}")
    return fitting[0]


def bad_cell(table: UserTable, name: str, row: int, problem: str) -> InputError:
    """The error for one cell, with its place and its text."""
    cell = table.columns[name][row]
    text = repr(cell.as_py() if isinstance(cell, pa.Scalar) else cell)
    shown = text if len(text) <= 60 else f"{text[:57]}..."
    return InputError(f"{table.path}, {table.place(row)}, column {name!r}: {shown} {problem}")
