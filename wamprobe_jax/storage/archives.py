"""Checksummed `.npz` archives of our own, which `numpy.load` opens too."""

import io
import json
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.atomic import replacing

ARCHIVE_VERSION = 1
_LABEL = "label.json"
_FRAME_AXES = 6


class DamagedFileError(InputError):
    """A stored file is cut, corrupt, or not the one that should be there."""


def write_archive(path: Path, arrays: Mapping[str, Any], *, key: str) -> None:
    """`key` says what the arrays belong to, so that a misplaced file is never believed."""
    label = {"schema_version": ARCHIVE_VERSION, "key": key, "arrays": sorted(arrays)}
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w", compresslevel=1) as archive:
        archive.writestr(_LABEL, json.dumps(label))
        for name, value in arrays.items():
            array = np.asarray(value)
            # Frames and text shrink a great deal, and states hardly at all.
            shrinks = array.ndim >= _FRAME_AXES or array.dtype.kind == "U"
            archive.compression = zipfile.ZIP_DEFLATED if shrinks else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(path: Path, *, key: str, only: Collection[str] | None = None) -> dict[str, Any]:
    """The arrays, each checked against its CRC-32."""
    try:
        with zipfile.ZipFile(path) as archive:
            label = json.loads(archive.read(_LABEL))
            if label["schema_version"] != ARCHIVE_VERSION or label["key"] != key:
                raise ValueError("it belongs to another run or release")
            # Reading a member whole is what makes zipfile check it.
            return {
                name: np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
                for name in label["arrays"]
                if only is None or name in only
            }
    except (
        OSError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise DamagedFileError(f"{path} is missing or damaged: {error}.") from None
