"""Says what a file or a folder is, when it is not a dataset that we read."""

import re
from pathlib import Path

from wamprobe_jax.bridges.lerobot.names import INFO
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.datasets.arcade.files import META, held_splits
from wamprobe_jax.datasets.manifest import MANIFEST
from wamprobe_jax.storage import file_kinds as kinds

_CONVERT = "Convert it to LeRobot v3, or give its arrays to wp.write_dataset."
_LOG = f"{_CONVERT} An environment can also start from logged episodes, as its episodes_path."
_ARRAYS = f"Saved predictions go to `wamprobe-jax score`. {_LOG}"
_MODEL = "Give a model to --model."
_TABLES = "Tables go to `stats` or `rescore`."
_REMEDIES = {
    kinds.HDF5: _LOG,
    kinds.NPY: _ARRAYS,
    kinds.NPZ: _ARRAYS,
    kinds.SAFETENSORS: _MODEL,
    **dict.fromkeys((kinds.PARQUET, kinds.FEATHER, kinds.WORKBOOK, kinds.TEXT_TABLE), _TABLES),
}
# What a folder is, what to do with it, and patterns for what it holds.
_FOLDERS = (
    ("the results of a run", "`report` and `compare` take those.", "run_metadata.json"),
    ("a model's checkpoint", _MODEL, "model.json *.safetensors *.ckpt"),
    ("a LeRobot v1 dataset", "Convert it to v3.0 with LeRobot's scripts.", "meta_data/info.json"),
    ("a Zarr store", _CONVERT, ".zgroup .zarray zarr.json *.zarr"),
    ("Lance storage", _CONVERT, "*.lance _versions/*.manifest"),
    ("an RLDS or TFRecord dataset", _CONVERT, "*.tfrecord* */*.tfrecord*"),
    ("a Hugging Face dataset of Arrow files", _CONVERT, "dataset_dict.json *.arrow"),
    ("a folder of HDF5 files", _LOG, "*.h5 *.hdf5 data/*.hdf5"),
    ("a folder of NumPy arrays", _ARRAYS, "*.npz *.npy"),
)


def file_kind(path: Path) -> str | None:
    """What the file is and what to do with it, unless it could be a WAMProbe export.

    >>> file_kind(Path("bridge-train.tfrecord-00003-of-01024"))[:16], file_kind(Path("a.jsonl"))
    ('a TFRecord file.', None)
    """
    is_of_a_game = path.name == META and held_splits(path.parent)
    if path.name == MANIFEST or path.parts[-2:] == Path(INFO).parts or is_of_a_game:
        return "a dataset's description. Give the dataset's folder."
    if path.suffix == ".py":
        return f"Python code. Name the world in it, as in {path.name}:World."
    unsharded = Path(re.sub(r"-\d+-of-\d+$", "", path.name))
    kind = kinds.kind_by_content(path) or kinds.kind_by_name(unsharded)
    if kind is None or kind == kinds.JSON:
        return None
    if kind == kinds.COMPRESSED and kinds.kind_by_name(kinds.plain_name(path)) == kinds.JSON:
        return None
    return f"{kind.name}. {kind.advice or _REMEDIES.get(kind, _CONVERT)}"


def folder_kind(path: Path) -> str | None:
    """What the folder is and what to do with it, if its files' names tell."""
    for what, remedy, patterns in _FOLDERS:
        if any(any(path.glob(pattern)) for pattern in patterns.split()):
            return f"{what}. {remedy}"
    return None


def not_a_dataset(path: Path) -> InputError:
    """The error for a path that `stored_kind` does not know."""
    if not path.exists():
        return InputError(f"There is no benchmark file or folder at {path}.")
    # The Hub's cache keeps a download in snapshots/REVISION, and LeRobot's in OWNER/NAME.
    inner = [
        info.parents[1] for depth in ("*", "*/*") for info in sorted(path.glob(f"{depth}/{INFO}"))
    ]
    outer = [parent for parent in path.absolute().parents[:4] if (parent / INFO).is_file()]
    games = (meta.parent for depth in ("*", "*/*") for meta in sorted(path.glob(f"{depth}/{META}")))
    inner += [game for game in games if held_splits(game)]
    if path.is_file() and (path.parent / META).is_file() and held_splits(path.parent):
        outer.append(path.parent)
    if inner:
        reason = f"it holds {len(inner):,} of them. Give one, such as {inner[0]}."
    elif outer:
        reason = f"it is a part of one. Give {outer[0]}."
    elif kind := (folder_kind if path.is_dir() else file_kind)(path):
        reason = f"it is {kind}"
    elif any(path.glob("data/*/*.parquet")):
        reason = f"it has the data files of a LeRobot dataset, but no {INFO}. Download meta/ too."
    elif splits := held_splits(path):
        reason = f"it has {splits[0]}.parquet, as a game's episodes do, but not their {META}."
    elif (path / META).is_file():
        reason = f"it has a {META}, as a game's episodes do, but none of their Parquet files."
    else:
        reason = f"it has no {MANIFEST} and no {INFO}."
    return InputError(f"{path} is not a dataset that wamprobe-jax reads: {reason}")
