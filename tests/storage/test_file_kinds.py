import gzip
import io
import lzma
import pickle
import tarfile
import zipfile

import h5py
import pytest
from PIL import Image

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.documents import parse_json, read_yaml
from wamprobe_jax.storage.prediction_files import open_arrays
from wamprobe_jax.storage.user_tables import read_table


def written(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def zipped(stream):
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(1))


def tarred(stream):
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("results.csv"))


def predictions(path):
    with open_arrays(path):
        pass


def table(path):
    read_table(path, ["score"])


HDF5 = written(lambda stream: h5py.File(stream, "w").close())
FILES = [
    ("a.pkl", pickle.dumps({}), "is a pickle.*run code"),
    ("a.pkl", pickle.dumps({"a": 1}, 0), "is a pickle"),
    ("a.pkl.gz", gzip.compress(pickle.dumps({})), "is a pickle"),
    ("a.pt", written(zipped), "PyTorch"),
    ("a.zip", written(zipped), "zip archive.*Unpack"),
    ("a.tar", written(tarred), "tar archive"),
    ("a.tar.gz", gzip.compress(written(tarred)), "tar archive"),
    ("a.csv.xz", lzma.compress(b"score\n1\n"), "xz-compressed"),
    ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504), "old Excel workbook"),
    ("a.csv", written(lambda stream: Image.new("L", (2, 2)).save(stream, "PNG")), "is an image"),
    ("a.tiff", written(lambda stream: Image.new("L", (2, 2)).save(stream, "TIFF")), "is an image"),
    ("a.mp4", b"\0\0\0 ftypisom\0\0\2\0", "is a video"),
    ("a.parquet", b"version https://git-lfs.github.com/spec/v1\nsize 5\n", "git lfs pull"),
    ("a.json", b"<!DOCTYPE html><p>Not found", "is a web page"),
]


@pytest.mark.parametrize("read", [table, predictions, read_yaml, parse_json])
def test_every_reader_says_what_it_was_given(tmp_path, read):
    for name, content, message in FILES:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)


@pytest.mark.parametrize(
    ("read", "name", "content", "message"),
    [
        (table, "a.h5", HDF5, "is an HDF5 file, not a table"),
        (table, "a.csv", HDF5, "is an HDF5 file, not a table"),
        (table, "a.h5.gz", gzip.compress(HDF5), "is an HDF5 file"),
        (table, "a.npz", written(zipped), "is a NumPy .npz file"),
        (table, "a.bin", b"ab\xff\0\0", "binary data of no known kind"),
        (predictions, "a.npz", HDF5, "is an HDF5 file.* ends in .h5"),
        (predictions, "a.csv", b"score\n1\n", "is a text table"),
        (read_yaml, "a.csv", b"score\n1\n", "is a text table"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_file_for_another_reader_is_named(tmp_path, read, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)
