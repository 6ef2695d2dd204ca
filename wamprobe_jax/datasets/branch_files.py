"""Reads the contexts of a dataset that `write_dataset` made."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax.bridges.lerobot import names, pictures
from wamprobe_jax.bridges.lerobot.reader import LeRobotFolder
from wamprobe_jax.bridges.lerobot.tables import Kind, Rows, texts, values
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.suite import FAMILIES, Array, Contexts, Resolution, Suite
from wamprobe_jax.datasets import manifest as stored
from wamprobe_jax.datasets.parts import CONTEXT_ARRAYS, STEP_ARRAYS, STEP_OUTCOMES

_KINDS: dict[Kind, tuple[str, ...]] = {
    "whole numbers": ("chunk", "branch_id", "episode_index", "start_frame", "horizon"),
    "numbers": ("return", "value"),
    "lists of numbers": (*CONTEXT_ARRAYS, *(f"masked_{name}" for name in STEP_ARRAYS)),
    "true or false": ("success",),
    "bytes": ("snapshot",),
}
# The Suite arrays with one entry a branch: their columns, and what a missing branch has.
_BRANCH_ARRAYS = {"returns": ("return", 0), "successes": ("success", False), "values": ("value", 0)}


def _kind_of(column: str) -> Kind:
    if column.startswith(names.CAMERA_PREFIX):
        return "lists of bytes"
    return next((kind for kind, columns in _KINDS.items() if column in columns), "text")


def branch_table(path: Path) -> Rows:
    """Open one of the tables that a dataset of branches adds to LeRobot's."""
    return Rows(path, kind_of=_kind_of)


def _codes(column: pa.Array, known: Sequence[str], kind: str, path: Path) -> np.ndarray:
    """Each entry's position in `known`. An unknown one is an input error."""
    codes = pc.index_in(column, pa.array(known, column.type))
    if codes.null_count:
        wrong = column.filter(codes.is_null())[0].as_py()
        raise InputError(f"{path}: {unknown_name(kind, wrong, known)}")
    return codes.to_numpy()


