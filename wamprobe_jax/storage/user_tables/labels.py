"""Turns a user's cells into labels, such as the names of models and the ids of episodes."""

import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax.storage.ids import plain_ids
from wamprobe_jax.storage.tables import reading
from wamprobe_jax.storage.user_tables.table import UserTable
from wamprobe_jax.storage.user_tables.values import bad_cell, decoded, is_text

_TEXT = pa.large_string()


def _text(cell: Any) -> str:
    if cell is None or cell != cell:
        return ""
    is_whole = isinstance(cell, float | Decimal) and float(cell).is_integer() and cell == int(cell)
    # JSON can hold half a surrogate pair, which cannot be printed.
    return str(int(cell) if is_whole else cell).encode(errors="replace").decode()


def _encoded(table: UserTable, name: str) -> tuple[pa.Array, pa.Array]:
    """Each row's code, and the text of each code."""
    column = table.columns[name]
    if isinstance(column, list) or pa.types.is_nested(column.type):
        cells = table.cells(name)
        for row, cell in enumerate(cells):
            if isinstance(cell, list | dict):
                raise bad_cell(table, name, row, "is not one label. Give each row a single one.")
        column = pa.chunked_array([list(map(_text, cells))], _TEXT)
    column = decoded(column)
    column = column.cast(pa.float32()) if column.type == pa.float16() else column
    chunks = column.dictionary_encode(null_encoding="encode").chunks
    codes, distinct = pa.concat_arrays([chunk.indices for chunk in chunks]), chunks[-1].dictionary
    if pa.types.is_integer(distinct.type) or (is_text(distinct.type) and not distinct.null_count):
        return codes, distinct.cast(_TEXT).fill_null("")
    # Null and "", or 0.0 and -0.0, now share a text.
    texts = pa.array(list(map(_text, distinct.to_pylist())), _TEXT).dictionary_encode()
    return texts.indices.take(codes), texts.dictionary


def _tidied(texts: pa.Array) -> pa.Array:
    """Without stray spaces, and with each accent written one way."""
    texts = pc.utf8_trim_whitespace(texts)
    has_accents = pc.invert(pc.string_is_ascii(texts))
    composed = [
        unicodedata.normalize("NFC", text) for text in texts.filter(has_accents).to_pylist()
    ]
    return (
        pc.replace_with_mask(texts, has_accents, pa.array(composed, _TEXT)) if composed else texts
    )


def read_labels(table: UserTable, name: str, *, is_id: bool = False) -> pa.DictionaryArray:
    """A column as text, with "" for missing cells, coded in order of first appearance.

    `7` and `7.0` are one label, spelt as it first appears. An id is spelt `7`, so that it also
    matches those of other files.
    """
    with reading(table.path):
        codes, written = _encoded(table, name)
    tidy = _tidied(written)
    plain = plain_ids(tidy, points_may_group=table.delimiter == ";")
    if plain.equals(written):
        return pa.DictionaryArray.from_arrays(codes, written, safe=False)
    merged = plain.dictionary_encode()
    firsts = np.unique(merged.indices.to_numpy(), return_index=True)[1]
    labels = merged.dictionary if is_id else tidy.take(firsts)
    return pa.DictionaryArray.from_arrays(merged.indices.take(codes), labels, safe=False)
