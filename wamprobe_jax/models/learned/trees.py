"""Pytrees of arrays on disk, through orbax."""

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from wamprobe_jax.core.errors import InputError, WamprobeError, require
from wamprobe_jax.storage.atomic import UNFINISHED
from wamprobe_jax.storage.own_files import move_into, remove_files, remove_folder

_INDEX = "_METADATA"
# Beside its numbers, each array has an entry in several indexes.
_BYTES_PER_ARRAY = 2**13
_ORBAX_FILES = (
    r"_METADATA|_CHECKPOINT_METADATA|_sharding|_strings\.json|commit_success\.txt"
    r"|array_metadatas/process_\d+|(ocdbt\.process_\d+/)?(manifest\.ocdbt|d/[0-9a-f]{32})"
)


def _staging(folder: Path) -> Path:
    """The hidden folder that Orbax writes into, since it deletes what its destination holds."""
    return folder.with_name(f".{folder.name}{UNFINISHED}")


def has_tree(folder: Path) -> bool:
    """Whether the folder holds a whole tree."""
    return (folder / _INDEX).is_file()


def remove_tree(folder: Path) -> None:
    """Remove a tree's files, and its folder unless the user has added to it."""
    shutil.rmtree(_staging(folder), ignore_errors=True)
    if folder.is_symlink():
        folder.unlink()
    remove_files(folder, [_INDEX])
    remove_folder(folder, _ORBAX_FILES)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Silence Orbax's logs.

    Orbax logs the traceback of each write that fails, and then raises the same error.
    """

    def is_shown(record: logging.LogRecord) -> bool:
        return False

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, ("absl", "asyncio", "concurrent.futures")):
            logger.addFilter(is_shown)
            stack.callback(logger.removeFilter, is_shown)
        yield


def _try_room(path: Path, tree: Any) -> None:
    """Write as many bytes as the tree needs, so that a full disk is one plain error.

    TensorStore's threads would print a traceback for each array, even after the error.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        for leaf in jax.tree.leaves(tree):
            stream.write(bytes(np.asarray(leaf).nbytes + _BYTES_PER_ARRAY))
    path.unlink()


def _cause(error: Exception) -> str:
    """The system's own words. TensorStore gives their number at the end of a long message."""
    if number := re.search(r"os_error_code='(\d+)'", str(error)):
        return os.strerror(int(number[1]))
    return getattr(error, "strerror", None) or str(error).partition("\n")[0]


def write_tree(folder: Path, tree: Any) -> None:
    """Write a pytree of arrays to a folder.

    The tree appears whole or not at all. It holds host arrays, and so no device layout.
    """
    orbax, staged = require("orbax.checkpoint", extra="train"), _staging(folder) / "tree"
    tree = jax.device_get(tree)
    try:
        remove_tree(folder)
        _try_room(staged, tree)
        with _quietly(), orbax.PyTreeCheckpointer() as checkpointer:
            checkpointer.save(staged.resolve(), tree, force=True)
        # Orbax needs only that this file exists, and writes the folder's absolute path into it.
        for marker in staged.glob("commit_success.txt"):
            marker.write_text("")
        move_into(staged, folder, last=_INDEX)
    except (OSError, ValueError) as error:
        raise WamprobeError(f"Cannot write {folder}: {_cause(error)}.") from error
    finally:
        shutil.rmtree(staged.parent, ignore_errors=True)


def read_tree(folder: Path, remedy: str) -> Any:
    """Read a tree as nested dicts and lists of NumPy arrays. `remedy` ends any error."""
    orbax = require("orbax.checkpoint", extra="train")
    # Otherwise Orbax would wait for every other host to read the same folder with it.
    host = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone)
    try:
        with orbax.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            return checkpointer.restore(folder.resolve())
    # Orbax and TensorStore raise many kinds, down to plain Exception.
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:120]}"
        raise InputError(f"{folder} is missing or damaged ({cause}). {remedy}") from error
