"""Opens a user's predictions, in any of their layouts, as named arrays that are read row by row."""

import contextlib
import difflib
import functools
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.storage import array_files, file_kinds
from wamprobe_jax.storage.archives import ARCHIVE_ERRORS
from wamprobe_jax.storage.array_files import Piece
from wamprobe_jax.storage.array_folders import Stacked
from wamprobe_jax.storage.user_arrays import ARRAY_NAMES, EPISODE_NAMES, Rows, as_ids, open_npz

log = logging.getLogger(__name__)
_KINDS = (file_kinds.NPZ, file_kinds.HDF5, file_kinds.SAFETENSORS)
SUFFIXES = tuple(suffix for kind in _KINDS for suffix in kind.suffixes)
"""Of the files that hold named arrays."""
_REMEDY = (
    "Save arrays named `predicted` and `truth` in an .npz, HDF5 or safetensors file, or give a "
    "folder with predicted.npy and truth.npy, or with predicted/CONTEXT/BRANCH.mp4."
)
_SHARED = ("branch_ids", "steps", "choices")
_IDS = ("context_ids", "truth_ids", "episodes")
_OF_THE_MODEL = ("predicted", "scores", "variance", "predicted_rewards", "predicted_terminated")


def shards_in(folder: Path) -> list[Path]:
    """A folder's files of named arrays, each with a share of the contexts."""
    if archives := sorted(folder.glob("[!.]*.npz")):
        return archives
    if _has_entry_for_each_array(folder):
        return []
    return sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in SUFFIXES)


def _has_entry_for_each_array(folder: Path) -> bool:
    return (folder / "predicted.npy").exists() or (folder / "predicted").is_dir()


def holds_arrays(folder: Path) -> bool:
    """Whether a folder holds predictions in any of the layouts."""
    return _has_entry_for_each_array(folder) or bool(shards_in(folder))


@contextlib.contextmanager
def _unless_misfit(name: str) -> Iterator[None]:
    """A file may hold anything under one of `EPISODE_NAMES`, so a fault there is a warning."""
    try:
        yield
    except (InputError, *ARCHIVE_ERRORS) as error:
        if name not in EPISODE_NAMES:
            raise
        log.warning("The array %r is not used: %s", name, error)


def _known(path: Path, entries: Mapping[str, Callable[[], Piece]]) -> dict[str, Piece]:
    """Open the entries that have a meaning. A misspelt one is refused, and others are named."""
    missing = set(ARRAY_NAMES) - entries.keys()
    for name in sorted(entries.keys() - set(ARRAY_NAMES)):
        near = difflib.get_close_matches(name.lower(), missing, cutoff=0.7)
        if near and near[0] not in EPISODE_NAMES:
            raise InputError(f"{path}: {unknown_name('array', name, missing)}")
        hint = f" Did you mean {near[0]!r}?" if near else ""
        log.warning("%s: the array %r is not used.%s", path, name, hint)
    pieces = {}
    for name in (name for name in ARRAY_NAMES if name in entries):
        with _unless_misfit(name):
            pieces[name] = entries[name]()
    return pieces


def _of_file(path: Path, scratch: Path) -> dict[str, Piece]:
    with file_kinds.expecting(path, "a file of named arrays", _KINDS, _REMEDY):
        kind = file_kinds.kind_by_name(path)
        if kind == file_kinds.HDF5:
            return _known(path, array_files.open_hdf5(path))
        if kind == file_kinds.SAFETENSORS:
            return _known(path, array_files.open_safetensors(path))
        with open_npz(path, scratch) as entries:
            return _known(path, entries)


def _of_entry(path: Path) -> Piece:
    if path.is_dir():
        return Stacked.of(path)
    with file_kinds.expecting(path, "an .npy file", [file_kinds.NPY]):
        return array_files.open_npy(path)


def _of_folder(folder: Path) -> dict[str, Piece]:
    """The arrays of a folder that has NAME.npy, or a folder NAME, for each."""
    entries = {path.name: path for path in folder.glob("[!.]*") if path.is_dir()}
    for file in folder.glob("[!.]*.npy"):
        if entries.setdefault(file.stem, file) != file:
            raise InputError(f"{file} and {entries[file.stem]} are one array. Keep one of them.")
    pieces = _known(folder, {k: functools.partial(_of_entry, v) for k, v in entries.items()})
    return _matched_by_name(folder, pieces)


