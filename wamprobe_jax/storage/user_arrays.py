"""Users' arrays and `.npz` files, read row by row so that they may be larger than memory."""

import contextlib
import functools
import hashlib
import math
import shutil
import struct
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import MAX_CONTEXTS, check_range
from wamprobe_jax.core.rows import gather
from wamprobe_jax.storage.archives import ARCHIVE_ERRORS, array_header
from wamprobe_jax.storage.array_files import Mapped, refuse_objects
from wamprobe_jax.storage.ids import plain_ids

# Files saved before these were read may hold near misses, such as `reward`, which stay unused.
EPISODE_NAMES = ("rewards", "terminated", "predicted_rewards", "predicted_terminated", "choices")
ARRAY_NAMES = (
    "predicted",
    "truth",
    "initial",
    "actions",
    "returns",
    "scores",
    "variance",
    "valid",
    "families",
    "episodes",
    "context_ids",
    "truth_ids",
    "branch_ids",
    "steps",
    *EPISODE_NAMES,
)
_BLOCK_BYTES, _SMALL_BYTES = 2**24, 2**18
_LOCAL_HEADER = struct.Struct("<26xHH")


def _is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """NumPy and h5py save it as two opaque bytes, which is how they save no other type."""
    return dtype.kind == "V" and dtype.itemsize == 2 and dtype.names is None


def _widened(array: np.ndarray) -> np.ndarray:
    """bfloat16 as float32, of which it is the upper half."""
    return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def _read_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if _is_bfloat16(dtype) else dtype


def _text(name: str, array: np.ndarray) -> np.ndarray:
    """Bytes, as h5py gives them, are read as UTF-8."""
    with contextlib.suppress(UnicodeError):
        if array.dtype.kind == "S":
            return np.strings.decode(array, "utf-8")
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
        array.tobytes().decode("utf-32-le" if np.little_endian else "utf-32-be")
        return array
    raise InputError(f"{name} holds text that is not Unicode. Save it as UTF-8.")


