"""Writes result tables as Parquet, and small ones as JSON Lines too."""

import contextlib
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import check_version
from wamprobe_jax.storage.archives import DamagedFileError
from wamprobe_jax.storage.atomic import replacing

TABLE_VERSION = 1
MAX_JSONL_ROWS = 200_000
_TABLE_ERRORS = (OSError, KeyError, ValueError, OverflowError, RecursionError, pa.ArrowException)
_LINES_AT_ONCE = 8192


def _json_texts(column: pa.Array) -> pa.Array:
    if column.type in (pa.string(), pa.large_string()) or pa.types.is_dictionary(column.type):
        column = pc.dictionary_encode(column.cast(pa.string()))
        quoted = pa.array(map(json.dumps, column.dictionary.to_pylist()), pa.string())
        return quoted.take(column.indices)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
    return column.cast(pa.string())


def _json_lines(batch: pa.RecordBatch) -> pa.Buffer:
    """The rows as JSON Lines. Joining columns is many times faster than `json.dumps` on rows."""
    pieces = []
    for position, name in enumerate(batch.column_names):
        pieces += [f"{', ' if position else '{'}{json.dumps(name)}: ", _json_texts(batch[name])]
    nulls = {"null_handling": "replace", "null_replacement": "null"}
    lines = pc.binary_join_element_wise(*pieces, "}\n", "", **nulls)
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def write_table(stem: Path, table: pa.Table) -> None:
    """`stem.parquet`, and up to `MAX_JSONL_ROWS` rows `stem.jsonl`."""
    texts = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    with replacing(stem.with_suffix(".parquet")) as temporary:
        pq.write_table(
            table.replace_schema_metadata({"schema_version": str(TABLE_VERSION)}),
            temporary,
            use_dictionary=texts,
            write_statistics=texts,
            write_page_checksum=True,
        )
    if len(table) <= MAX_JSONL_ROWS:
        batches = filter(len, table.to_batches(_LINES_AT_ONCE))
        with (
            replacing(stem.with_suffix(".jsonl")) as temporary,
            temporary.open("wb") as stream,
            ThreadPoolExecutor(pa.cpu_count()) as pool,
        ):
            stream.writelines(pool.map(_json_lines, batches))


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in any failure to read it as a table."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise DamagedFileError(f"{path} is missing. Copy or make it again.") from None
    except _TABLE_ERRORS as error:
        cause = " ".join(str(error).split())
        raise DamagedFileError(f"{path} is cut or damaged: {cause}") from None


def read_table(stem: Path) -> pa.Table:
    """Read `stem.parquet`, with its checksums and its version checked."""
    path = stem.with_suffix(".parquet")
    with reading(path):
        table = pq.read_table(path, page_checksum_verification=True)
    version = (table.schema.metadata or {}).get(b"schema_version")
    check_version(path, version and version.decode(errors="replace"), TABLE_VERSION)
    return table
