"""One chunk of a benchmark as the rows that it adds to each table of a dataset."""

import contextlib
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from wamprobe_jax.bridges.lerobot import names, pictures, tables, writer
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import FAMILIES, OTHER, BenchmarkInfo, Resolution, Suite
from wamprobe_jax.datasets.manifest import Frames, StoredFile, read_sealed

CONTEXT_ARRAYS = ("initial", "history", "visible", "past_actions")
# The Suite arrays that run along a branch, and their LeRobot features.
STEP_ARRAYS = {"futures": names.STATE, "actions": names.ACTION}
# Those with one number a step, which are zero where it is masked.
STEP_OUTCOMES = {"rewards": names.REWARD, "terminated": names.DONE, "step_successes": names.SUCCESS}
_REASONS = ("unstable", "missing", "terminated", "early", "horizon")
_PIECE_BYTES = 16_000_000


@dataclass(frozen=True)
class Plan:
    """What is being written."""

    info: BenchmarkInfo
    frames: Frames
    cameras: Mapping[str, Resolution]
    snapshots: bool

    @property
    def identity(self) -> list[Any]:
        """All that decides the dataset's content."""
        return [self.info.identity, self.info.name, self.frames, self.cameras, self.snapshots]

    @property
    def fps(self) -> float:
        rate = float(self.info.tasks[0].control_rate)
        return int(rate) if rate.is_integer() else rate

    @property
    def widths(self) -> dict[str, int]:
        """The features' widths, which are those of the widest task."""
        layouts = [task.layout for task in self.info.tasks]
        state = max(layout.size for layout in layouts)
        action = max(layout.action.size for layout in layouts)
        return {
            names.STATE: state if "futures" in self.info.holds else 0,
            names.ACTION: action if "actions" in self.info.holds else 0,
        }


@dataclass
class Part:
    """The record of one written chunk, which an unfinished build keeps as `<number>.json`."""

    task: str
    arrays: dict[Any, str]
    """The dtype of each of the suite's arrays."""
    totals: list[int]
    """The contexts, episodes and frames of the dataset up to the end of this chunk."""
    instructions: list[str]
    moments: dict[str, list[writer.Moments]]
    tables: dict[str, str] = field(default_factory=dict)
    """The file that holds its rows of each table."""
    files: dict[str, StoredFile] = field(default_factory=dict)
    sketch: list[list[float]] | None = None


def stored_parts(stage: Path) -> Iterator[Part]:
    """The records of an earlier attempt, up to the first that is missing or damaged."""
    for number in itertools.count():
        try:
            record, faults = read_sealed(stage / f"{number}.json")
        except InputError:
            return
        if faults:
            return
        del record["schema_version"]
        record["files"] = {name: StoredFile(**file) for name, file in record["files"].items()}
        yield Part(**record)


@dataclass
class Totals:
    """What has been written so far."""

    chunks: int = 0
    contexts: int = 0
    episodes: int = 0
    frames: int = 0
    instructions: dict[str, int] = field(default_factory=dict)

    def add(self, part: Part) -> None:
        """Count one more part."""
        self.chunks += 1
        self.contexts, self.episodes, self.frames = part.totals
        for text in part.instructions:
            self.instructions.setdefault(text, len(self.instructions))


def snapshot_hashes(snapshots: Iterable[bytes]) -> list[str]:
    return [hashlib.sha256(snapshot).hexdigest() for snapshot in snapshots]


