"""How TD-MPC2's vector inputs are made from a state: their columns, their goal and their scale."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.bridges.stable_worldmodel.tdmpc2_config import Training
from wamprobe_jax.bridges.stable_worldmodel.training_data import read_columns
from wamprobe_jax.core.action_space import Numbers, declared, finite_numbers
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import UNLESS_EMPTY

# Upstream's offline trainer adds this to each standard deviation.
_STD_FLOOR = 0.01


@dataclass(frozen=True)
class StateInput:
    """One vector input: `columns` of the state or all of it, then any `goal`, all z-scored."""

    mean: Numbers
    std: Numbers
    columns: tuple[int, ...] | None = None
    goal: tuple[float, ...] | None = field(default=None, metadata=UNLESS_EMPTY)


def _episodes(path: Path, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each episode's last row, length and return."""
    columns = read_columns(path, ["ep_offset", "ep_len", "reward"])
    offsets, lengths, rewards = (column.ravel() for column in columns)
    offsets, lengths = offsets.astype(np.int64), lengths.astype(np.int64)
    ends = np.cumsum(lengths)
    is_whole = len(ends) and ends[-1] == steps == len(rewards) and lengths.min() > 0
    if not is_whole or not np.array_equal(offsets, ends - lengths):
        raise InputError(f"ep_offset and ep_len in {path} must cover its {steps:,} rows in order.")
    return ends - 1, lengths, np.add.reduceat(np.nan_to_num(rewards, nan=0.0), offsets)


def _from_dataset(path: Path, key: str, size: int) -> dict[str, Any]:
    """The trainer's statistics. Where the model takes a goal, also where the best episode ended."""
    (rows,) = read_columns(path, [key])
    rows, statistics = rows.reshape(len(rows), int(np.prod(rows.shape[1:]))), {}
    if size == 2 * rows.shape[1]:
        lasts, lengths, returns = _episodes(path, len(rows))
        goals = rows[lasts]
        statistics["goal"] = goals[
            np.where(np.isnan(goals).any(1), -np.inf, returns).argmax()
        ].tolist()
        rows = np.concatenate([rows, goals.repeat(lengths, 0)], 1)
    elif size != rows.shape[1]:
        raise InputError(
            f"The checkpoint's input {key!r} has {size} numbers, and that of {path} has "
            f"{rows.shape[1]}. Give the dataset that it was trained on."
        )
    rows = rows[~np.isnan(rows).any(1)]
    if len(rows) < 2:
        raise InputError(f"{key} in {path} has fewer than 2 rows without NaN.")
    std = rows.std(0, np.float64, ddof=1) + _STD_FLOOR
    return statistics | {"mean": rows.mean(0, np.float64).tolist(), "std": std.tolist()}


def _checked(key: str, given: Mapping[str, Any], size: int) -> StateInput:
    """Check an input's settings against its `size`, and give each column a mean and a std."""
    what = f"The option observations.{key}"
    wanted = declared(StateInput, given, what)
    mean, std = (
        finite_numbers(getattr(wanted, n), (size,), f"{what}.{n}") for n in ("mean", "std")
    )
    if (std <= 0).any():
        raise InputError(f"{what}.std must be above 0.")
    goal, width = None, size
    if wanted.goal is not None:
        if size % 2:
            raise InputError(f"The input {key!r} has {size} numbers, so half cannot be a goal.")
        width = size // 2
        goal = finite_numbers(wanted.goal, (width,), f"{what}.goal").tolist()
    columns = None if wanted.columns is None else np.asarray(wanted.columns)
    if columns is not None and (
        columns.shape != (width,) or columns.dtype.kind not in "iu" or columns.min() < 0
    ):
        raise InputError(f"{what}.columns must be {width} column numbers, counted from 0.")
    chosen = None if columns is None else columns.tolist()
    return StateInput(mean.tolist(), std.tolist(), chosen, goal)


def state_inputs(
    training: Training, given: Any, dataset: Path | None, columns: Mapping[str, Any]
) -> dict[str, StateInput]:
    """Each input but `pixels`. What is `given` wins over the dataset and the usual `columns`."""
    keys = [key for key in training.encoding if key != "pixels"]
    sizes = {key: training.checkpoint.size("extra_dims", key) for key in keys}
    is_known = dataset is not None or training.is_online
    is_valid = isinstance(given, Mapping) and given.keys() <= sizes.keys()
    if not is_valid or not (is_known or given.keys() == sizes.keys()):
        raise InputError(
            f"The checkpoint has the vector inputs {keys}, and does not record how they "
            "were normalised. Give the training data as `dataset_path`. Or under the option "
            "`observations`, give exactly those a mean and a std each, or 0 and 1 if they were not."
        )
    inputs = {}
    for key, size in sizes.items():
        settings, usual = given.get(key, {}), dict[str, Any]()
        if not isinstance(settings, Mapping):
            settings = vars(declared(StateInput, settings, f"The option observations.{key}"))
        if dataset is not None:
            usual = _from_dataset(dataset, key, size)
        elif training.is_online:
            usual = {"mean": 0, "std": 1}
        if np.size(settings.get("columns") or ()) == size:  # The state holds the goal too.
            usual.pop("goal", None)
        elif key in columns:
            usual["columns"] = columns[key]
        settings = {**usual, **settings}
        has_goal = key == training.goal_key or size == 2 * len(columns.get(key, ()))
        if (
            has_goal
            and settings.get("goal") is None
            and np.size(settings.get("columns") or ()) != size
        ):
            raise InputError(
                f"The input {key!r} was trained with each episode's last observation appended. "
                f"Give the training data as `dataset_path`, or observations.{key}.goal."
            )
        inputs[key] = _checked(key, settings, size)
    return inputs
