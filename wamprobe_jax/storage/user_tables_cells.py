"""Turns a user's cells into numbers and labels, and refuses those that could mean two things."""

import math
import numbers
import re
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.user_tables import UserTable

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


def read_values(table: UserTable, name: str, *, decimal: str | None = None) -> np.ndarray:
    """A column as float64, with 1 and 0 for true and false, and NaN for missing cells.

    The decimal mark is the one that every cell allows, unless `decimal` gives it.
    """
    if decimal not in (None, *_NUMBERS):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}.")
    values = np.full(len(table.positions), np.nan)
    written: dict[int, str] = {}
    cells = table.columns[name]
    if set(map(type, cells)) <= {float, bool, type(None)}:
        values, cells = np.array(cells, float), []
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
            raise _bad_cell(table, name, row, "is not one number. Give each row a single value.")

    if written:
        mark = _decimal_mark(table, name, written, decimal)
        plain = str.maketrans({**dict.fromkeys(".,' %"), mark: "."})
        values[list(written)] = [float(text.translate(plain)) for text in written.values()]
        percent = [row for row, text in written.items() if text.endswith("%")]
        if percent and len(percent) < np.sum(~np.isnan(values)):
            problem = "is a percentage, but other cells are not. Write them all one way."
            raise _bad_cell(table, name, percent[0], problem)
        values[percent] /= 100
    if (huge := np.flatnonzero(np.abs(values) > 1e150)).size:
        problem = "is infinite or beyond 1e150. Leave the cell empty if it has no value."
        raise _bad_cell(table, name, huge[0], problem)
    return values


def _decimal_mark(table: UserTable, name: str, written: dict[int, str], given: str | None) -> str:
    first_misfit = {}
    for mark in given or _NUMBERS:
        misfits = (row for row, text in written.items() if not _NUMBERS[mark].fullmatch(text))
        first_misfit[mark] = next(misfits, None)
    fitting = [mark for mark, row in first_misfit.items() if row is None]
    if not fitting:
        row = max(row for row in first_misfit.values() if row is not None)
        if any(pattern.fullmatch(written[row]) for pattern in _NUMBERS.values()):
            raise _bad_cell(table, name, row, "does not use the column's decimal mark. Use one.")
        problem = "is not a finite number or true/false. Leave the cell empty if it has no value."
        raise _bad_cell(table, name, row, problem)
    if len(fitting) == 2:
        # Points are decimal, except where semicolons suggest that they might group thousands.
        doubtful = ",." if table.delimiter == ";" else ","
        for row, text in written.items():
            if any(mark in text for mark in doubtful):
                problem = "could be a decimal or a thousands mark. Pass --decimal . or --decimal ,"
                raise _bad_cell(table, name, row, f"has what {problem}")
    return fitting[0]


def read_labels(table: UserTable, name: str) -> np.ndarray:
    """A column as strings, with "" for missing cells. The numbers 7 and 7.0 are one label."""

    def label(row: int, cell: Any) -> str:
        if isinstance(cell, list | dict):
            raise _bad_cell(table, name, row, "is not one label. Give each row a single one.")
        if cell is None or cell != cell:
            return ""
        text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        # JSON can hold half a surrogate pair, which cannot be printed.
        return unicodedata.normalize("NFC", text.encode(errors="replace").decode()).strip()

    return np.array([label(*entry) for entry in enumerate(table.columns[name])], dtype=object)


def _bad_cell(table: UserTable, name: str, row: int, problem: str) -> InputError:
    cell = repr(table.columns[name][row])
    shown = cell if len(cell) <= 60 else f"{cell[:57]}..."
    return InputError(f"{table.path}, {table.place(row)}, column {name!r}: {shown} {problem}")
