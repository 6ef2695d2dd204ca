"""One split's Parquet file. A row is an episode, and a tensor is bytes, a shape and a dtype.

The layout is that of AutoWorldModel-Bench's loader at commit 906c5bf.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.limits import MAX_EPISODE_STEPS, check_range
from wamprobe_jax.storage import file_kinds
from wamprobe_jax.storage.tables import reading

META, SPLITS = "meta.json", ("train", "val", "test", "scenario")
GAMEPLAY_COLUMNS = {
    "asteroids": {"age": 5, "hp": 8, "size_class": 16},
    "breakout": {"col": 6, "hp": 8, "row": 14},
    "frogger": {"lane_type": 9, "reached": 12},
    "kong": {},
    "platformer": {"on_ground": 10},
    "pong": {},
    "racer": {},
    "snake": {"direction": 7, "segment_index": 15},
}
"""Each game's own columns of `states`, as the benchmark's config lists them."""
POSITION, ALIVE, VELOCITY, FIRST_OWN = slice(0, 2), 2, slice(3, 5), 5
REGISTRY_WIDTH, STATE_WIDTH, ACTION_WIDTH, GLOBAL_WIDTH, GAMEPLAY_WIDTH = 34, 23, 7, 17, 14
MAX_EPISODES, MAX_ENTITIES, MAX_TENSOR_BYTES = 1_000_000, 1_024, 2**28

_SHAPES: dict[str, tuple[str | int, ...] | None] = {
    "registry": ("N", REGISTRY_WIDTH),
    "states": ("T", "N", STATE_WIDTH),
    "actions": ("T", ACTION_WIDTH),
    "globals": ("T", GLOBAL_WIDTH),
    "mutable_mask": ("N",),
    "rewards": ("T",),
    "terminals": ("T",),
    "type_ids": ("N",),
    # The loader does not settle these shapes. They are not read, and only their sizes are checked.
    **dict.fromkeys(("gameplay_mask", "action_masks", "global_masks", "slot_ids")),
}
_NEEDED = ("states", "actions", "globals", "mutable_mask")
_LABELS = ("game_id", "episode_id", "num_frames", "num_entities")
# Matched before NumPy sees it, which would also take objects, text and nested records.
_DTYPE = re.compile(r"bool|float(16|32|64)|u?int(8|16|32|64)|[<>|=]?(b1|f[248]|[iu][1248])")
_SHAPE = re.compile(r"\s*\[\s*(\d{1,9}\s*(,\s*\d{1,9}\s*){0,3})?\]\s*")
_BATCH_BYTES = 2**25
Tensors = dict[str, np.ndarray]
Row = dict[str, str | int | bytes]


def split_path(folder: Path, split: str) -> Path:
    return folder / f"{split}.parquet"


def held_splits(folder: Path) -> list[str]:
    """The splits whose files are in the folder."""
    return [split for split in SPLITS if split_path(folder, split).is_file()]


class _Declared(NamedTuple):
    """The shape and dtype that a row gives for one of its tensors."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _declared(name: str, row: Mapping[str, Any]) -> _Declared:
    """Parse a tensor's shape and dtype, and check them against the format and the row's counts."""
    text, dtype = row[f"{name}_shape"], row[f"{name}_dtype"]
    if not isinstance(dtype, str) or not _DTYPE.fullmatch(dtype):
        raise InputError(f"{name}_dtype is {dtype!r:.40}, which is no type of real numbers.")
    if not isinstance(text, str) or not _SHAPE.fullmatch(text):
        raise InputError(f"{name}_shape is {text!r:.40}, which is no JSON list of up to 4 sizes.")
    shape = tuple(map(int, re.findall(r"\d+", text)))
    if axes := _SHAPES[name]:
        counts = {"T": row["num_frames"], "N": row["num_entities"]}
        expected = tuple(counts[axis] if isinstance(axis, str) else axis for axis in axes)
        is_column = len(axes) == 1 and shape == (*expected, 1)
        if shape != expected and not is_column:
            raise InputError(
                f"{name} has the shape {list(shape)}, where {counts['T']} frames of "
                f"{counts['N']} entities need {list(expected)}."
            )
        shape = expected
    declared = _Declared(shape, np.dtype(dtype))
    if declared.bytes > MAX_TENSOR_BYTES:
        raise InputError(
            f"{name} has {declared.bytes:,} bytes, and at most {MAX_TENSOR_BYTES:,} are read."
        )
    return declared


def _decoded(name: str, raw: object, declared: _Declared) -> np.ndarray:
    """A tensor's bytes as a float32 array, or an error that names the damage."""
    if not isinstance(raw, bytes):
        raise InputError(f"{name} has a shape and a dtype, but no bytes.")
    if len(raw) != declared.bytes:
        raise InputError(
            f"{name} is damaged: it has {len(raw):,} bytes, and {list(declared.shape)} of "
            f"{declared.dtype} take {declared.bytes:,}."
        )
    with np.errstate(over="ignore", invalid="ignore"):
        array = np.frombuffer(raw, declared.dtype).reshape(declared.shape).astype(np.float32)
    if _SHAPES[name] and not np.isfinite(array).all():
        raise InputError(f"{name} is not finite at {np.argwhere(~np.isfinite(array))[0].tolist()}.")
    return array


