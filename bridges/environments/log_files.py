"""The named arrays in a user's log, whatever holds them. None is read until it is indexed."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.bridges.lerobot.names import INFO
from wamprobe_jax.core.errors import InputError, require
from wamprobe_jax.core.paths import expanded, natural_order
from wamprobe_jax.core.rows import locate
from wamprobe_jax.storage import array_files, file_kinds, user_arrays
from wamprobe_jax.storage.array_files import Piece

log = logging.getLogger(__name__)
_KINDS = (file_kinds.NPZ, file_kinds.NPY, file_kinds.HDF5)
_HDF5 = file_kinds.HDF5.suffixes
_SUFFIXES = (".npz", ".npy", *_HDF5)
_UNNAMED = "arr_0"


Columns = dict[str, Piece]
"""By path, such as `episode_3/infos/qpos`."""


def _hdf5(path: Path) -> Columns:
    """Every dataset of an HDF5 file, and each group's `seed` attribute."""
    h5py = require("h5py", extra="hdf5")
    array_files.register_hdf5_filters()
    columns: Columns = {}

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            columns[name] = array_files.Hdf5Array(path, name, node.shape or (), node.dtype)
        elif isinstance(node, h5py.Group) and "seed" in node.attrs:
            columns[f"{name}/seed".lstrip("/")] = np.asarray(node.attrs["seed"])

    with array_files.hdf5_file(path) as file:
        visit("", file)
        file.visititems(visit)
    return columns


@dataclass(frozen=True)
class _LeRobotColumn:
    data: Any
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: slice) -> np.ndarray:
        first_rows = np.cumsum(self.data.lengths) - self.data.lengths
        where = locate(first_rows, np.arange(*rows.indices(self.shape[0])))
        if size := self.data.info.features[self.key].resolution:
            return self.data.pixels(self.key, *where, size)
        return self.data.vectors(self.key, *where).reshape(-1, *self.shape[1:])


def _lerobot(folder: Path) -> Columns:
    """The numeric features and the cameras of a LeRobot folder."""
    from wamprobe_jax.bridges.lerobot.reader import LeRobotFolder
    from wamprobe_jax.bridges.lerobot.tables import is_downloaded

    data = LeRobotFolder(folder)
    count, episodes = data.frame_count, np.arange(len(data.lengths))
    columns: Columns = {"episode_lengths": data.lengths}
    for key, feature in data.info.features.items():
        if size := feature.resolution:
            if all(map(is_downloaded, data.videos(key, episodes))):
                columns[key] = _LeRobotColumn(data, key, (count, *size, 3), np.dtype("uint8"))
            else:
                log.warning("%s lacks videos of %s, so that camera is left out.", folder, key)
        elif feature.is_numeric:
            shape = (count, *feature.shape)
            columns[key] = _LeRobotColumn(data, key, shape, np.dtype(feature.dtype))
    return columns


def _file(path: Path) -> Columns:
    remedy = f"Give {', '.join(_SUFFIXES)} files or a LeRobot folder."
    with file_kinds.expecting(path, "a log of episodes", _KINDS, remedy):
        return _arrays_of(path)


def _arrays_of(path: Path) -> Columns:
    suffix = path.suffix.lower()
    if suffix in _HDF5:
        return _hdf5(path)
    if suffix == ".npz":
        return dict(user_arrays.lazy_members(path))
    if suffix == ".npy":
        with array_files.reading(path, " It must hold numbers: pickled objects are never loaded."):
            return {_UNNAMED: np.lib.format.open_memmap(path, "r")}
    raise InputError(f"{path} is not a log: give {', '.join(_SUFFIXES)} files or a LeRobot folder.")


def _on_disk(path: Path) -> dict[str, Columns]:
    """The columns of a file, or of each file in a folder, by the path."""
    if not path.exists():
        raise InputError(f"There is no file or folder of episodes at {path}.")
    if (path / INFO).exists():
        return {str(path): _lerobot(path)}
    if not path.is_dir():
        columns = _file(path)
        return {str(path): {"state": columns[_UNNAMED]} if list(columns) == [_UNNAMED] else columns}
    # Minari keeps its file in `data`.
    entries = (entry for folder in (path, path / "data") for entry in folder.glob("[!.]*"))
    files = sorted(
        (entry for entry in entries if entry.suffix.lower() in _SUFFIXES), key=natural_order
    )
    if not files:
        raise InputError(f"{path} has no {', '.join(_SUFFIXES)} file, and no {INFO} of LeRobot.")
    opened = {file: _file(file) for file in files}
    if all(list(columns) == [_UNNAMED] for columns in opened.values()):
        return {str(path): {file.stem: columns[_UNNAMED] for file, columns in opened.items()}}
    return {str(file): columns for file, columns in opened.items()}


def _as_mapping(value: Any) -> Mapping[Any, Any] | None:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return value._asdict()
    return value if isinstance(value, Mapping) else None


def _leaves(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if (inner := _as_mapping(value)) is not None:
            yield from _leaves(inner, f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", value


def _has_rows(value: Any) -> bool:
    return isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0


def _is_ragged(value: Any) -> bool:
    """Whether it lists episodes of different lengths."""
    is_objects = isinstance(value, np.ndarray) and value.dtype.hasobject and value.ndim == 1
    if not (is_objects or isinstance(value, list | tuple)):
        return False
    return all(map(_has_rows, value)) and len(set(map(len, value))) > 1


def _in_memory(source: Any) -> Columns:
    """The columns of a mapping of arrays, a list of those, or an array of states."""
    tree = _as_mapping(source)
    if tree is None:
        if not hasattr(source, "shape") and not hasattr(source, "__iter__"):
            raise InputError(
                "Episodes are a path, a mapping of arrays, a list of those, or an array of states, "
                f"not {type(source).__name__}."
            )
        rows = source if hasattr(source, "shape") else list(source)
        has_episodes = isinstance(rows, list) and rows and _as_mapping(rows[0]) is not None
        tree = dict(enumerate(rows)) if has_episodes else {"state": rows}
    leaves = dict(_leaves(tree))
    if count := next((len(value) for value in leaves.values() if _is_ragged(value)), 0):
        for name, value in list(leaves.items()):
            if _has_rows(value):
                if len(value) != count:
                    raise InputError(f"{name} lists {len(value):,} episodes, and not {count:,}.")
                leaves |= {
                    f"{number}/{name}": episode for number, episode in enumerate(leaves.pop(name))
                }
    return {name: user_arrays.as_array(name, value) for name, value in leaves.items()}


def open_log(source: Any) -> dict[str, Columns]:
    """The columns of each of its files, under the name that errors call the file."""
    paths = [source] if isinstance(source, str | Path) else source
    if isinstance(paths, list | tuple) and paths and all(isinstance(p, str | Path) for p in paths):
        return {k: v for path in paths for k, v in _on_disk(expanded(str(path))).items()}
    return {"The log": _in_memory(source)}
