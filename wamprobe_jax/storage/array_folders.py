"""An array that is saved as a folder, with an `.npy` file or an MP4 clip for each entry.

predicted/CONTEXT.npy                  [K, H, ...] for each context
predicted/CONTEXT/BRANCH.mp4           [H, height, width, 3] for each branch
predicted/CONTEXT/SAMPLE/BRANCH.mp4    the same for each sample
"""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.paths import natural_order
from wamprobe_jax.storage import file_kinds
from wamprobe_jax.storage.array_files import open_npy
from wamprobe_jax.storage.clips import read_clip

MAX_LEVELS = 3
_SUFFIXES = (".npy", ".mp4")
Names = tuple[str, ...]


def _entries(folder: Path) -> dict[str, Path]:
    """A folder's arrays and subfolders.

    They come by name, with `2` before `10`. Files of other kinds, such as notes, are passed over.
    """
    entries: dict[str, Path] = {}
    for path in folder.glob("[!.]*"):
        if path.is_dir() or path.suffix.lower() in _SUFFIXES:
            name = path.name if path.is_dir() else path.stem
            if entries.setdefault(name, path) != path:
                raise InputError(f"{entries[name]} and {path} have one name. Keep one of them.")
    if not entries:
        kind = next(filter(None, map(file_kinds.kind_by_name, folder.glob("[!.]*"))), None)
        instead = f", but {kind.name}" if kind else ""
        raise InputError(f"{folder} holds no .npy file or .mp4 clip{instead}.")
    return {
        name: entries[name]
        for name in sorted(entries, key=lambda name: (natural_order(name), name))
    }


def _read(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".mp4":
        with file_kinds.expecting(path, "an MP4 clip", [file_kinds.VIDEO]):
            return read_clip(path)
    with file_kinds.expecting(path, "an .npy file", [file_kinds.NPY]):
        stored = open_npy(path)
    return stored[...] if all(stored.shape) else np.zeros(stored.shape, stored.dtype)


@dataclass(frozen=True)
class Stacked:
    """A folder as one array, with an axis for each level. Files are read only when indexed."""

    contexts: dict[str, Path]
    levels: tuple[Names, ...]
    """The names on each level below the contexts."""
    first_file: Path
    file_shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, folder: Path) -> "Stacked":
        """Open a folder, and check that every context has the same files."""
        contexts = _entries(folder)
        first, levels = next(iter(contexts.values())), list[Names]()
        while first.is_dir():
            if len(levels) + 1 == MAX_LEVELS:
                raise InputError(
                    f"{first} is deeper than {MAX_LEVELS} levels: context, sample, branch."
                )
            entries = _entries(first)
            first = next(iter(entries.values()))
            levels.append(tuple(entries))
        if first.suffix.lower() == ".mp4" and not levels:
            raise InputError(
                f"The clips in {folder} do not say which context and branch they show. Save each "
                f"as {folder.name}/CONTEXT/BRANCH.mp4."
            )
        sample = _read(first)
        stacked = cls(contexts, tuple(levels), first, sample.shape, sample.dtype)
        for path in contexts.values():  # a missing file is named before any work starts
            stacked._files(path)
        return stacked

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.contexts), *map(len, self.levels), *self.file_shape)

    def ordered(self, names: Names) -> "Stacked":
        return dataclasses.replace(self, contexts={name: self.contexts[name] for name in names})

    def _files(self, path: Path, depth: int = 0) -> list[Path]:
        if path.is_dir() == (depth == len(self.levels)):
            raise InputError(f"{path} is not laid out like {self.first_file}.")
        if depth == len(self.levels):
            return [path]
        entries = _entries(path)
        if differing := entries.keys() ^ set(self.levels[depth]):
            raise InputError(
                f"Only one of {path} and {self.first_file.parents[len(self.levels) - depth - 1]} "
                f"has {min(differing)!r}. Give every context the same names for its branches."
            )
        return [file for entry in entries.values() for file in self._files(entry, depth + 1)]

    def _checked(self, path: Path) -> np.ndarray:
        array = _read(path)
        is_text = array.dtype.kind == self.dtype.kind == "U"
        if array.shape != self.file_shape or not (is_text or array.dtype == self.dtype):
            raise InputError(
                f"{path} is {array.dtype} {array.shape}, but {self.first_file} is {self.dtype} "
                f"{self.file_shape}. Pad a short branch, and mask it with `valid`."
            )
        return array

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        contexts = list(self.contexts.values())
        files = [file for row in rows.tolist() for file in self._files(contexts[row])]
        return np.stack(list(map(self._checked, files))).reshape(len(rows), *self.shape[1:])
