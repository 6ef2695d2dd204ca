"""Pytrees of arrays on disk, through orbax."""

from pathlib import Path
from typing import Any

import jax

from wamprobe_jax.core.errors import InputError, WamprobeError, require


def write_tree(folder: Path, tree: Any) -> None:
    """The folder appears whole or not at all. It holds host arrays, and so no device layout."""
    orbax = require("orbax.checkpoint", extra="train")
    try:
        with orbax.PyTreeCheckpointer() as checkpointer:
            checkpointer.save(folder.resolve(), jax.device_get(tree), force=True)
        # Orbax needs only that this file exists, and writes the folder's absolute path into it.
        for marker in folder.glob("commit_success.txt"):
            marker.write_text("")
    except (OSError, ValueError) as error:
        raise WamprobeError(f"Cannot write {folder}: {str(error).splitlines()[0]}") from error


def read_tree(folder: Path, remedy: str) -> Any:
    """Nested dicts and lists of NumPy arrays."""
    orbax = require("orbax.checkpoint", extra="train")
    # Otherwise Orbax would wait for every other host to read the same folder with it.
    own = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone)
    try:
        with orbax.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            return checkpointer.restore(folder.resolve())
    # Orbax and TensorStore raise many kinds, down to plain Exception.
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:120]}"
        raise InputError(f"{folder} is missing or damaged ({cause}). {remedy}") from error