class SplitFile:
    """A file whose labels, shapes and dtypes have been checked. Tensors are read on demand."""

    def __init__(self, path: Path, max_entities: int) -> None:
        self.path = path
        kinds = [file_kinds.PARQUET]
        with (
            file_kinds.expecting(path, "a Parquet file", kinds),
            reading(path),
            self._open() as file,
        ):
            names = file.schema_arrow.names
            self._tensors = [name for name in _SHAPES if name in names or name in _NEEDED]
            described = [f"{name}_{part}" for name in self._tensors for part in ("shape", "dtype")]
            for column in (*_LABELS, *self._tensors, *described):
                if column not in names:
                    raise InputError(f"{path} holds no arcade episodes: it has no column {column}.")
            check_range(f"The episodes of {path}", file.metadata.num_rows, 1, MAX_EPISODES)
            batches = file.iter_batches(columns=[*_LABELS, *described])
            rows = (row for batch in batches for row in batch.to_pylist())
            self.ids, frames, games, self._declared = list[str](), [], set[str](), []
            for row in rows:
                self.ids.append(f"{row['episode_id']}")
                self._declared.append(self._checked(row, max_entities))
                frames.append(row["num_frames"])
                games.add(row["game_id"])
        self.frames = np.array(frames)
        """[episodes]"""
        if len(games) > 1:
            raise InputError(
                f"{path} mixes the games {', '.join(sorted(games))}. Split it by game."
            )
        (self.game,) = games
        name, count = Counter(self.ids).most_common(1)[0]
        if count > 1:
            raise InputError(f"{path} has {count} episodes with the id {name!r:.80}.")

    def _open(self) -> pq.ParquetFile:
        return pq.ParquetFile(self.path, page_checksum_verification=True, buffer_size=2**20)

    def _in_episode(self, row: int, error: InputError) -> InputError:
        return InputError(f"{self.path}, episode {self.ids[row]!r:.80}: {error}")

    def _checked(self, row: Mapping[str, Any], max_entities: int) -> dict[str, _Declared]:
        try:
            if not isinstance(row["game_id"], str) or row["game_id"] not in GAMEPLAY_COLUMNS:
                raise unknown_name("game", row["game_id"], GAMEPLAY_COLUMNS)
            check_range("num_frames", row["num_frames"], 1, MAX_EPISODE_STEPS + 1)
            check_range(f"num_entities, by {META},", row["num_entities"], 1, max_entities)
            held = (n for n in self._tensors if n in _NEEDED or row[f"{n}_shape"] not in (None, ""))
            return {name: _declared(name, row) for name in held}
        except InputError as error:
            raise self._in_episode(-1, error) from None

    def holds(self, name: str) -> bool:
        """Whether every episode has this tensor."""
        return all(name in tensors for tensors in self._declared)

    def episodes(self, rows: np.ndarray) -> Iterator[Tensors]:
        """Read the float32 tensors of these ascending rows, with a few in memory at a time."""
        largest = max(sum(tensor.bytes for tensor in row.values()) for row in self._declared)
        batch_size = max(1, _BATCH_BYTES // largest)
        with reading(self.path), self._open() as file:
            end = 0
            for group in range(file.num_row_groups):
                first, end = end, end + file.metadata.row_group(group).num_rows
                wanted = rows[(rows >= first) & (rows < end)]
                if not len(wanted):
                    continue
                for batch in file.iter_batches(batch_size, [group], self._tensors):
                    for row in wanted[(wanted >= first) & (wanted < first + len(batch))].tolist():
                        yield self._episode(row, batch.slice(row - first, 1).to_pylist()[0])
                    first += len(batch)
                    if first > wanted[-1]:
                        break

    def _episode(self, row: int, raw: Mapping[str, object]) -> Tensors:
        try:
            return {n: _decoded(n, raw[n], declared) for n, declared in self._declared[row].items()}
        except InputError as error:
            raise self._in_episode(row, error) from None


def episode_row(game: str, episode: str, tensors: Tensors) -> Row:
    """One episode as the values of a row."""
    frames, entities, _ = tensors["states"].shape
    row: Row = dict(zip(_LABELS, (game, episode, frames, entities), strict=True))
    for name in _SHAPES:
        array = tensors[name]
        row[name], row[f"{name}_dtype"] = array.tobytes(), array.dtype.name
        row[f"{name}_shape"] = json.dumps(array.shape)
    return row


def schema() -> pa.Schema:
    """The Arrow schema of the rows that `episode_row` gives."""
    labels = zip(_LABELS, (pa.string(), pa.string(), pa.int32(), pa.int32()), strict=True)
    parts = {"": pa.large_binary(), "_shape": pa.string(), "_dtype": pa.string()}
    return pa.schema(
        [*labels, *((n + part, kind) for n in _SHAPES for part, kind in parts.items())]
    )
