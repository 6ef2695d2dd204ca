"""What a LeWM checkpoint leaves to its training data: the environment, and the actions' scale."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wamprobe_jax.bridges.stable_worldmodel.environment_names import CUBE, PUSHT, REACHER, TWO_ROOM
from wamprobe_jax.bridges.stable_worldmodel.training_data import read_columns
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.paths import expanded

GIVE_STATISTICS = (
    "LeWM is trained on z-scored actions, and its checkpoint does not hold the statistics. Give "
    "the option `actions` the training data's mean and std, or its HDF5 file as `dataset_path`."
)


class Published(NamedTuple):
    """What is known of a published checkpoint: its environment and its actions' statistics."""

    environment: str
    mean: tuple[float, ...]
    std: tuple[float, ...]


# The statistics are those that users report for the published datasets, but for the reacher's,
# whose actions are uniform on [-1, 1].
PUBLISHED = {
    "quentinll/lewm-tworooms": Published(TWO_ROOM, (0.0031, -0.0516), (0.8676, 0.8689)),
    "quentinll/lewm-pusht": Published(PUSHT, (-0.0078, 0.0069), (0.2085, 0.2067)),
    "quentinll/lewm-reacher": Published(REACHER, (0, 0), (0.5774, 0.5774)),
    "quentinll/lewm-cube": Published(
        CUBE,
        (0.0109, -0.0031, 0.0026, 0.0004, 0.1593),
        (0.2894, 0.3937, 0.6431, 0.3928, 0.2503),
    ),
}


def published(hub_name: str | None, config_file: Path) -> Published | None:
    """The published checkpoint with this hub name, or in a folder named for it, as caches do."""
    place = f"/{hub_name}/" if hub_name else config_file.absolute().as_posix()
    for name, checkpoint in PUBLISHED.items():
        if f"/{name}/" in place or f"/models--{name.replace('/', '--')}/" in place:
            return checkpoint
    return None


def trainers_dataset(name: str) -> Path:
    """Where upstream's trainers look for the dataset that their config names."""
    path = expanded(os.environ.get("STABLEWM_HOME", "~/.stable_worldmodel")) / "datasets" / name
    if not os.path.isfile(path):  # noqa: PTH113 (any length)
        cause = (
            "which is a folder, such as a Lance table, and only HDF5 files are read"
            if os.path.isdir(path)  # noqa: PTH112 (any length)
            else "and there is no such file under $STABLEWM_HOME/datasets"
        )
        raise InputError(f"{GIVE_STATISTICS} Its config names {name!r:.200}, {cause}.")
    return path


def action_statistics(path: Path) -> dict[str, list[float]]:
    """The `mean` and `std` of a dataset's actions, without its rows of NaN, as in upstream."""
    (rows,) = read_columns(path, ["action"])
    if rows.ndim != 2:
        raise InputError(f"{path} must have a column `action` of [steps, axes] numbers.")
    rows = rows[~np.isnan(rows).any(1)].astype(float)
    if len(rows) < 2:
        raise InputError(f"{path} has {len(rows)} actions that are not NaN, which give no std.")
    return {"mean": rows.mean(0).tolist(), "std": rows.std(0, ddof=1).tolist()}