def _matched_by_name(folder: Path, pieces: dict[str, Piece]) -> dict[str, Piece]:
    """Where arrays are folders, the names in them are the contexts' ids and must agree."""
    stacked = {name: piece for name, piece in pieces.items() if isinstance(piece, Stacked)}
    sides = {
        "context_ids": [name for name in stacked if name in _OF_THE_MODEL],
        "truth_ids": [name for name in stacked if name not in (*_OF_THE_MODEL, *_IDS)],
    }
    contexts_by_side: dict[str, tuple[str, ...]] = {}
    for ids, names in sides.items():
        for name in names:
            contexts_by_side.setdefault(ids, tuple(stacked[name].contexts))
            if differing := stacked[name].contexts.keys() ^ set(contexts_by_side[ids]):
                raise InputError(
                    f"{folder}: only one of {names[0]} and {name} has the context "
                    f"{min(differing)!r}."
                )
    branches = {n: stacked[n].levels[-1:] for n in ("predicted", "truth") if n in stacked}
    if len(set(filter(None, branches.values()))) > 1:
        raise InputError(f"{folder}: predicted and truth have other names for their branches.")

    # With no ids of its own, the truth is in the order of the predictions.
    is_one_list = "truth_ids" not in pieces and len(set(contexts_by_side.values())) == 1
    for ids, contexts in contexts_by_side.items():
        source = "context_ids" if is_one_list else ids
        if source not in pieces:
            pieces[source] = np.array(contexts)
        listed = tuple(as_ids(Rows(source, [pieces[source]])).ravel().tolist())
        if sorted(listed) == sorted(contexts):
            pieces |= {name: stacked[name].ordered(listed) for name in sides[ids]}
    return pieces


def _joined(path: Path, name: str, pieces: Sequence[Piece | None]) -> Rows:
    """One array from its piece in each file. One that all contexts share must be equal in all."""
    present = [piece for piece in pieces if piece is not None]
    label = f"{path}: {name}"
    if len(present) < len(pieces):
        raise InputError(f"Only some of the files in {path} hold it.")
    if name in _SHARED or (name == "families" and len(present[0].shape) == 1):
        first, *others = (Rows(label, [piece]).whole() for piece in present)
        if not all(np.array_equal(first, other) for other in others):
            raise InputError(f"The files in {path} disagree on {name}.")
        present = present[:1]
    if name in _IDS and len({piece.dtype.kind for piece in present}) > 1:
        present = [as_ids(Rows(label, [piece])) for piece in present]
    return Rows(label, present)


def _no_predictions(path: Path) -> InputError:
    kinds = filter(None, map(file_kinds.kind_by_name, [path, *sorted(path.glob("[!.]*"))]))
    kind = next(kinds, None) if path.exists() else None
    instead = f" What is there is {kind.name}." if kind else ""
    return InputError(
        f"There are no predictions at {path}, and no manifest.json.{instead} {_REMEDY}"
    )


@contextlib.contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Rows]]:
    """The arrays of a file or a folder, whose shards are joined in the order of their names."""
    if not path.exists() or (path.is_dir() and not holds_arrays(path)):
        raise _no_predictions(path)
    files = shards_in(path) if path.is_dir() else [path]
    with tempfile.TemporaryDirectory(prefix="wamprobe-") as scratch:
        shards = [_of_file(file, Path(scratch)) for file in files] or [_of_folder(path)]
        for file, shard in zip(files[1:], shards[1:], strict=True):
            if (shard.keys() ^ shards[0].keys()) - set(EPISODE_NAMES):
                raise InputError(
                    f"{file} holds {list(shard)}, but {files[0]} holds {list(shards[0])}."
                )
        arrays = {}
        for name in dict.fromkeys(name for shard in shards for name in shard):
            with _unless_misfit(name):
                arrays[name] = _joined(path, name, [shard.get(name) for shard in shards])
        yield arrays
