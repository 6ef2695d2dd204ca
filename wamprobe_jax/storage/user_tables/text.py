"""A text file as UTF-8 bytes, whatever its compression and encoding, and its lines."""

import io
import json
import mmap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.user_tables.table import MAX_TEXT_BYTES

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_BLOCK_BYTES = 2**20
_LAST_ASCII = 127
_COUNTED_BYTES = 2**18  # small enough to stay in the processor's cache
Text = bytes | mmap.mmap
"""UTF-8. A plain file is mapped, since copying it takes a third as long as parsing it."""


def _content(path: Path, codec: str | None) -> Text:
    """The file's bytes, unpacked with any `codec`, up to the size limit."""
    limit = f"over {MAX_TEXT_BYTES >> 30} GiB{' unpacked' if codec else ''}"
    too_large = InputError(f"{path} is {limit}. Save it as Parquet.")
    try:
        size = path.stat().st_size
        if size > MAX_TEXT_BYTES:
            raise too_large
        with path.open("rb") as file:
            if size and not codec:
                # A private map, since some network file systems refuse a shared one.
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            # Neither a pipe nor a compressed file says how much it holds.
            stream = pa.CompressedInputStream(file, codec) if codec else file
            content = io.BytesIO()  # It grows in place, where joining blocks would copy them all.
            while content.write(stream.read(_BLOCK_BYTES)):
                if content.tell() > MAX_TEXT_BYTES:
                    raise too_large
            return content.getvalue()
    except OSError as error:
        if error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        raise InputError(f"{path} is cut, damaged or not {codec} data: {error}.") from error


def read_text(path: Path, encoding: str | None, *, is_compressed: bool) -> Text:
    """The file's text in UTF-8, without a byte-order mark."""
    data = _content(path, _CODECS.get(path.suffix.lower()) if is_compressed else None)
    used = encoding or json.detect_encoding(data[:4])  # any text's Unicode form, not only JSON's
    try:
        if used != "utf-8" or np.frombuffer(data, np.uint8).max(initial=0) > _LAST_ASCII:
            data = str(data, used).removeprefix("\ufeff").encode()
    except LookupError as error:
        raise InputError(f"Unknown text encoding {used!r}. Try utf-8 or cp1252.") from error
    except UnicodeError as error:
        if b"\0" in data[:4096] and used == "utf-8":
            raise InputError(f"{path} is binary data of no known kind, not a table.") from error
        raise InputError(
            f"{path} is not {used} text. Save it as UTF-8, or name its encoding, such as "
            "--encoding cp1252."
        ) from error
    return data if data.find(b"\n") >= 0 else data[:].replace(b"\r", b"\n")


def text_lines(data: Text) -> Iterator[str]:
    """Its lines, whatever ends them. A last character that was cut in two is left out."""
    return io.TextIOWrapper(pa.BufferReader(data), "utf-8", errors="ignore")


def _blocks(data: Text | memoryview, overlap: int = 0) -> Iterator[np.ndarray]:
    codes = np.frombuffer(data, np.uint8)
    return (
        codes[at : at + _COUNTED_BYTES + overlap] for at in range(0, len(codes), _COUNTED_BYTES)
    )


def has_pair(data: memoryview, pair: bytes) -> bool:
    """Whether these two bytes stand side by side. Several times faster than `bytes.find`."""
    first, second = pair
    return any(((block[:-1] == first) & (block[1:] == second)).any() for block in _blocks(data, 1))


def count_lines(data: Text) -> int:
    """How many lines the text has. Several times faster than `bytes.count`."""
    ends = sum(int(np.count_nonzero(block == ord("\n"))) for block in _blocks(data))
    return ends + (data[-1:] not in (b"", b"\n"))


def lines_at(data: memoryview, numbers: np.ndarray) -> list[str]:
    """The lines with these numbers, counted from 0."""
    if not len(numbers):
        return []
    breaks = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    edges = np.concatenate([[-1], breaks, [len(data)]])
    return [str(data[edges[at] + 1 : edges[at + 1]], "utf-8") for at in numbers.tolist()]