def write_part(
    suite: Suite,
    plan: Plan,
    totals: Totals,
    append: Callable[[str, pa.Table], None],
    folder: Path,
    advance: Callable[[int], None],
) -> Part:
    """Give a chunk's rows to `append(table name, rows)`, write its videos, and describe it."""
    arrays: dict[str, Any] = {name: np.asarray(array) for name, array in suite.arrays().items()}
    valid = arrays["valid"]
    if valid.shape[1:] != (plan.info.branches, plan.info.horizon):
        raise InputError(f"A chunk of {plan.info.name} is not padded to its branches and horizon.")
    if (valid[..., 1:] > valid[..., :-1]).any():
        raise InputError(f"A branch of {plan.info.name} has a valid step after a masked one.")
    for name in STEP_OUTCOMES.keys() & arrays.keys():
        if arrays[name].shape != valid.shape or arrays[name][~valid].any():
            raise InputError(
                f"The {name} of {plan.info.name} must be [N, K, H], and 0 where a step is masked."
            )
    if (
        "terminated" in arrays
        and np.logical_and(arrays["terminated"][..., :-1], valid[..., 1:]).any()
    ):
        raise InputError(f"A branch of {plan.info.name} has a valid step after it terminated.")
    suite = Suite(suite.task, suite.contexts, frames=suite.frames, **arrays)
    instructions, positions = np.unique(suite.contexts.instructions, return_inverse=True)
    known = dict(totals.instructions)
    tasks = np.array([known.setdefault(text, len(known)) for text in instructions.tolist()])[
        positions
    ]

    step_bytes = 8 * sum(plan.widths.values()) + sum(3 * h * w for h, w in plan.cameras.values())
    size = max(1, _PIECE_BYTES // max(1, step_bytes * valid[0].size))
    episode, frame = totals.episodes, totals.frames
    moments: dict[str, list[writer.Moments]] = {}
    with _videos(plan, folder, totals.chunks, needed=bool(valid.any())) as videos:
        for first in range(0, len(suite), size):
            piece = suite.take(slice(first, first + size))
            exists, steps = piece.valid[..., 0], piece.valid.sum(-1)
            owners, lengths = np.nonzero(exists)[0], steps[exists] + 1
            contexts = _context_columns(piece, totals.chunks)
            data = writer.counter_columns(lengths, tasks[first + owners], episode, frame, plan.fps)
            episodes = writer.episode_columns(
                lengths, piece.contexts.instructions[owners], episode, frame
            )
            for key, rows in _step_features(piece, plan):
                data[key] = writer.vector_column(rows, plan.widths.get(key, 1))
                if len(rows):
                    padded = tables.values(data[key]).reshape(len(rows), -1)
                    moments.setdefault(key, []).append(writer.moments(padded))
            for key, history, shown in _camera_features(piece, plan):
                stills = [pictures.encode_png(x) for x in history.reshape(-1, *history.shape[2:])]
                contexts[key] = tables.lists(stills, np.full(len(piece), history.shape[1]))
                sample = history[:, :, ::4, ::4].reshape(-1, 3) / 255
                moments.setdefault(key, []).append(writer.moments(sample))
                if plan.frames == "images":
                    data[key] = writer.image_column(shown)
                elif len(shown):
                    videos[key](shown)
                    skipped = frame - totals.frames
                    episodes |= writer.video_columns(key, totals.chunks, lengths, skipped, plan.fps)

            hashes = None
            if piece.snapshots is not None:
                snapshots = [row.tobytes() for row in piece.snapshots]
                hashes = snapshot_hashes(snapshots)
                stored = {"sha256": hashes, "snapshot": snapshots}
            else:
                stored = {"sha256": pa.nulls(len(piece)), "snapshot": pa.nulls(len(piece))}
            append("snapshots", pa.table({"context_id": contexts["context_id"], **stored}))
            append("contexts", pa.table(contexts))
            append("interventions", pa.table(_intervention_columns(piece, episode, hashes)))
            if len(lengths):
                append("frames", pa.table(data))
                append("episodes", pa.table(episodes))
            episode, frame = episode + len(lengths), frame + int(lengths.sum())
            advance(totals.contexts + first + len(piece))
    return Part(
        task=suite.task.name,
        arrays={k: v.dtype.name for k, v in arrays.items() if k not in ("valid", "frame_rows")},
        totals=[totals.contexts + len(suite), episode, frame],
        instructions=instructions.tolist(),
        moments=moments,
    )


def video_paths(plan: Plan, number: int) -> dict[str, str]:
    """The video file of each camera's feature for the chunk with this number."""
    keys = [names.CAMERA_PREFIX + camera for camera in plan.cameras if plan.frames == "video"]
    return {key: names.numbered(names.VIDEO_PATH, number, key) for key in keys}


@contextlib.contextmanager
def _videos(
    plan: Plan, folder: Path, number: int, *, needed: bool
) -> Iterator[dict[str, Callable[[np.ndarray], None]]]:
    """Open a video for each camera of a chunk, and give the functions that append frames."""
    with contextlib.ExitStack() as stack:
        videos = {}
        for key, name in video_paths(plan, number).items() if needed else ():
            size = plan.cameras[key.removeprefix(names.CAMERA_PREFIX)]
            video = pictures.video_writer(folder / name, size, plan.fps, plan.info.horizon + 1)
            videos[key] = stack.enter_context(video)
        yield videos


def _episode_frames(suite: Suite, start: np.ndarray, after: np.ndarray) -> np.ndarray:
    """[N, ...] starts and [N, K, H, ...] steps as the frames of one episode for each branch."""
    starts = np.broadcast_to(start[:, None, None], after[:, :, :1].shape)
    kept = np.concatenate([suite.valid[..., :1], suite.valid], axis=2)
    return np.concatenate([starts, after], axis=2)[kept]


def _step_features(suite: Suite, plan: Plan) -> Iterator[tuple[str, np.ndarray]]:
    """Each numeric LeRobot feature, with a row for every frame of the suite's episodes."""
    nothing = np.zeros((*suite.valid.shape, 0), np.float32)
    steps = suite.valid.sum(-1, keepdims=True)
    frames = np.arange(suite.valid.shape[2] + 1)[None, None]
    exists = (frames <= steps) & (steps > 0)
    if plan.widths[names.STATE]:
        futures = nothing if suite.futures is None else suite.futures
        start = np.zeros_like(futures[:, 0, 0]) if suite.initial is None else suite.initial
        yield names.STATE, _episode_frames(suite, start, futures)
    if plan.widths[names.ACTION]:
        actions = nothing if suite.actions is None else suite.actions
        # No action follows an episode's last frame, which repeats the one before.
        held = np.take_along_axis(actions, np.minimum(frames, steps - 1)[..., None], axis=2)
        yield names.ACTION, held[exists]
    for name, key in STEP_OUTCOMES.items():
        if (array := getattr(suite, name)) is not None:
            yield key, np.pad(array, ((0, 0), (0, 0), (0, 1)))[exists][:, None]


def _camera_features(suite: Suite, plan: Plan) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each camera's feature, [N, T, ...] history, and episode frames."""
    for camera, size in plan.cameras.items():
        history = np.asarray(suite.history_frames(camera, size))
        future = np.asarray(suite.future_frames(camera, size, range(1, plan.info.horizon + 1)))
        yield names.CAMERA_PREFIX + camera, history, _episode_frames(suite, history[:, -1], future)


def _context_columns(suite: Suite, chunk: int) -> dict[str, Any]:
    """The suite's rows of contexts.parquet, without their frames."""
    count, contexts = len(suite), suite.contexts
    texts = {
        "context_id": contexts.ids,
        "task": np.full(count, suite.task.name),
        "episode": contexts.episodes,
        "split": contexts.splits,
        "phase": contexts.phases,
        "instruction": contexts.instructions,
    }
    columns = {name: pa.array(text.tolist(), pa.string()) for name, text in texts.items()}
    columns["chunk"] = np.full(count, chunk)
    for name in CONTEXT_ARRAYS:
        if (array := getattr(suite, name)) is not None:
            columns[name] = tables.lists(array.ravel(), np.full(count, array[0].size))
    # A model is shown masked actions too, so they are kept for the same answers.
    masked = ~suite.valid
    for name in STEP_ARRAYS:
        if (array := getattr(suite, name)) is not None:
            sizes = masked.sum((1, 2)) * array.shape[-1]
            columns[f"masked_{name}"] = tables.lists(array[masked].ravel(), sizes)
    return columns


def _intervention_columns(
    suite: Suite, first_episode: int, hashes: list[str] | None
) -> dict[str, Any]:
    """The suite's rows of interventions.parquet, one for each branch."""
    count, branches, horizon = suite.valid.shape
    steps, owners = suite.valid.sum(-1).ravel(), np.repeat(np.arange(count), branches)
    absent = steps == 0

    def outcome(array: np.ndarray | None, kind: pa.DataType) -> pa.Array:
        if array is None:
            return pa.nulls(len(steps), kind)
        return pa.array(array.ravel(), mask=absent).cast(kind)

    families = np.full(len(steps), OTHER) if suite.families is None else suite.families.ravel()
    unstable = np.zeros_like(absent) if suite.unstable is None else suite.unstable.ravel()
    starts = pa.array(hashes, pa.string()) if hashes else pa.nulls(count, pa.string())
    ended = np.zeros_like(absent) if suite.terminated is None else suite.terminated.any(2).ravel()
    reasons = np.select([unstable, absent, ended, steps < horizon], [0, 1, 2, 3], 4)
    return {
        "context_id": pa.array(suite.contexts.ids.tolist(), pa.string()).take(owners),
        "branch_id": np.tile(np.arange(branches), count),
        "episode_index": pa.array(first_episode + np.cumsum(~absent) - 1, mask=absent),
        "start_frame": np.zeros_like(steps),
        "horizon": steps,
        "action_family": pa.array(FAMILIES).take(families),
        "action_spec_id": pa.repeat(suite.task.layout.action.name, len(steps)),
        "return": outcome(suite.returns, pa.float64()),
        "success": outcome(suite.successes, pa.bool_()),
        "termination_reason": pa.array(_REASONS).take(reasons),
        "state_snapshot_hash": starts.take(owners),
        **({} if suite.values is None else {"value": outcome(suite.values, pa.float64())}),
    }
