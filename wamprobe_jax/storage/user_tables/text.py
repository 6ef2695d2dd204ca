"""A text file as UTF-8 bytes, whatever its compression and encoding, and its lines."""

import codecs
import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.user_tables.table import MAX_TEXT_BYTES

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_BLOCK_BYTES = 2**24
_COUNTED_BYTES = 2**18  # small enough to stay in the processor's cache


def _content(path: Path) -> bytes:
    codec = _CODECS.get(path.suffix.lower())
    limit = f"over {MAX_TEXT_BYTES >> 30} GiB{' unpacked' if codec else ''}"
    too_large = InputError(f"{path} is {limit}. Save it as Parquet.")
    try:
        size = path.stat().st_size
        if size > MAX_TEXT_BYTES:
            raise too_large
        with path.open("rb") as file:
            if size and not codec:
                return file.read(size)
            # Neither a pipe nor a compressed file says how much it holds.
            stream = pa.CompressedInputStream(file, codec) if codec else file
            blocks: list[bytes] = []
            while block := stream.read(_BLOCK_BYTES):
                blocks.append(block)
                if sum(map(len, blocks)) > MAX_TEXT_BYTES:
                    raise too_large
            return b"".join(blocks)
    except OSError as error:
        if error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        raise InputError(f"{path} is cut, damaged or not {codec} data: {error}.") from error


def read_text(path: Path, encoding: str | None) -> bytes:
    """The file's text in UTF-8, without a byte-order mark."""
    data = _content(path)
    used = encoding or json.detect_encoding(data)  # any text's Unicode form, not only JSON's
    try:
        if used != "utf-8" or not data.isascii():
            data = data.decode(used).encode()
    except LookupError as error:
        raise InputError(f"Unknown text encoding {used!r}. Try utf-8 or cp1252.") from error
    except UnicodeError as error:
        if b"\0" in data[:4096] and used == "utf-8":
            raise InputError(f"{path} is binary data of no known kind, not a table.") from error
        raise InputError(
            f"{path} is not {used} text. Save it as UTF-8, or name its encoding, such as "
            "--encoding cp1252."
        ) from error
    data = data.removeprefix(codecs.BOM_UTF8)
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def count_lines(data: bytes | memoryview) -> int:
    """Several times faster than `bytes.count`."""
    codes = np.frombuffer(data, np.uint8)
    blocks = (codes[at : at + _COUNTED_BYTES] for at in range(0, len(codes), _COUNTED_BYTES))
    ends = sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks)
    return ends + (data[-1:] not in (b"", b"\n"))


def lines_at(data: bytes | memoryview, numbers: np.ndarray) -> list[str]:
    """The lines with these numbers, counted from 0."""
    if not len(numbers):
        return []
    breaks = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    edges = np.concatenate([[-1], breaks, [len(data)]])
    return [str(data[edges[at] + 1 : edges[at + 1]], "utf-8") for at in numbers.tolist()]