class BranchFiles:
    """The tables of one dataset. A few numbers for each branch stay in memory, and no arrays."""

    def __init__(self, folder: Path, manifest: stored.Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.contexts = branch_table(folder / stored.CONTEXTS)
        self.interventions = branch_table(folder / stored.INTERVENTIONS)
        shape = (manifest.contexts, manifest.branches)
        for table, count in ((self.contexts, shape[0]), (self.interventions, shape[0] * shape[1])):
            if len(table) != count:
                raise InputError(f"{table.paths[0]} has {len(table):,} rows, not {count:,}.")
        task_names = [task.name for task in manifest.tasks]
        self.tasks = _codes(self.contexts.column("task"), task_names, "task", folder)
        splits = self.contexts.column("split").fill_null("").dictionary_encode()
        self.split_names: list[str] = splits.dictionary.to_pylist()
        self.splits = splits.indices.to_numpy()
        self.chunks = values(self.contexts.column("chunk"), empty=0)
        families = self.interventions.column("action_family")
        self.families = _codes(families, FAMILIES, "branch family", folder).reshape(shape)
        self.steps = values(self.interventions.column("horizon"), empty=0).reshape(shape)
        if not 0 <= self.steps.min() <= self.steps.max() <= manifest.horizon:
            raise InputError(
                f"{folder / stored.INTERVENTIONS} has a horizon outside 0 to {manifest.horizon}."
            )

    @functools.cached_property
    def lerobot(self) -> LeRobotFolder:
        return LeRobotFolder(self.folder)

    @functools.cached_property
    def snapshot_table(self) -> Rows:
        return branch_table(self.folder / stored.SNAPSHOTS)

    def branch_column(self, name: str, rows: np.ndarray, slots: np.ndarray) -> pa.Array:
        """A column of the interventions for branches [N, K] of contexts [N]."""
        return self.interventions.take(name, (rows[:, None] * self.steps.shape[1] + slots).ravel())

    def context_array(self, name: str, rows: np.ndarray, *shape: int) -> np.ndarray:
        """A column of arrays for contexts [N], as [N, *shape]."""
        return self._shaped(values(self.contexts.take(name, rows)), name, len(rows), *shape)

    def read(self, rows: np.ndarray, slots: np.ndarray, *, snapshots: bool) -> Suite:
        """Branches [N, K] of contexts [N] of one task, at the stored horizon."""
        task, count = self.manifest.tasks[self.tasks[rows[0]]], len(rows)
        dtypes, history = self.manifest.dtypes(task), self.manifest.history
        width, action_width = task.layout.size, task.layout.action.size
        every = np.broadcast_to(np.arange(self.manifest.branches), self.steps[rows].shape)
        valid = np.arange(self.manifest.horizon)[None, None] < self.steps[rows][..., None]
        episodes, starts = (
            values(self.branch_column(name, rows, every), empty=-1).reshape(every.shape)
            for name in ("episode_index", "start_frame")
        )
        picked = (np.arange(count)[:, None], slots)
        arrays: dict[str, Array] = {}

        owners, branches, steps = np.nonzero(valid)
        for name, key in STEP_ARRAYS.items():
            if name in dtypes:
                size, lag = (width, 1) if name == "futures" else (action_width, 0)
                frames = starts[owners, branches] + steps + lag
                array = np.empty((*valid.shape, size), dtypes[name])
                read = self.lerobot.vectors(key, episodes[owners, branches], frames)
                array[valid] = self._shaped(read[:, :size], key, len(frames), size)
                masked = values(self.contexts.take(f"masked_{name}", rows))
                array[~valid] = self._shaped(masked, f"masked_{name}", (~valid).sum(), size)
                arrays[name] = array[picked]
        for name, key in STEP_OUTCOMES.items():
            if name in dtypes:
                array, frames = (
                    np.zeros(valid.shape, dtypes[name]),
                    starts[owners, branches] + steps,
                )
                read = self.lerobot.vectors(key, episodes[owners, branches], frames)
                array[valid] = self._shaped(read, key, len(frames))
                arrays[name] = array[picked]
        shapes = ((width,), (history, width), (history, width), (history - 1, action_width))
        for name, shape in zip(CONTEXT_ARRAYS, shapes, strict=True):
            if name in dtypes:
                arrays[name] = self.context_array(name, rows, *shape)
        for name, (column, empty) in _BRANCH_ARRAYS.items():
            if name in dtypes:
                flat = values(self.branch_column(column, rows, slots), empty=empty)
                arrays[name] = flat.reshape(slots.shape)
        if "families" in dtypes:
            arrays["families"] = self.families[rows][picked]
        if "unstable" in dtypes:
            reasons = self.branch_column("termination_reason", rows, slots)
            flat = values(pc.equal(reasons, "unstable"), empty=False)
            arrays["unstable"] = flat.reshape(slots.shape)
        if snapshots and "snapshots" in dtypes:
            pieces = self.snapshots(rows)
            if len(set(map(len, pieces))) > 1 or not pieces[0]:
                raise InputError(f"{self.snapshot_table.paths[0]} has a snapshot that is cut.")
            content = b"".join(pieces)
            arrays["snapshots"] = np.frombuffer(content, np.uint8).reshape(count, -1)

        columns = ("context_id", "episode", "split", "phase", "instruction")
        source = StoredFrames(
            self, rows, episodes[picked], starts[picked], self.steps[rows][picked]
        )
        return Suite(
            task,
            Contexts(*(texts(self.contexts.take(name, rows)) for name in columns)),
            valid[picked],
            **{name: array.astype(dtypes[name], copy=False) for name, array in arrays.items()},
            frame_rows=np.arange(count) if self.manifest.cameras else None,
            frames=source if self.manifest.cameras else None,
        )

    def snapshots(self, rows: np.ndarray) -> list[bytes]:
        """The simulator snapshots of contexts [N]. A missing one is empty."""
        column = self.snapshot_table.take("snapshot", rows)
        return [snapshot or b"" for snapshot in column.to_pylist()]

    def _shaped(self, array: np.ndarray, name: str, *shape: int) -> np.ndarray:
        if array.size != np.prod(shape):
            raise InputError(f"{self.folder}: {name} does not fit the manifest's layout and steps.")
        return array.reshape(shape)


@dataclass(frozen=True)
class StoredFrames:
    """A chunk's frames. A masked step repeats its branch's last, and a missing branch is black."""

    files: BranchFiles
    rows: np.ndarray
    episodes: np.ndarray
    starts: np.ndarray
    steps: np.ndarray

    def history(self, rows: np.ndarray, camera: str, size: Resolution) -> np.ndarray:
        table = self.files.contexts
        stills = table.take(self._key(camera), self.rows[rows]).flatten().to_pylist()
        if not stills or len(stills) % len(rows):
            raise InputError(f"{table.paths[0]} lacks some frames of {camera}.")
        frames = [pictures.decode_image(still, size, table.paths[0]) for still in stills]
        return np.stack(frames).reshape(len(rows), -1, *size, 3)

    def future(
        self, rows: np.ndarray, camera: str, size: Resolution, steps: Sequence[int]
    ) -> np.ndarray:
        lengths = self.steps[rows][..., None]
        frames = self.starts[rows][..., None] + np.minimum(np.asarray(steps)[None, None], lengths)
        exists = np.broadcast_to(lengths > 0, frames.shape)
        episodes = np.broadcast_to(self.episodes[rows][..., None], frames.shape)
        result = np.zeros((*frames.shape, *size, 3), np.uint8)
        result[exists] = self.files.lerobot.pixels(
            self._key(camera), episodes[exists], frames[exists], size
        )
        return result

    def _key(self, camera: str) -> str:
        if camera not in self.files.manifest.cameras:
            raise unknown_name("camera", camera, self.files.manifest.cameras)
        return names.CAMERA_PREFIX + camera
