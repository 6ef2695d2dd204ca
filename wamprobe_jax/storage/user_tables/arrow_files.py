"""Parquet files, folders of partitioned Parquet, and Feather files."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage import file_kinds
from wamprobe_jax.storage.tables import reading
from wamprobe_jax.storage.user_tables.table import Chooser, UserTable, check_rows, chosen_columns

MAX_FILES = 100_000


def _stored_names(path: Path, header: list[str], choose: Chooser) -> dict[str, str]:
    return {name: header[index] for name, index in chosen_columns(path, header, choose).items()}


def _user_table(path: Path, table: pa.Table, stored: dict[str, str]) -> UserTable:
    table.validate(full=True)
    columns = {name: table[column] for name, column in stored.items()}
    return UserTable(path, columns, range(1, table.num_rows + 1), "row")


def read_parquet(path: Path, choose: Chooser) -> UserTable:
    with reading(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        stored = _stored_names(path, file.schema_arrow.names, choose)
        check_rows(path, file.metadata.num_rows)
        return _user_table(path, file.read(columns=sorted(set(stored.values()))), stored)


def _read_dataset(path: Path, dataset: Any, choose: Chooser) -> UserTable:
    stored = _stored_names(path, dataset.schema.names, choose)
    check_rows(path, dataset.count_rows())
    return _user_table(path, dataset.to_table(columns=sorted(set(stored.values()))), stored)


def read_feather(path: Path, choose: Chooser) -> UserTable:
    import pyarrow.dataset as ds

    with reading(path):
        return _read_dataset(path, ds.dataset([str(path)], format="feather"), choose)


def parquet_files(folder: Path) -> list[Path]:
    """The parts of a table, without the hidden and unfinished files that writers leave."""
    files = []
    for file in folder.rglob("*"):
        is_hidden = any(
            part.startswith((".", "_")) and "=" not in part
            for part in file.relative_to(folder).parts
        )
        if file.suffix.lower() in file_kinds.PARQUET.suffixes and file.is_file() and not is_hidden:
            files.append(file)
        if len(files) > MAX_FILES:
            raise InputError(f"{folder} has over {MAX_FILES:,} Parquet files. Join them first.")
    return sorted(files)


def _common_schema(files: list[Path]) -> pa.Schema:
    """The schema that all files share. pyarrow would fill a file's missing columns with nulls."""
    schemas = []
    for file in files:
        with file_kinds.expecting(file, "a Parquet file", [file_kinds.PARQUET]), reading(file):
            schemas.append(pq.read_schema(file))
        if differing := set(schemas[-1].names) ^ set(schemas[0].names):
            raise InputError(
                f"{files[0]} and {file} are not parts of one table: only one has the column "
                f"{min(differing)!r}. Give one file, or a folder that holds one table."
            )
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The files beside {files[0]} differ in their types: {error}.") from None


def read_parquet_folder(folder: Path, choose: Chooser) -> UserTable:
    """All the Parquet files under a folder. Folders named `KEY=VALUE` give a column KEY."""
    import pyarrow.dataset as ds

    if not (files := parquet_files(folder)):
        raise InputError(f"{folder} is a folder with no Parquet files. Give a table's file.")
    schema = _common_schema(files)
    levels = (part for file in files for part in file.parent.relative_to(folder).parts)
    keys = dict.fromkeys(part.partition("=")[0] for part in levels if "=" in part)
    # As text, since pyarrow would infer that the ids `007` and `7` are one number.
    partitions = pa.schema([(key, pa.string()) for key in keys if key not in schema.names])
    with reading(folder):
        dataset = ds.dataset(
            list(map(str, files)),
            schema=pa.schema([*schema, *partitions]),
            format=ds.ParquetFileFormat(page_checksum_verification=True),
            partitioning=ds.partitioning(partitions, flavor="hive"),
            partition_base_dir=str(folder),
        )
        return _read_dataset(folder, dataset, choose)
