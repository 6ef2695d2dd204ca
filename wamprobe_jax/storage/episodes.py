"""Stored rollouts, from which success can be judged again with no model and no simulator.

    BENCHMARK/MODEL/part-00000.parquet

A row is an episode. Each component of the state is a column, such as `block[0]`, so a reader pays
only for the fields that it needs. The footer holds the version, the names and the task.

Version 2 adds an environment's own rewards and ends. Episodes without them are still version 1.
"""

import contextlib
import dataclasses
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import UNLESS_EMPTY, digest
from wamprobe_jax.core.layout import ActionSpec, Field
from wamprobe_jax.core.limits import check_version
from wamprobe_jax.core.task import Task
from wamprobe_jax.storage.atomic import replacing
from wamprobe_jax.storage.documents import checked
from wamprobe_jax.storage.saved_predictions import folder_name
from wamprobe_jax.storage.tables import reading

EPISODES_FOLDER = "episodes"
OWN_FLAG = "own-flag"
"""The name of the criterion that an environment's own flag is true at any step."""
_SCALARS = {"successes": bool, "returns": np.float32, "lengths": np.int32, "terminated": bool}
_OF_ENDS = ("rewards", "lengths", "terminated")
_LATER_KEYS = {
    own.name
    for kind in (Field, ActionSpec)
    for own in dataclasses.fields(kind)
    if own.metadata == UNLESS_EMPTY
}
# A row group is what a reader holds at once.
_NUMBERS_PER_GROUP = 2**23


@dataclass(frozen=True)
class Episodes:
    """N episodes of one task, each run for T steps, or for its `lengths`."""

    task: Task
    ids: np.ndarray
    """[N] text. Models that had the same start have the same id, which is how they pair."""
    states: np.ndarray
    """[N, T + 1, D]. Row 0 is the start, and is not judged. NaN once a simulation is unstable."""
    actions: np.ndarray
    """[N, T, A]"""
    poses: np.ndarray | None = None
    """[N, T + 1, P], for rendering."""
    successes: np.ndarray | None = None
    """[N], as judged when they were run."""
    returns: np.ndarray | None = None
    """[N]"""
    rewards: np.ndarray | None = None
    """[N, T]: an environment's own. They come with `lengths` and `terminated`."""
    lengths: np.ndarray | None = None
    """[N] steps up to and including the last. Whatever follows them is padding."""
    terminated: np.ndarray | None = None
    """[N]: the environment ended the episode, and not a time limit."""
    success_flags: np.ndarray | None = None
    """[N, T]: the environment's own."""

    def __post_init__(self) -> None:
        count, layout = len(self.ids), self.task.layout
        steps = self.states.shape[1] - 1 if self.states.ndim == 3 else 0
        if not count or steps < 1:
            raise InputError(
                f"Episodes need an id each and [N, T + 1, D] states of one step or more, not "
                f"{count} ids and {list(self.states.shape)}."
            )
        shapes = {
            "states": (count, steps + 1, layout.size),
            "actions": (count, steps, layout.action.size),
            "poses": (count, steps + 1, *(() if self.poses is None else self.poses.shape[-1:])),
            **dict.fromkeys(_SCALARS, (count,)),
            **dict.fromkeys(("rewards", "success_flags"), (count, steps)),
        }
        for name, shape in shapes.items():
            if (array := getattr(self, name)) is not None and array.shape != shape:
                raise InputError(f"The episodes' {name} are {[*array.shape]}, not {[*shape]}.")
        if len({getattr(self, name) is None for name in _OF_ENDS}) > 1:
            raise InputError(f"Episodes need all or none of {', '.join(_OF_ENDS)}.")
        if self.lengths is not None and not _are_lengths(self.lengths, steps):
            raise InputError(f"The episodes' lengths must be from 1 to their {steps} steps.")

    @property
    def unstable(self) -> np.ndarray:
        """[N]: whether each episode's simulation went unstable before its end."""
        is_lost = ~np.isfinite(self.states).all(2)
        if self.rewards is not None and self.lengths is not None:
            is_lost[:, 1:] |= ~np.isfinite(self.rewards)
            is_lost &= np.arange(is_lost.shape[1]) <= self.lengths[:, None]
        return is_lost.any(1)


