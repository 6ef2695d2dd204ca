"""Reads the HDF5 files that upstream's trainers take their statistics from."""

from pathlib import Path

import numpy as np

from wamprobe_jax.core.errors import InputError, require, unknown_name
from wamprobe_jax.storage import array_files

_MOST_NUMBERS = 2**28


def read_columns(path: Path, names: list[str]) -> list[np.ndarray]:
    """These columns of numbers, whole."""
    h5py = require("h5py", extra="hdf5")
    array_files.register_hdf5_filters()
    if not path.is_file():
        raise InputError(f"dataset_path must name the training's HDF5 file, and {path} is no file.")
    with array_files.hdf5_file(path, " dataset_path must be an HDF5 file.") as file:
        for name in names:
            if not isinstance(column := file.get(name), h5py.Dataset):
                raise unknown_name(f"column of {path}", name, list(file))
            if column.dtype.kind not in "iuf" or not column.shape or column.size > _MOST_NUMBERS:
                raise InputError(f"{name} in {path} must hold up to {_MOST_NUMBERS:,} numbers.")
        return [file[name][:] for name in names]
