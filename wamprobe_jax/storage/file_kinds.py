"""Says what a file is, when it was given to a reader of something else.

A kind is known by its suffix, or by the first bytes that its format prescribes. Nothing is guessed.
"""

import contextlib
import mimetypes
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from wamprobe_jax.core.errors import InputError


class Kind(NamedTuple):
    """A kind of file: how to tell it, and what to advise."""

    name: str
    suffixes: tuple[str, ...] = ()
    signatures: tuple[bytes, ...] = ()
    """No table or config starts with these bytes."""
    advice: str = ""


_NEVER_LOADED = "It is never loaded, because that can run code."
_UNPACK = "Unpack it first."
HDF5 = Kind("an HDF5 file", (".h5", ".hdf5", ".hdf"), (b"\x89HDF\r\n",))
NPY = Kind("a NumPy .npy file of one array", (".npy",), (b"\x93NUMPY",))
NPZ = Kind("a NumPy .npz file of arrays", (".npz",))
SAFETENSORS = Kind("a safetensors file", (".safetensors",))
VIDEO = Kind("a video", (".mp4", ".mov", ".avi", ".mkv", ".webm"), (b"\x1aE\xdf\xa3",))
PARQUET = Kind("a Parquet table", (".parquet", ".pq"), (b"PAR1",))
FEATHER = Kind("a Feather table", (".feather", ".arrow", ".ipc"), (b"ARROW1\0",))
WORKBOOK = Kind("an Excel workbook", (".xlsx", ".xlsm"))
TEXT_TABLE = Kind("a text table", (".csv", ".tsv"))
JSON = Kind("a JSON file", (".json", ".jsonl", ".ndjson"))
YAML = Kind("a YAML file", (".yaml", ".yml"))
ZIP = Kind("a zip archive", (".zip",), (b"PK\3\4", b"PK\5\6"), _UNPACK)
COMPRESSED = Kind(
    "a compressed file",
    (".gz", ".bz2", ".zst"),
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", *(b"BZh%d1AY" % level for level in range(1, 10))),
    _UNPACK,
)
PICKLE = Kind(
    "a pickle",
    (".pkl", ".pickle", ".joblib"),
    (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"),
    _NEVER_LOADED,
)
_R_DATA = Kind("an R data file", (".rds", ".rdata", ".rda"))
PYTORCH = Kind("a pickle saved by PyTorch", (".pt", ".pth", ".ckpt"), (), _NEVER_LOADED)
TAR = Kind("a tar archive", (".tar", ".tgz"), (), _UNPACK)
_ZIPPED_SHEET = Kind("an OpenDocument, Numbers or binary workbook", (".ods", ".numbers", ".xlsb"))
_DOCUMENT = Kind("a Word or PowerPoint document", (".docx", ".pptx"))
_KINDS = (
    *(HDF5, NPY, NPZ, SAFETENSORS, VIDEO, PARQUET, FEATHER, WORKBOOK, TEXT_TABLE, JSON, YAML),
    *(ZIP, COMPRESSED, PICKLE, PYTORCH, _R_DATA, TAR, _ZIPPED_SHEET, _DOCUMENT),
    Kind(
        "a Git LFS pointer",
        signatures=(b"version https://git-lfs",),
        advice="Its content was not downloaded: run `git lfs pull`.",
    ),
    # Not by its suffix, under which many programs export text.
    Kind(
        "an old Excel workbook (.xls) or an Office file with a password",
        signatures=(b"\xd0\xcf\x11\xe0",),
    ),
    Kind("an xz-compressed file", (".xz",), (b"\xfd7zXZ",), _UNPACK),
    Kind("a 7z or RAR archive", (".7z", ".rar"), (b"7z\xbc\xaf", b"Rar!\x1a"), _UNPACK),
    Kind("an image", (".webp",), (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")),
    Kind("a PDF document", (".pdf",), (b"%PDF-",)),
    Kind("a web page", (".html", ".htm"), (b"<!DOCTYPE html", b"<!doctype html", b"<html")),
    Kind("an SQLite database", signatures=(b"SQLite format 3\0",)),
    Kind("a MATLAB file", (".mat",), (b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT")),
    Kind("a table in Feather's old version 1", signatures=(b"FEA1",), advice="Save it again."),
    Kind("an Arrow stream", (".arrows",), (b"\xff\xff\xff\xff",)),
    Kind("a Stata, SPSS or SAS table", (".dta", ".sav", ".sas7bdat")),
    Kind("a TFRecord file", (".tfrecord", ".tfrecords")),
    Kind("a Zarr store", (".zarr",)),
)
_MEDIA = {"image": Kind("an image"), "video": VIDEO, "audio": Kind("a sound recording")}
_SIGNATURE_BYTES = 32


def plain_name(path: Path) -> Path:
    """The path without the suffix of its compression.

    >>> plain_name(Path("a.csv.gz")).name, plain_name(Path("a.csv")).name
    ('a.csv', 'a.csv')
    """
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED.suffixes else path


def kind_by_name(path: Path) -> Kind | None:
    """What its suffix says. Of `a.pkl.gz` that is a pickle, and of `a.csv.gz` a compressed file."""
    plain = plain_name(path)
    kind = next((kind for kind in _KINDS if plain.suffix.lower() in kind.suffixes), None)
    if plain != path and kind not in (PICKLE, TAR):
        return COMPRESSED
    return kind or _MEDIA.get((mimetypes.guess_type(plain.name)[0] or "").partition("/")[0])


def kind_by_content(path: Path) -> Kind | None:
    """What its first bytes say."""
    try:
        # Bytes taken from a pipe would be lost to the reader.
        if not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.read(_SIGNATURE_BYTES)
    except OSError:
        return None
    kind = next((kind for kind in _KINDS if start.startswith(kind.signatures)), None)
    named = kind_by_name(path)
    # Many formats are a zip or gzip file, and only the name tells which.
    is_zipped = kind == ZIP and named in (NPZ, WORKBOOK, PYTORCH, _ZIPPED_SHEET, _DOCUMENT)
    is_packed = kind == COMPRESSED and named in (PICKLE, TAR, _R_DATA)
    return named if is_zipped or is_packed else kind


@contextlib.contextmanager
def expecting(path: Path, wanted: str, kinds: Collection[Kind], remedy: str = "") -> Iterator[None]:
    """Around a reader of `kinds`, say what the file is if it is something else.

    Content of another kind is refused at once. A suffix of another kind only explains a failure,
    since a file may be misnamed.
    """

    def refusal(kind: Kind) -> InputError:
        parts = (f"{path} is {kind.name}, not {wanted}.", kind.advice, remedy)
        return InputError(" ".join(filter(None, parts)))

    actual, named = kind_by_content(path), kind_by_name(path)
    # An .npz is a zip archive, whatever its name.
    if actual and actual not in kinds and not (actual == ZIP and NPZ in kinds):
        raise refusal(actual)
    try:
        yield
    except InputError:
        if actual and actual != named and actual in (HDF5, FEATHER, COMPRESSED):
            raise InputError(
                f"{path} is {actual.name}, and is read as one if its name ends in "
                f"{actual.suffixes[0]}."
            ) from None
        if not actual and named and named not in kinds and path.exists():
            raise refusal(named) from None
        raise