class Rows:
    """Arrays joined along their first axis, and read only when indexed."""

    def __init__(self, name: str, pieces: Sequence[Any]) -> None:
        self.name, self._pieces, self.dtype = name, pieces, _read_as(pieces[0].dtype)
        for piece in pieces:
            kind = _read_as(piece.dtype).kind
            if kind not in "biufUS":
                raise InputError(f"{name} must hold numbers or text, not {piece.dtype}.")
            if not piece.shape or 0 in piece.shape:
                raise InputError(f"{name} is empty or has no axes: its shape is {piece.shape}.")
            if piece.shape[1:] != pieces[0].shape[1:] or kind != self.dtype.kind:
                raise InputError(
                    f"{name} is {pieces[0].dtype} {pieces[0].shape} in one file, but "
                    f"{piece.dtype} {piece.shape} in another."
                )
        self._starts = np.cumsum([0, *(piece.shape[0] for piece in pieces)])
        self.shape: tuple[int, ...] = (int(self._starts[-1]), *pieces[0].shape[1:])
        check_range(f"{name}: its rows", self.shape[0], 1, MAX_CONTEXTS)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        def read(piece: int, piece_rows: np.ndarray) -> np.ndarray:
            values = self._pieces[piece][piece_rows]
            if _is_bfloat16(values.dtype):
                return _widened(values)
            return _text(self.name, values) if self.dtype.kind in "US" else values

        return gather(self._starts, rows, read)

    def whole(self) -> np.ndarray:
        """Read every row."""
        return self[np.arange(self.shape[0])]

    def blocks(self) -> Iterator[np.ndarray]:
        """Read the rows in order, in blocks of bounded size."""
        size = max(1, _BLOCK_BYTES // (math.prod(self.shape[1:]) * self.dtype.itemsize))
        for start in range(0, self.shape[0], size):
            yield self[np.arange(start, min(start + size, self.shape[0]))]

    def digest(self) -> str:
        """A SHA-256 of the shape and the values."""
        summary = hashlib.sha256(str(self.shape).encode())
        for block in self.blocks():
            is_text = block.dtype.kind in "US"
            text = "".join(f"{item!r}," for item in block.ravel().tolist()) if is_text else ""
            summary.update(text.encode() if is_text else np.ascontiguousarray(block).data)
        return summary.hexdigest()


@dataclass(frozen=True)
class _Reshaped:
    rows: Rows
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.rows[rows].reshape(len(rows), *self.shape[1:])


def merge_last_axes(rows: Rows, count: int) -> Rows:
    """The same values, with the last `count` axes as one."""
    shape = (*rows.shape[:-count], math.prod(rows.shape[-count:]))
    return Rows(rows.name, [_Reshaped(rows, shape, rows.dtype)])


def as_ids(rows: Rows) -> np.ndarray:
    """Ids as text, in which 1, 1.0 and "1.0" are all "1"."""
    ids = rows.whole()
    if ids.dtype.kind == "f":
        is_whole = (ids == np.floor(ids)) & (np.abs(ids) < 2**63.0)
        ids = np.where(
            is_whole, np.where(is_whole, ids, 0).astype(np.int64).astype(str), ids.astype(str)
        )
    elif ids.dtype.kind == "U":
        texts = pa.array(ids.ravel().tolist(), pa.large_string())
        if not (plain := plain_ids(texts)).equals(texts):
            ids = np.array(plain.to_pylist()).reshape(ids.shape)
    return ids.astype(str)


def as_array(name: str, value: Any) -> np.ndarray:
    """A NumPy array from a list, or from an array of NumPy, JAX or PyTorch."""
    try:
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            value = value.float() if "bfloat16" in str(value.dtype) else value
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array: {error}") from None
    # NumPy knows bfloat16 only as opaque bytes.
    is_opaque = "float" in array.dtype.name and array.dtype.kind == "V"
    return array.astype(np.float32) if is_opaque else array


def in_memory(arrays: Mapping[str, Any]) -> dict[str, Rows]:
    """Arrays that were given from Python, in the form of those from files."""
    return {name: Rows(name, [as_array(name, value)]) for name, value in arrays.items()}


def _member(path: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, scratch: Path) -> Mapped:
    """Where a member's numbers lie, once all of it has passed its CRC."""
    with archive.open(entry) as stream:
        shape, fortran, dtype = array_header(stream, entry.file_size)
        header = stream.tell()
        refuse_objects(f"{path}: {entry.filename}", dtype)
        check_range(f"{path}: the rows of {entry.filename}", sum(shape[:1]), 0, MAX_CONTEXTS)
        if entry.compress_type != zipfile.ZIP_STORED:
            if entry.file_size > shutil.disk_usage(scratch).free // 2:
                raise InputError(
                    f"{path}: {entry.filename} unpacks to {entry.file_size:,} bytes, over half of "
                    f"the room in {scratch.parent}. Save it with np.savez, uncompressed."
                )
            with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as unpacked:
                shutil.copyfileobj(stream, unpacked, _BLOCK_BYTES)
            return Mapped(Path(unpacked.name), 0, shape, dtype, fortran)
        while stream.read(_BLOCK_BYTES):
            pass
    with path.open("rb") as raw:
        raw.seek(entry.header_offset)
        extras = sum(_LOCAL_HEADER.unpack(raw.read(_LOCAL_HEADER.size)))
    return Mapped(
        path, entry.header_offset + _LOCAL_HEADER.size + extras + header, shape, dtype, fortran
    )


def _check_directory(archive: zipfile.ZipFile) -> None:
    """Refuse an archive whose list of entries is damaged.

    No checksum covers it, and damage there could hide an optional array such as `valid`.
    """
    for entry in archive.infolist():
        # NumPy writes no comments: this one has swallowed the entries after it.
        if entry.comment:
            raise ValueError("its list of arrays is damaged")
        # This compares the name with its second copy.
        archive.open(entry).close()


@contextlib.contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_directory(archive)
            yield archive
    except InputError:
        raise
    except ARCHIVE_ERRORS as error:
        raise InputError(f"{path} is cut, damaged or not an .npz file: {error!s:.200}.") from None


class LazyMember:
    """An array of an `.npz`, which is checked and unpacked only when it is first indexed."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        self._path, self._entry = path, entry
        with archive.open(entry) as stream:
            self.shape, _, self.dtype = array_header(stream, entry.file_size)

    @functools.cached_property
    def _stored(self) -> Any:
        scratch = tempfile.TemporaryDirectory(prefix="wamprobe-")
        with _archive(self._path) as archive:
            stored = _member(self._path, archive, self._entry, Path(scratch.name))
        if self._entry.file_size > _SMALL_BYTES:
            weakref.finalize(self, scratch.cleanup)
            return stored
        with scratch:
            return stored[...] if math.prod(self.shape) else np.zeros(self.shape, self.dtype)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.array(self._stored[rows])


def lazy_members(path: Path) -> dict[str, LazyMember]:
    """Every array of an `.npz`, of which only the header has been read."""
    with _archive(path) as archive:
        entries = (entry for entry in archive.infolist() if entry.filename.endswith(".npy"))
        return {entry.filename[:-4]: LazyMember(path, archive, entry) for entry in entries}


@contextlib.contextmanager
def open_npz(path: Path, scratch: Path) -> Iterator[dict[str, Callable[[], Mapped]]]:
    """A function that checks and opens each array. Compressed ones are unpacked into `scratch`."""
    with _archive(path) as archive:
        if (names := archive.namelist()) and not any(name.endswith(".npy") for name in names):
            raise InputError(
                f"{path} is a zip archive of other files, such as {names[0]!r:.80}, and holds no "
                "NumPy arrays. Unpack it, or save the arrays with np.savez."
            )
        yield {
            entry.filename.removesuffix(".npy"): functools.partial(
                _member, path, archive, entry, scratch
            )
            for entry in archive.infolist()
        }
