"""Stored rollouts, from which success can be judged again with no model and no simulator.

    BENCHMARK/MODEL/part-00000.parquet

A row is an episode. Each component of the state is a column, such as `block[0]`, so a reader pays
only for the fields that it needs. The footer holds the version, the names and the task.
"""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.layout import Field
from wamprobe_jax.core.limits import check_version
from wamprobe_jax.core.task import Task
from wamprobe_jax.storage.atomic import replacing
from wamprobe_jax.storage.documents import checked
from wamprobe_jax.storage.saved_predictions import folder_name
from wamprobe_jax.storage.tables import reading

EPISODES_VERSION = 1
EPISODES_FOLDER = "episodes"
# A row group is what a reader holds at once.
_NUMBERS_PER_GROUP = 2**23


@dataclass(frozen=True)
class Episodes:
    """N episodes of one task, each run for T steps."""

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
            "successes": (count,),
            "returns": (count,),
        }
        for name, shape in shapes.items():
            if (array := getattr(self, name)) is not None and array.shape != shape:
                raise InputError(f"The episodes' {name} are {[*array.shape]}, not {[*shape]}.")

    @property
    def unstable(self) -> np.ndarray:
        """[N] booleans."""
        return ~np.isfinite(self.states).all((1, 2))


@dataclass(frozen=True)
class Header:
    benchmark: str
    model: str
    task: Task
    steps: int


def state_columns(field: Field) -> list[str]:
    return [f"{field.name}[{component}]" for component in range(field.size)]


def _lists(array: np.ndarray) -> pa.Array:
    """[N, ...] numbers as one flat list for each episode."""
    flat = np.ascontiguousarray(array, np.float32).reshape(-1)
    kind = pa.list_(pa.field("element", pa.float32(), nullable=False), len(flat) // len(array))
    return pa.FixedSizeListArray.from_arrays(pa.array(flat), type=kind)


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
    for name, kind in (("successes", bool), ("returns", np.float32)):
        if (values := getattr(episodes, name)) is not None:
            columns[name] = pa.array(np.asarray(values, kind))
    columns |= {name: _lists(states[..., place]) for place, name in enumerate(names)}
    for name in ("actions", "poses"):
        if (values := getattr(episodes, name)) is not None and values.size:
            columns[name] = _lists(values)

    header = dataclasses.asdict(Header(benchmark, model, episodes.task, states.shape[1] - 1))
    # Strict JSON has no infinity, which is the bound of an unbounded action.
    header = json.loads(json.dumps(header), parse_constant=str)
    footer = {
        "schema_version": str(EPISODES_VERSION),
        "header": json.dumps(header),
        "checksum": digest(header),
    }
    schema = pa.schema([pa.field(n, c.type, nullable=False) for n, c in columns.items()], footer)
    path = part_path(folder, benchmark, model, part)
    with replacing(path) as temporary:
        pq.write_table(
            pa.table(columns, schema),
            temporary,
            row_group_size=max(1, _NUMBERS_PER_GROUP // states[0].size),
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
        return whole.flatten().to_numpy().reshape(len(whole), -1)
    return whole if pa.types.is_string(whole.type) else whole.to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Part:
    """One stored file, of which only the footer has been read."""

    path: Path
    header: Header
    count: int

    def groups(self, names: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
        """Those of the columns that it has, a row group at a time. `id` stays an Arrow array."""
        with _opened(self.path) as file:
            held = [name for name in file.schema_arrow.names if names is None or name in names]
            for group in range(file.num_row_groups):
                table = file.read_row_group(group, held)
                is_whole = len(table) == file.metadata.row_group(group).num_rows
                if not is_whole or any(column.null_count for column in table.columns):
                    raise ValueError("it lacks some values.")
                if "id" in held:
                    table["id"].validate(full=True)
                yield {name: _array(table[name]) for name in held}

    def episodes(self) -> Iterator[Episodes]:
        task, steps = self.header.task, self.header.steps
        names = [name for field in task.layout.fields for name in state_columns(field)]
        for group in self.groups():
            count = len(group["id"])
            actions = group.get("actions", np.zeros(0, np.float32))
            yield Episodes(
                task,
                ids=np.array(group["id"].to_pylist(), str),
                states=np.stack([group[name] for name in names], -1),
                actions=actions.reshape(count, steps, task.layout.action.size),
                poses=group["poses"].reshape(count, steps + 1, -1) if "poses" in group else None,
                successes=group.get("successes"),
                returns=group.get("returns"),
            )


def _check_columns(file: pq.ParquetFile, header: Header) -> None:
    """No checksum covers Parquet's own footer, so it is held to the task, which has one."""
    layout, frames, schema = header.task.layout, header.steps + 1, file.schema_arrow
    needed: dict[str, Any] = {"id": pa.string(), "unstable": pa.bool_()}
    needed |= {name: frames for field in layout.fields for name in state_columns(field)}
    needed |= {"actions": header.steps * layout.action.size} if layout.action.size else {}
    allowed = {**needed, "successes": pa.bool_(), "returns": pa.float32(), "poses": frames}
    for field in schema:
        kind = field.type
        if pa.types.is_fixed_size_list(kind) and kind.value_type == pa.float32():
            is_poses = field.name == "poses" and frames > 0 and kind.list_size % frames == 0
            kind = frames if is_poses else kind.list_size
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
            check_version(path, footer.get("schema_version"), EPISODES_VERSION)
            header = json.loads(footer["header"])
            if (checksum := digest(header)) != footer["checksum"]:
                raise ValueError("its task and names do not match their checksum.")
            if checksum not in headers:
                headers[checksum] = checked(Header, header, path)
            _check_columns(file, headers[checksum])
            parts.append(Part(path, headers[checksum], file.metadata.num_rows))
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
