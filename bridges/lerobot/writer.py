"""The tables and metadata of a LeRobot v3 folder."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from wamprobe_jax.bridges.lerobot import names, pictures, tables
from wamprobe_jax.core.suite import Resolution

DATA_FILE_BYTES = 100_000_000
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
# LeRobot reads the tasks with pandas, and takes their text from the index.
_TASK_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": {}}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


def vector_column(rows: np.ndarray, width: int) -> pa.Array:
    """[frames, up to `width`] numbers as a feature, padded with zeros."""
    flat = pa.array(np.pad(rows, ((0, 0), (0, width - rows.shape[1]))).ravel())
    return flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)


def image_column(frames: np.ndarray) -> pa.Array:
    """[frames, height, width, 3] as a feature of PNG images."""
    return pa.array([{"bytes": pictures.encode_png(frame)} for frame in frames], _IMAGE)


def counter_columns(
    lengths: np.ndarray, tasks: np.ndarray, first_episode: int, first_frame: int, fps: float
) -> dict[str, np.ndarray]:
    """The columns that every dataset has, for consecutive episodes of these lengths."""
    positions = np.arange(lengths.sum())
    frames = positions - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return {
        "timestamp": (frames / fps).astype(np.float32),
        "frame_index": frames,
        "episode_index": np.repeat(first_episode + np.arange(len(lengths)), lengths),
        "index": first_frame + positions,
        "task_index": np.repeat(tasks, lengths),
    }


def episode_columns(
    lengths: np.ndarray, instructions: np.ndarray, first_episode: int, first_frame: int
) -> dict[str, Any]:
    """The rows of meta/episodes for consecutive episodes of these lengths."""
    ends = first_frame + np.cumsum(lengths)
    return {
        "episode_index": first_episode + np.arange(len(lengths)),
        "tasks": tables.lists(pa.array(instructions, pa.string()), np.ones_like(lengths)),
        "length": lengths,
        "dataset_from_index": ends - lengths,
        "dataset_to_index": ends,
        **file_columns("meta/episodes", np.zeros_like(lengths)),
    }


def file_columns(prefix: str, numbers: np.ndarray) -> dict[str, np.ndarray]:
    """The chunk and file indices of files with these running numbers."""
    chunks, files = np.divmod(numbers, names.FILES_PER_CHUNK)
    return {f"{prefix}/chunk_index": chunks, f"{prefix}/file_index": files}


def video_columns(
    key: str, number: int, lengths: np.ndarray, skipped: int, fps: float
) -> dict[str, np.ndarray]:
    """Where episodes lie in video file `number`, which holds `skipped` frames before them."""
    ends = skipped + np.cumsum(lengths)
    return {
        **file_columns(f"videos/{key}", np.full_like(lengths, number)),
        f"videos/{key}/from_timestamp": (ends - lengths) / fps,
        f"videos/{key}/to_timestamp": ends / fps,
    }


def write_episodes(
    folder: Path, frames: Iterable[pa.Table], episodes: Iterable[pa.Table]
) -> pa.Schema:
    """Write the data files and their index. Each table of `frames` holds whole episodes."""
    groups, written = tables.row_groups(frames), 0
    file_ends: list[int] = []
    for first in groups:
        path, schema = folder / names.numbered(names.DATA_PATH, len(file_ends)), first.schema
        with tables.parquet_writer(path, schema, ("index", "episode_index")) as writer:
            for group in itertools.chain([first], groups):
                writer.write_table(group)
                written += len(group)
                if path.stat().st_size >= DATA_FILE_BYTES:
                    break
        file_ends.append(written)

    def located() -> Iterator[pa.Table]:
        for table in episodes:
            numbers = np.searchsorted(file_ends, table["dataset_to_index"].to_numpy())
            for name, column in file_columns("data", numbers).items():
                table = table.append_column(name, pa.array(column))
            yield table

    counters = ("episode_index", "dataset_from_index", "dataset_to_index")
    tables.write_tables(folder / names.EPISODES, located(), counters)
    return schema


class Moments(TypedDict):
    """The count of some rows, and the range, mean and variance of each of their columns."""

    count: int
    min: list[float]
    max: list[float]
    mean: list[float]
    var: list[float]


def moments(rows: np.ndarray) -> Moments:
    """The `Moments` of [count, width] values, which `statistics` pools."""
    rows = rows.astype(np.float64)
    return Moments(
        count=len(rows),
        min=rows.min(0).tolist(),
        max=rows.max(0).tolist(),
        mean=rows.mean(0).tolist(),
        var=rows.var(0).tolist(),
    )


def statistics(pieces: Sequence[Moments], *, is_camera: bool) -> dict[str, list[Any]]:
    """A feature's entry in stats.json, from the `moments` of its pieces.

    >>> halves = [moments(np.array([[0.0], [0.0]])), moments(np.array([[2.0], [2.0]]))]
    >>> statistics(halves, is_camera=False)
    {'min': [0.0], 'max': [2.0], 'mean': [1.0], 'std': [1.0], 'count': [4]}
    """
    count = np.array([piece["count"] for piece in pieces], np.float64)
    low = np.array([piece["min"] for piece in pieces], np.float64)
    high = np.array([piece["max"] for piece in pieces], np.float64)
    means = np.array([piece["mean"] for piece in pieces], np.float64)
    variances = np.array([piece["var"] for piece in pieces], np.float64)
    mean = np.average(means, 0, count)
    spread = np.sqrt(np.average(variances + (means - mean) ** 2, 0, count))
    parts = {"min": low.min(0), "max": high.max(0), "mean": mean, "std": spread}
    shape = (3, 1, 1) if is_camera else (-1,)
    return {**{k: v.reshape(shape).tolist() for k, v in parts.items()}, "count": [int(count.sum())]}


def features(
    schema: pa.Schema,
    column_names: Mapping[str, Sequence[str] | None],
    cameras: Mapping[str, Resolution],
    fps: float,
) -> dict[str, Any]:
    """The features of data files with this schema. A camera with no column is a video."""
    result: dict[str, Any] = {}
    for field in schema:
        if field.name not in cameras:
            kind = getattr(field.type, "value_type", field.type)
            result[field.name] = {
                "dtype": tables.values(pa.array([], kind)).dtype.name,
                "shape": [getattr(field.type, "list_size", 1)],
                "names": column_names.get(field.name),
            }
    for key, (height, width) in cameras.items():
        axes = ["height", "width", "channels"]
        result[key] = {"dtype": "image", "shape": [height, width, 3], "names": axes}
        if key not in schema.names:
            stream = {"video.height": height, "video.width": width, "video.fps": fps}
            flags = {"is_depth_map": False, "has_audio": False}
            result[key] |= {"dtype": "video", "info": {**stream, **pictures.VIDEO_INFO, **flags}}
    return result


def write_tasks(folder: Path, instructions: Sequence[str]) -> None:
    """Write meta/tasks.parquet, with one row for each instruction."""
    table = pa.table({"task_index": np.arange(len(instructions)), "task": instructions})
    metadata = {"pandas": json.dumps(_TASK_AS_INDEX)}
    tables.write_tables(folder / names.TASKS, [table.replace_schema_metadata(metadata)])


def info(
    features: Mapping[str, Any], *, fps: float, episodes: int, frames: int, tasks: int
) -> dict[str, Any]:
    """The contents of info.json."""
    has_video = any(feature["dtype"] == "video" for feature in features.values())
    return {
        "codebase_version": names.VERSION,
        "fps": fps,
        "total_episodes": episodes,
        "total_frames": frames,
        "total_tasks": tasks,
        "chunks_size": names.FILES_PER_CHUNK,
        "data_path": names.DATA_PATH,
        "video_path": names.VIDEO_PATH if has_video else None,
        "features": features,
    }
