"""Reads users' `.npz` files row by row, so that they may be larger than memory. Never unpickles."""

import contextlib
import difflib
import functools
import hashlib
import logging
import math
import shutil
import struct
import tempfile
import weakref
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.limits import MAX_CONTEXTS, check_range
from wamprobe_jax.core.rows import gather
from wamprobe_jax.storage.archives import ARCHIVE_ERRORS, array_header

log = logging.getLogger(__name__)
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
_SHARED = ("branch_ids", "steps", "choices")
_BLOCK_BYTES, _SMALL_BYTES = 2**24, 2**18
_LOCAL_HEADER = struct.Struct("<26xHH")


@dataclass(frozen=True)
class _OnDisk:
    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool

    def __getitem__(self, rows: Any) -> np.ndarray:
        # A map that is dropped after each read never holds more than those rows.
        order: Any = "F" if self.fortran else "C"
        mapped = np.memmap(self.path, self.dtype, "r", self.offset, self.shape, order)
        return np.array(mapped[rows])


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
        self._name, self._pieces, self.dtype = name, pieces, pieces[0].dtype
        for piece in pieces:
            if piece.dtype.hasobject or piece.dtype.kind not in "biufUS":
                raise InputError(f"{name} must hold numbers or text, not {piece.dtype}.")
            if not piece.shape or 0 in piece.shape:
                raise InputError(f"{name} is empty or has no axes: its shape is {piece.shape}.")
            if piece.shape[1:] != pieces[0].shape[1:] or piece.dtype.kind != self.dtype.kind:
                raise InputError(
                    f"{name} is {pieces[0].dtype} {pieces[0].shape} in one file, but "
                    f"{piece.dtype} {piece.shape} in another."
                )
        self._starts = np.cumsum([0, *(piece.shape[0] for piece in pieces)])
        self.shape: tuple[int, ...] = (int(self._starts[-1]), *pieces[0].shape[1:])
        check_range(f"{name}: its rows", self.shape[0], 1, MAX_CONTEXTS)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        def read(piece: int, own: np.ndarray) -> np.ndarray:
            found = self._pieces[piece][own]
            return _text(self._name, found) if self.dtype.kind in "US" else found

        return gather(self._starts, rows, read)

    def whole(self) -> np.ndarray:
        return self[np.arange(self.shape[0])]

    def blocks(self) -> Iterator[np.ndarray]:
        size = max(1, _BLOCK_BYTES // (math.prod(self.shape[1:]) * self.dtype.itemsize))
        for start in range(0, self.shape[0], size):
            yield self[np.arange(start, min(start + size, self.shape[0]))]

    def digest(self) -> str:
        summary = hashlib.sha256(str(self.shape).encode())
        for block in self.blocks():
            is_text = block.dtype.kind in "US"
            text = "".join(f"{item!r}," for item in block.ravel().tolist()) if is_text else ""
            summary.update(text.encode() if is_text else np.ascontiguousarray(block).data)
        return summary.hexdigest()


def as_array(name: str, value: Any) -> np.ndarray:
    """A list, or an array of NumPy, JAX or PyTorch."""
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
    return {name: Rows(name, [as_array(name, value)]) for name, value in arrays.items()}


def _member(path: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, scratch: Path) -> _OnDisk:
    """Where a member's numbers lie, once all of it has passed its CRC."""
    with archive.open(entry) as stream:
        shape, fortran, dtype = array_header(stream, entry.file_size)
        header = stream.tell()
        if dtype.hasobject:
            raise InputError(
                f"{path}: {entry.filename} holds pickled Python objects, which are refused because "
                "loading them can run code. Save numbers, and text as np.array(ids, dtype=str)."
            )
        check_range(f"{path}: the rows of {entry.filename}", sum(shape[:1]), 0, MAX_CONTEXTS)
        if entry.compress_type != zipfile.ZIP_STORED:
            if entry.file_size > shutil.disk_usage(scratch).free // 2:
                raise InputError(
                    f"{path}: {entry.filename} unpacks to {entry.file_size:,} bytes, over half of "
                    f"the room in {scratch.parent}. Save it with np.savez, uncompressed."
                )
            with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as unpacked:
                shutil.copyfileobj(stream, unpacked, _BLOCK_BYTES)
            return _OnDisk(Path(unpacked.name), 0, shape, dtype, fortran)
        while stream.read(_BLOCK_BYTES):
            pass
    with path.open("rb") as raw:
        raw.seek(entry.header_offset)
        extras = sum(_LOCAL_HEADER.unpack(raw.read(_LOCAL_HEADER.size)))
    return _OnDisk(
        path, entry.header_offset + _LOCAL_HEADER.size + extras + header, shape, dtype, fortran
    )


def _check_directory(archive: zipfile.ZipFile) -> None:
    """No checksum covers it, and damage there could hide an optional array such as `valid`."""
    for entry in archive.infolist():
        # NumPy writes no comments: this one has swallowed the entries after it.
        if entry.comment:
            raise ValueError("its list of arrays is damaged")
        # This compares the name with its second copy.
        archive.open(entry).close()


def refuse_pickle(path: Path) -> None:
    with path.open("rb") as stream:
        start = stream.read(1)
    if start == b"\x80" or path.suffix.lower() in (".pkl", ".pickle", ".pt", ".pth"):
        raise InputError(
            f"{path} is a pickle, which is refused because loading one can run code. Use np.savez."
        )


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
        return {own.filename[:-4]: LazyMember(path, archive, own) for own in entries}


@contextlib.contextmanager
def _unless_misfit(name: str) -> Iterator[None]:
    """A file may hold anything under one of `EPISODE_NAMES`, so a fault there is a warning."""
    try:
        yield
    except (InputError, *ARCHIVE_ERRORS) as error:
        if name not in EPISODE_NAMES:
            raise
        log.warning("The array %r is not used: %s", name, error)


def _joined(path: Path, name: str, pieces: Sequence[_OnDisk | None]) -> Rows:
    held = [piece for piece in pieces if piece is not None]
    if len(held) < len(pieces):
        raise InputError(f"Only some of the files in {path} hold it.")
    if name in _SHARED or (name == "families" and len(held[0].shape) == 1):
        first, *others = (Rows(f"{path}: {name}", [piece]).whole() for piece in held)
        if not all(np.array_equal(first, other) for other in others):
            raise InputError(f"The files in {path} disagree on {name}.")
        held = held[:1]
    return Rows(f"{path}: {name}", held)


def _members(path: Path, scratch: Path) -> dict[str, _OnDisk]:
    refuse_pickle(path)
    with path.open("rb") as stream:
        if stream.read(6) == b"\x93NUMPY":
            raise InputError(
                f"{path} holds one array. Use np.savez(path, predicted=..., truth=...)."
            )
    with _archive(path) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        for name in entries.keys() - set(ARRAY_NAMES):
            missing = set(ARRAY_NAMES) - entries.keys()
            near = difflib.get_close_matches(name.lower(), missing, cutoff=0.7)
            if near and near[0] not in EPISODE_NAMES:
                raise InputError(f"{path}: {unknown_name('array', name, missing)}")
            hint = f" Did you mean {near[0]!r}?" if near else ""
            log.warning("%s: the array %r is not used.%s", path, name, hint)
        members = {}
        for name in (name for name in ARRAY_NAMES if name in entries):
            with _unless_misfit(name):
                members[name] = _member(path, archive, entries[name], scratch)
        return members


@contextlib.contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Rows]]:
    """The arrays of an `.npz`, or of all those in a folder, joined in the order of their names."""
    files = sorted(path.glob("[!.]*.npz")) if path.is_dir() else [path]
    if not path.exists() or not files:
        raise InputError(f"There are no predictions at {path}: no .npz file, and no manifest.json.")
    with tempfile.TemporaryDirectory(prefix="wamprobe-") as scratch:
        shards = [_members(file, Path(scratch)) for file in files]
        for file, shard in zip(files, shards, strict=True):
            if (shard.keys() ^ shards[0].keys()) - set(EPISODE_NAMES):
                raise InputError(
                    f"{file} holds {list(shard)}, but {files[0]} holds {list(shards[0])}."
                )
        arrays = {}
        for name in dict.fromkeys(name for shard in shards for name in shard):
            with _unless_misfit(name):
                arrays[name] = _joined(path, name, [shard.get(name) for shard in shards])
        yield arrays
