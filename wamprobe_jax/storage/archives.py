"""Checksummed `.npz` archives of our own, which `numpy.load` opens too."""

import io
import json
import lzma
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import check_version
from wamprobe_jax.storage.atomic import replacing

ARCHIVE_VERSION = 1
_LABEL = "label.json"
_FRAME_AXES = 6
ARCHIVE_ERRORS = (
    *(OSError, EOFError, LookupError, TypeError, ValueError, RuntimeError, SyntaxError),
    *(OverflowError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    tokenize.TokenError,
)
"""What zipfile, and NumPy's parser of headers, raise on a damaged file."""


class DamagedFileError(InputError):
    """A stored file is cut, corrupt, or not the one that should be there."""


def write_archive(path: Path, arrays: Mapping[str, Any], *, key: str) -> None:
    """Write arrays atomically, under a key.

    `key` says what the arrays belong to, so that a misplaced file is never believed.
    """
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


def array_header(stream: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, Fortran order and type of a `.npy` of `size` bytes, which they must fill."""
    formats = np.lib.format
    major, _ = formats.read_magic(stream)
    read = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
    shape, fortran, dtype = read(stream)
    fills = dtype.itemsize > 0 and stream.tell() + math.prod(shape) * dtype.itemsize == size
    if not dtype.hasobject and (not fills or min(shape, default=0) < 0):
        raise ValueError("an array does not have the size that its header states")
    return shape, fortran, dtype


def _array(content: bytes) -> np.ndarray:
    # NumPy would first allocate whatever the header asks for.
    array_header(io.BytesIO(content), len(content))
    return np.load(io.BytesIO(content), allow_pickle=False)


def read_archive(path: Path, *, key: str, only: Collection[str] | None = None) -> dict[str, Any]:
    """Read the arrays that were written under `key`, each checked against its CRC-32."""
    try:
        with zipfile.ZipFile(path) as archive:
            label = json.loads(archive.read(_LABEL))
            check_version(path, label["schema_version"], ARCHIVE_VERSION)
            if label["key"] != key:
                raise ValueError("it belongs to another run or release")
            # Reading a member whole is what makes zipfile check it.
            return {
                name: _array(archive.read(f"{name}.npy"))
                for name in label["arrays"]
                if only is None or name in only
            }
    except InputError as error:
        raise DamagedFileError(str(error)) from None
    except ARCHIVE_ERRORS as error:
        raise DamagedFileError(f"{path} is missing or damaged: {error!s:.200}.") from None
