"""Arrays in `.npy`, HDF5 and safetensors files, of which only the indexed rows are read."""

import contextlib
import functools
import importlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from wamprobe_jax.core.errors import InputError, require
from wamprobe_jax.storage.archives import ARCHIVE_ERRORS, array_header

MAX_HDF5_EXPANSION = 10_000
ANY_EXPANSION_BYTES = 2**30
_SAFETENSORS_TYPES = {
    **{f"{kind[0].upper()}{n}": f"{kind}{n}" for kind in ("int", "uint") for n in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "BOOL": "bool",
}


class Piece(Protocol):
    """An array of which only the indexed rows are read: by numbers, or in a log by a slice."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __getitem__(self, rows: Any) -> Any: ...


@contextlib.contextmanager
def reading(path: object, hint: str = "", *errors: type[Exception]) -> Iterator[None]:
    """Name the file in any failure to read it."""
    caught = ARCHIVE_ERRORS + errors
    try:
        yield
    except InputError:
        raise
    except caught as error:
        raise InputError(f"Cannot read {path}: {error!s:.200}.{hint}") from None


def refuse_objects(name: object, dtype: np.dtype[Any]) -> None:
    """Refuse an array of pickled objects."""
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which are refused because loading them can "
            "run code. Save numbers, and text as np.array(ids, dtype=str)."
        )


def _by_slices(rows: np.ndarray, read: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Rows in any order, from a library that reads only consecutive ones quickly."""
    distinct, places = np.unique(rows, return_inverse=True)
    runs = np.split(distinct, np.flatnonzero(np.diff(distinct) > 1) + 1)
    values = np.concatenate([read(slice(int(run[0]), int(run[-1]) + 1)) for run in runs])
    return values if np.array_equal(distinct, rows) else values[places]


@dataclass(frozen=True)
class Mapped:
    """Numbers that lie in a file as they would in memory."""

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


def open_npy(path: Path) -> Mapped:
    """Open an `.npy` file, of which only the header is read."""
    with reading(path, " It is cut, damaged or not an .npy file."), path.open("rb") as stream:
        shape, fortran, dtype = array_header(stream, path.stat().st_size)
        refuse_objects(path, dtype)
        return Mapped(path, stream.tell(), shape, dtype, fortran)


@contextlib.contextmanager
def hdf5_file(path: Path, hint: str = "") -> Iterator[Any]:
    """Open an HDF5 file, and name it in any failure to read it."""
    h5py = require("h5py", extra="hdf5")
    with reading(path, hint), h5py.File(path, "r") as file:
        yield file


def register_hdf5_filters() -> None:
    """Importing hdf5plugin, if it is installed, adds Blosc and Zstandard."""
    with contextlib.suppress(ImportError):
        importlib.import_module("hdf5plugin")


@dataclass(frozen=True)
class Hdf5Array:
    """An array of an HDF5 file.

    It opens its file for each read, since a folder may hold more than can be open at once.
    """

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: Any) -> np.ndarray:
        hint = f" Its {self.name} is damaged, or its compression needs the package hdf5plugin."
        with hdf5_file(self.path, hint) as file:
            dataset = file[self.name]
            is_listed = isinstance(rows, np.ndarray)
            values = _by_slices(rows, dataset.__getitem__) if is_listed else dataset[rows]
        # Text of any length comes as objects.
        return np.asarray(values, "S" if self.dtype.kind == "S" else None)


def _hdf5_array(path: Path, name: str) -> Hdf5Array:
    """Open one dataset, unless it lies in other files or was never fully written."""
    h5py = require("h5py", extra="hdf5")
    with hdf5_file(path) as file:
        dataset = file[name]
        if not isinstance(dataset, h5py.Dataset):
            raise InputError(f"{path}: {name} is a group. Save one array, with a row per context.")
        # HDF5 would give zeros for whatever is missing, and say nothing.
        if dataset.is_virtual or dataset.external:
            raise InputError(f"{path}: {name} is stored in other files. Give a folder of those.")
        shape, stored = dataset.shape or (), dataset.id.get_storage_size()
        size = math.prod(shape) * dataset.dtype.itemsize
        if shape and size and not stored:
            raise InputError(f"{path}: {name} was created, but nothing was written to it.")
        if size > max(ANY_EXPANSION_BYTES, MAX_HDF5_EXPANSION * stored):
            raise InputError(
                f"{path}: {name} unpacks to over {MAX_HDF5_EXPANSION:,} times its size. Check "
                "that all of it was written."
            )
        is_text = h5py.check_string_dtype(dataset.dtype) is not None
        return Hdf5Array(path, name, shape, np.dtype("S64") if is_text else dataset.dtype)


def open_hdf5(path: Path) -> dict[str, Callable[[], Piece]]:
    """A function that opens each entry at the top of the file."""
    register_hdf5_filters()
    with hdf5_file(path, " It is cut, damaged, still being written or not HDF5.") as file:
        names = list(map(str, file))
    return {name: functools.partial(_hdf5_array, path, name) for name in names}


@contextlib.contextmanager
def _safetensors_file(path: Path) -> Iterator[Any]:
    safetensors = require("safetensors", extra="safetensors")
    # Importing JAX's types teaches NumPy the name bfloat16.
    importlib.import_module("jax.dtypes")
    hint = " It is cut, damaged or not a safetensors file."
    with (
        reading(path, hint, safetensors.SafetensorError),
        safetensors.safe_open(path, framework="numpy") as file,
    ):
        yield file


@dataclass(frozen=True)
class _Tensor:
    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        with _safetensors_file(self.path) as file:
            return _by_slices(rows, file.get_slice(self.name).__getitem__)


def _tensor(path: Path, name: str) -> _Tensor:
    with _safetensors_file(path) as file:
        tensor = file.get_slice(name)
        shape, kind = tuple(tensor.get_shape()), tensor.get_dtype()
    if kind not in _SAFETENSORS_TYPES:
        raise InputError(f"{path}: {name} is {kind}. Save it as bfloat16 or a wider real type.")
    return _Tensor(path, name, shape, np.dtype(_SAFETENSORS_TYPES[kind]))


def open_safetensors(path: Path) -> dict[str, Callable[[], Piece]]:
    """A function that opens each tensor."""
    with _safetensors_file(path) as file:
        names = file.keys()
    return {name: functools.partial(_tensor, path, name) for name in names}