def _are_lengths(lengths: np.ndarray, steps: int) -> bool:
    return bool(((lengths >= 1) & (lengths <= steps)).all())


def _version(columns: Collection[str]) -> int:
    return 2 if "lengths" in columns else 1


@dataclass(frozen=True)
class Header:
    """What a part's footer says of all its episodes."""

    benchmark: str
    model: str
    task: Task
    steps: int


def state_columns(field: Field) -> list[str]:
    """The names of a field's columns, such as `block[0]`."""
    return [f"{field.name}[{component}]" for component in range(field.size)]


def _lists(array: np.ndarray, dtype: Any = np.float32) -> pa.Array:
    """[N, ...] numbers as one flat list for each episode."""
    flat = pa.array(np.ascontiguousarray(array, dtype).reshape(-1))
    kind = pa.list_(pa.field("element", flat.type, nullable=False), len(flat) // len(array))
    return pa.FixedSizeListArray.from_arrays(flat, type=kind)


def _without_later_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A dictionary without the empty keys that an older release would not know."""
    return {key: value for key, value in pairs if value or key not in _LATER_KEYS}


def part_path(folder: Path, benchmark: str, model: str, part: int) -> Path:
    return folder / folder_name(benchmark, "") / folder_name(model, "") / f"part-{part:05}.parquet"


def write_episodes(
    folder: Path, *, benchmark: str, model: str, part: int, episodes: Episodes
) -> Path:
    """Write one part whole, or not at all. It replaces that model's part of the same number."""
    states = np.asarray(episodes.states)
    names = [name for field in episodes.task.layout.fields for name in state_columns(field)]
    columns = {"id": pa.array(np.asarray(episodes.ids), pa.string())}
    columns["unstable"] = pa.array(episodes.unstable)
    for name, kind in _SCALARS.items():
        if (values := getattr(episodes, name)) is not None:
            columns[name] = pa.array(np.asarray(values, kind))
    columns |= {name: _lists(states[..., place]) for place, name in enumerate(names)}
    version = _version(columns)
    kinds: dict[str, Any] = {"actions": np.float32, "poses": np.float32}
    if version > 1:  # None keeps an array's own type.
        kinds = {"actions": episodes.task.layout.action.dtype, "poses": None}
        kinds |= {"rewards": np.float32, "success_flags": bool}
    for name, kind in kinds.items():
        if (values := getattr(episodes, name)) is not None and values.size:
            columns[name] = _lists(values, kind)

    described = Header(benchmark, model, episodes.task, states.shape[1] - 1)
    header = dataclasses.asdict(described, dict_factory=_without_later_keys)
    # Strict JSON has no infinity, which is the bound of an unbounded action.
    header = json.loads(json.dumps(header), parse_constant=str)
    footer = {
        "schema_version": str(version),
        "header": json.dumps(header),
        "checksum": digest(header),
    }
    schema = pa.schema([pa.field(n, c.type, nullable=False) for n, c in columns.items()], footer)
    path = part_path(folder, benchmark, model, part)
    with replacing(path) as temporary:
        pq.write_table(
            pa.table(columns, schema),
            temporary,
            row_group_size=max(1, _NUMBERS_PER_GROUP // max(states[0].size, states.shape[1])),
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )
    return path


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    with reading(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        yield file


def _array(column: pa.ChunkedArray) -> Any:
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_fixed_size_list(whole.type):
        return whole.flatten().to_numpy(zero_copy_only=False).reshape(len(whole), -1)
    return whole if pa.types.is_string(whole.type) else whole.to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Part:
    """One stored file, of which only the footer has been read."""

    path: Path
    header: Header
    count: int
    columns: frozenset[str]

    def groups(self, names: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
        """Those of the columns that it has, a row group at a time. `id` stays an Arrow array."""
        with _opened(self.path) as file:
            present = [name for name in file.schema_arrow.names if names is None or name in names]
            for group in range(file.num_row_groups):
                table = file.read_row_group(group, present)
                is_whole = len(table) == file.metadata.row_group(group).num_rows
                if not is_whole or any(column.null_count for column in table.columns):
                    raise ValueError("it lacks some values.")
                if "id" in present:
                    table["id"].validate(full=True)
                arrays = {name: _array(table[name]) for name in present}
                if "lengths" in present and not _are_lengths(arrays["lengths"], self.header.steps):
                    raise ValueError("an episode's length does not fit its steps.")
                yield arrays

    def episodes(self) -> Iterator[Episodes]:
        """Its episodes, a row group at a time."""
        task, steps = self.header.task, self.header.steps
        names = [name for field in task.layout.fields for name in state_columns(field)]
        for group in self.groups():
            count = len(group["id"])
            actions = group.get("actions", np.zeros(0, np.float32))
            columns = [group[name][..., None] for name in names]
            yield Episodes(
                task,
                ids=np.array(group["id"].to_pylist(), str),
                states=np.concatenate([np.zeros((count, steps + 1, 0), np.float32), *columns], -1),
                actions=actions.reshape(count, steps, task.layout.action.size),
                poses=group["poses"].reshape(count, steps + 1, -1) if "poses" in group else None,
                **{name: group.get(name) for name in (*_SCALARS, "rewards", "success_flags")},
            )


def _check_columns(file: pq.ParquetFile, header: Header) -> None:
    """Refuse a file whose columns do not fit its task.

    No checksum covers Parquet's own footer, so it is held to the task, which has one.
    """
    layout, frames, schema = header.task.layout, header.steps + 1, file.schema_arrow
    has_ends, number, flag = _version(schema.names) > 1, pa.float32(), pa.bool_()
    # A list is given as the type of its elements and their count.
    needed: dict[str, Any] = {"id": pa.string(), "unstable": flag}
    needed |= {name: (number, frames) for field in layout.fields for name in state_columns(field)}
    if layout.action.size:
        action = pa.int32() if has_ends and layout.action.choices else number
        needed["actions"] = (action, header.steps * layout.action.size)
    allowed: dict[str, Any] = {"successes": flag, "returns": number, "poses": "poses"}
    if has_ends:
        needed |= {"rewards": (number, header.steps), "lengths": pa.int32(), "terminated": flag}
        allowed["success_flags"] = (flag, header.steps)
    allowed |= needed
    for field in schema:
        kind = field.type
        if pa.types.is_fixed_size_list(kind):
            element, size = kind.value_type, kind.list_size
            is_pose = element == number or (has_ends and pa.types.is_primitive(element))
            is_pose &= field.name == "poses" and frames > 0 and size % frames == 0
            kind = "poses" if is_pose else (element, size)
        if field.name not in allowed or str(kind) != str(allowed.pop(field.name)):
            raise ValueError(f"its column {field.name!r} does not fit its task.")
    if lacking := needed.keys() - set(schema.names):
        raise ValueError(f"it has no column {min(lacking)!r}.")
    sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    if min(sizes, default=0) < 1 or sum(sizes) != file.metadata.num_rows:
        raise ValueError("it has no episodes, or counts them in two ways.")


def stored_parts(folder: Path) -> list[Part]:
    """Every part under an `episodes` folder, in order of benchmark, model and number."""
    parts, headers = [], dict[str, Header]()
    for path in sorted(folder.glob("*/*/part-*.parquet")):
        with _opened(path) as file:
            footer = {k.decode(): v.decode() for k, v in (file.schema_arrow.metadata or {}).items()}
            columns = frozenset(file.schema_arrow.names)
            check_version(path, footer.get("schema_version"), _version(columns))
            header = json.loads(footer["header"])
            if (checksum := digest(header)) != footer["checksum"]:
                raise ValueError("its task and names do not match their checksum.")
            if checksum not in headers:
                headers[checksum] = checked(Header, header, path)
            _check_columns(file, headers[checksum])
            parts.append(Part(path, headers[checksum], file.metadata.num_rows, columns))
    return parts


def read_episodes(
    folder: Path, *, benchmark: str | None = None, model: str | None = None
) -> Iterator[tuple[str, str, Episodes]]:
    """(benchmark, model, episodes) for all, or those named. A large part comes in pieces."""
    for part in stored_parts(folder):
        header = part.header
        if benchmark in (None, header.benchmark) and model in (None, header.model):
            for episodes in part.episodes():
                yield header.benchmark, header.model, episodes
