"""Reads named columns from a table of results, as people and their programs save one."""

from collections.abc import Sequence
from pathlib import Path

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage import file_kinds as kinds
from wamprobe_jax.storage.user_tables import arrow_files
from wamprobe_jax.storage.user_tables.delimited import read_delimited
from wamprobe_jax.storage.user_tables.json_files import read_json
from wamprobe_jax.storage.user_tables.table import MAX_COLUMNS, Chooser, UserTable
from wamprobe_jax.storage.user_tables.text import read_text
from wamprobe_jax.storage.user_tables.workbooks import read_workbook

__all__ = ["UserTable", "read_table", "table_name"]

_TEXT = (kinds.TEXT_TABLE, kinds.JSON)
_KINDS = (*_TEXT, kinds.COMPRESSED, kinds.PARQUET, kinds.FEATHER, kinds.WORKBOOK)
_REMEDY = "Save the results as CSV, JSON, Parquet, Feather or .xlsx."


def table_name(path: Path) -> str:
    """The name of its file or folder, without suffixes such as `.csv.gz`."""
    return path.resolve().name if path.is_dir() else kinds.plain_name(path).stem


def read_table(
    path: Path, names: Sequence[str], *, encoding: str | None = None, choose: Chooser | None = None
) -> UserTable:
    """Read the columns `names` of a text, JSON, Parquet, Feather or Excel table.

    Names match whatever their case and spacing. Text is UTF-8, UTF-16 or UTF-32 unless `encoding`
    says otherwise. The header is the row that holds all of `names`, so titles may precede it.
    With `choose`, `names` only help to find the header, from which it picks the columns to read.
    """

    def chosen(header: Sequence[str]) -> Sequence[str]:
        if len(header) > MAX_COLUMNS:
            raise InputError(f"{path} has over {MAX_COLUMNS:,} columns. Give each result a row.")
        return choose(header) if choose else names

    with kinds.expecting(path, "a table that can be read", _KINDS, _REMEDY):
        table = _read(path, names, chosen, encoding)
    if not len(table.positions):
        raise InputError(f"{path} has no rows of results.")
    return table


def _read(path: Path, hints: Sequence[str], choose: Chooser, encoding: str | None) -> UserTable:
    """Hand the path to the reader of its kind."""
    if path.is_dir():
        return arrow_files.read_parquet_folder(path, choose)
    content = kinds.kind_by_content(path)
    if content == kinds.PARQUET:
        return arrow_files.read_parquet(path, choose)
    if kinds.kind_by_name(path) == kinds.FEATHER:
        return arrow_files.read_feather(path, choose)
    if content == kinds.WORKBOOK:
        return read_workbook(path, hints, choose)
    plain = kinds.plain_name(path)
    if plain != path and (inner := kinds.kind_by_name(plain)) and inner not in _TEXT:
        raise InputError(f"{path} is {inner.name}, compressed. Only text is read so: unpack it.")
    # A browser may unpack a download, and keep its name.
    data = read_text(path, encoding, is_compressed=content == kinds.COMPRESSED)
    suffix = plain.suffix.lower()
    if suffix in kinds.JSON.suffixes or data[:2] == b'{"':
        return read_json(path, data, hints, choose, is_lines=suffix in (".jsonl", ".ndjson"))
    return read_delimited(path, data, hints, choose)
