"""A LeRobot dataset as a table of episodes, with a row for each frame."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa

from wamprobe_jax.bridges.lerobot import names
from wamprobe_jax.bridges.lerobot.layout import state_fields
from wamprobe_jax.bridges.lerobot.reader import LeRobotFolder
from wamprobe_jax.bridges.lerobot.roles import chosen_roles
from wamprobe_jax.rescoring.table_fields import identifier
from wamprobe_jax.storage.user_tables.table import (
    Cells,
    Chooser,
    UserTable,
    check_rows,
    chosen_columns,
)

_TASK = "task"
Sources = dict[str, tuple[str, slice]]
"""For each column of the table, the feature and the numbers of it that it holds."""


def _sources(data: LeRobotFolder, state: str | None, reserved: Collection[str]) -> Sources:
    """Every numeric feature, the state's fields as `run` names them, and `success`."""
    features = data.info.features
    keys = [key for key, feature in features.items() if feature.is_numeric and key != _TASK]
    sources = {key: (key, slice(None)) for key in keys}
    taken = {*map(identifier, keys), *reserved}
    state_keys = chosen_roles(features, {} if state is None else {"state": state}).state
    places = [(key, column) for key in state_keys for column in range(features[key].width)]
    for field in state_fields(data, state_keys):
        (key, first), places = places[0], places[field.size :]
        if identifier(field.name) not in taken:
            sources[field.name] = key, slice(first, first + field.size)
    if success := next((key for key in names.SUCCESSES if key in keys), None):
        sources["success"] = success, slice(None)
    return sources


def _tasks(data: LeRobotFolder) -> pa.Array:
    """Each frame's task: the instruction that its episode starts with."""
    episodes, spoken = np.flatnonzero(data.lengths), data.instructions()
    numbers = data.vectors("task_index", episodes, np.zeros_like(episodes))[:, 0].tolist()
    texts = pa.array([spoken.get(number) or f"task {number}" for number in numbers], pa.string())
    return texts.take(np.repeat(np.arange(len(episodes)), data.lengths[episodes]))


def _numbers(data: LeRobotFolder, key: str, part: slice) -> list[pa.Array]:
    pieces = []
    for where in data.all_frames():
        block = data.vectors(key, *where)[:, part]
        flat, width = pa.array(block.ravel()), block.shape[1]
        pieces.append(flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width))
    return pieces


def read_recording(
    folder: Path, choose: Chooser, *, state: str | None, reserved: Collection[str]
) -> UserTable:
    """The columns that `choose` picks. No field of the `state` may take a `reserved` name."""
    data = LeRobotFolder(folder)
    check_rows(folder, data.frame_count)
    sources = _sources(data, state, reserved)
    header = [*sources, _TASK]
    columns: dict[str, Cells] = {}
    for name, index in chosen_columns(folder, header, choose).items():
        is_task = header[index] == _TASK
        pieces = [_tasks(data)] if is_task else _numbers(data, *sources[header[index]])
        columns[name] = pa.chunked_array(pieces)
    return UserTable(folder, columns, range(1, data.frame_count + 1), "row")
