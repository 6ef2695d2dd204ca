"""A LeRobot dataset without branches, as a benchmark of windows along its episodes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax.bridges.lerobot import names
from wamprobe_jax.bridges.lerobot.layout import inferred_layout
from wamprobe_jax.bridges.lerobot.reader import LeRobotFolder
from wamprobe_jax.bridges.lerobot.roles import chosen_roles, standard_roles, unfound
from wamprobe_jax.bridges.lerobot.tables import is_downloaded, texts
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.hashing import context_seeds, digest, file_digest, plain
from wamprobe_jax.core.suite import OTHER, Array, BenchmarkInfo, Contexts, Resolution, Suite
from wamprobe_jax.core.task import Task
from wamprobe_jax.datasets import selection as select
from wamprobe_jax.datasets.parts import STEP_OUTCOMES
from wamprobe_jax.runtime.config import Selection
from wamprobe_jax.simulation.generated import DEFAULT_HORIZON
from wamprobe_jax.storage.tables import reading

HISTORY = 4
# The features that may hold what follows from a frame's action, in order of preference.
_OUTCOME_KEYS = {
    "rewards": (names.REWARD, "reward"),
    "terminated": ("next.terminated", "terminated", names.DONE, "done"),
    "truncated": ("next.truncated", "truncated"),
    "step_successes": names.SUCCESSES,
}


def episode_splits(data: LeRobotFolder) -> np.ndarray:
    """[episodes] split names. An episode that info.json leaves out is in `test`."""
    labels, codes = ["test"], np.zeros(len(data.lengths), int)
    for split, span in (data.info.splits or {}).items():
        bounds = re.fullmatch(r"(\d{0,18}):(\d{0,18})", span.replace(" ", ""))
        if bounds is None:
            raise InputError(f"{data.folder / names.INFO}: {span!r} is not a range such as '0:50'.")
        episodes = slice(*(int(bound) if bound else None for bound in bounds.groups()))
        if codes[episodes].any():
            other = labels[codes[episodes].max()]
            raise InputError(
                f"{data.folder}: some episodes are in two splits, {other} and {split}."
            )
        codes[episodes] = len(labels)
        labels.append(split)
    return np.array(labels)[codes]


def _outcome_keys(data: LeRobotFolder) -> tuple[dict[str, str], list[str]]:
    """The feature that holds each of `_OUTCOME_KEYS`, and a note for each that cannot be used."""
    usable, notes = {}, []
    for name, keys in _OUTCOME_KEYS.items():
        if key := next((key for key in keys if key in data.info.features), None):
            try:
                blocks = (data.vectors(key, *where) for where in data.all_frames())
                is_usable = all(
                    block.shape[1] == 1 and np.isfinite(block).all() for block in blocks
                )
            except InputError:
                is_usable = False
            if is_usable:
                usable[name] = key
            else:
                notes.append(f"{key} is not one finite number in every frame, so it is not used.")
    if not usable.get("terminated", "").endswith("done"):
        usable.pop("truncated", None)
    elif "truncated" not in usable:
        notes.append(
            f"Terminations are read from {usable['terminated']}, which may mark time limits."
        )
    return usable, notes


def _windows(lengths: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """The episode and start frame of windows that follow one another after a first history.

    An episode too short for that has one window, with less history and then fewer steps.

    >>> [part.tolist() for part in _windows(np.array([16, 1, 4]), 5)]
    [[0, 0, 2], [3, 8, 0]]
    """
    first = np.clip(lengths - 1 - horizon, 0, HISTORY - 1)
    counts = np.maximum((lengths - 1 - first) // horizon, lengths > 1)
    episodes = np.repeat(np.arange(len(lengths)), counts)
    return episodes, first[episodes] + horizon * select.ranks(episodes)


def _episode_names(episodes: np.ndarray) -> np.ndarray:
    return np.strings.add("episode-", episodes.astype(str))


def _ids(episodes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.strings.add(np.strings.add(_episode_names(episodes), "-frame-"), starts.astype(str))


def _sample(
    data: LeRobotFolder, episodes: np.ndarray, starts: np.ndarray, count: int
) -> np.ndarray:
    """A fixed draw of windows, shared evenly among instructions, and within each among episodes."""
    if count == len(episodes):
        return np.arange(count)
    instructions = texts(
        pc.binary_join(data.episodes.column("tasks").cast(pa.list_(pa.string())), "\n")
    )
    tasks = np.unique(instructions, return_inverse=True)[1][episodes]
    draws = context_seeds(_ids(episodes, starts), 0, 1, purpose="windows")[:, 0]
    order = np.argsort(draws, kind="stable")
    for groups in (episodes, tasks):
        order = order[np.argsort(select.ranks(groups[order]), kind="stable")]
    return np.sort(order[:count])


def _outcomes(
    columns: dict[str, np.ndarray], valid: np.ndarray, is_last: np.ndarray
) -> dict[str, np.ndarray]:
    """The Suite's arrays from [N, H, 1] columns. `is_last` marks an episode's last step."""
    steps = {name: np.where(valid, column[..., 0], 0)[:, None] for name, column in columns.items()}
    arrays: dict[str, np.ndarray] = {}
    if "rewards" in steps:
        arrays |= {"rewards": steps["rewards"], "returns": steps["rewards"].sum(2)}
    if "terminated" in steps:
        # Where the recording went on, a flag did not end the episode.
        arrays["terminated"] = (steps["terminated"] > steps.get("truncated", 0)) & is_last[:, None]
    if "step_successes" in steps:
        flags = steps["step_successes"] != 0
        arrays |= {"step_successes": flags, "successes": flags.any(2)}
    return arrays


@dataclass(frozen=True)
class WindowFrames:
    """The camera frames of a chunk of windows, decoded when they are asked for."""

    data: LeRobotFolder
    keys: dict[str, str]
    episodes: np.ndarray
    starts: np.ndarray

    def history(self, rows: np.ndarray, camera: str, size: Resolution) -> np.ndarray:
        return self._at(rows, camera, size, np.arange(1 - HISTORY, 1))

    def future(
        self, rows: np.ndarray, camera: str, size: Resolution, steps: Sequence[int]
    ) -> np.ndarray:
        return self._at(rows, camera, size, np.asarray(steps))[:, None]

    def addresses(self, rows: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The episodes and frames at these offsets from each start, kept within the episode."""
        episodes = np.repeat(self.episodes[rows], len(offsets))
        frames = (self.starts[rows, None] + offsets[None]).ravel()
        return episodes, np.clip(frames, 0, self.data.lengths[episodes] - 1)

    def _at(
        self, rows: np.ndarray, camera: str, size: Resolution, offsets: np.ndarray
    ) -> np.ndarray:
        if camera not in self.keys:
            raise unknown_name("camera", camera, self.keys)
        frames = self.data.pixels(self.keys[camera], *self.addresses(rows, offsets), size)
        return frames.reshape(len(rows), len(offsets), *size, 3)


class WindowedBenchmark:
    """Windows of recorded episodes as a benchmark.

    Each context has one branch: what the robot did next. Contexts cluster by episode.
    """

    def __init__(
        self, folder: Path, selection: Selection, name: str | None, *, every_split: bool = False
    ) -> None:
        name = name or folder.resolve().name
        data = self.data = LeRobotFolder(folder)
        self._selection, self._splits = selection, episode_splits(data)
        held = list(dict.fromkeys(self._splits.tolist()))
        select.branch_slots(np.array([[OTHER]]), selection, name)
        # LeRobot labels everything `train` unless told otherwise.
        is_unsplit = held == ["train"] and selection.split in (None, ("all",))
        splits = held if is_unsplit or every_split else select.chosen_splits(held, selection, name)
        lengths = data.lengths * np.isin(self._splits, splits)
        longest = int(lengths.max()) - 1
        horizon = selection.horizon or max(1, min(DEFAULT_HORIZON, longest))
        if horizon > longest:
            raise InputError(f"The longest episode of {name} has {longest} steps, not {horizon}.")
        episodes, starts = _windows(lengths, horizon)
        kept = _sample(data, episodes, starts, select.context_count(len(starts), selection, name))
        self._episodes, self._starts = episodes[kept], starts[kept]

        features, columns = data.info.features, selection.columns or {}
        roles = self.roles = chosen_roles(features, columns)
        self._outcome_keys, notes = _outcome_keys(data)
        self.unfound = dict(unfound(features, roles, columns, self._outcome_keys))
        """For the state or the action, if it was not found, how to name it."""
        self.lacking = self._lacking_videos()
        """For each camera that is left out, its video files that are not there."""
        self._cameras = {name: key for name, key in roles.cameras if name not in self.lacking}
        gaps = [*self.unfound.values(), *map(self.video_note, self.lacking)]
        gaps += [
            f"{key} is not read, since its dtype is {feature.dtype!r:.40} and not image or video."
            for key, feature in features.items()
            if len(feature.shape) == 3
            and not feature.is_numeric
            and feature.dtype not in ("image", "video")
        ]
        if not roles.state and not self._cameras:
            problem = f"{folder} has no state and no camera, so nothing to predict."
            raise InputError(" ".join([problem, *gaps]))
        self._instructions = data.instructions()
        task = Task(name, inferred_layout(data, roles), control_rate=data.info.fps)
        recipe: dict[str, Any] = {"lerobot": self._content_hash(), "history": HISTORY}
        # These enter only where they apply, so that other datasets keep their released identity.
        if roles != standard_roles(features):
            recipe["columns"] = plain(roles)
        if (
            any(features[key].dtype == "video" for key in self._cameras.values())
            and data.is_retimed
        ):
            recipe["frames_by"] = "timestamp"
            notes.append("Its timestamps skip frames of its videos, so steps may differ in length.")
        self.info = BenchmarkInfo(
            name=name,
            identity=digest([recipe, horizon, self._episodes, self._starts]),
            tasks=(task,),
            contexts=len(kept),
            branches=1,
            horizon=horizon,
            history=HISTORY,
            holds=self._holds(),
            families=("other",),
            splits=tuple(dict.fromkeys(self._splits[self._episodes].tolist())),
            cameras={k: features[key].resolution or (0, 0) for k, key in self._cameras.items()},
            has_training_split="train" in held and "train" not in splits,
            recipe=recipe,
            notes=(*gaps, *notes),
        )

    def training(self, contexts: int) -> "WindowedBenchmark":
        selection = self._selection.for_training(contexts, horizon=self.info.horizon)
        return WindowedBenchmark(self.data.folder, selection, self.info.name)

    def chunks(self, *, snapshots: bool = False) -> Iterator[Suite]:
        size = select.chunk_size(self.info.horizon + HISTORY)
        for run in select.runs(np.zeros(self.info.contexts), size):
            yield self._read(self._episodes[run], self._starts[run])

    def video_note(self, camera: str) -> str:
        """Why a camera of `lacking` is left out."""
        first, *others = self.lacking[camera]
        more = f" and {len(others):,} more" if others else ""
        return (
            f"The camera {camera} is left out, since its videos were not downloaded: "
            f"{first.relative_to(self.data.folder)}{more}."
        )

    def has_some_videos(self, camera: str) -> bool:
        """Whether a camera of `lacking` has at least one of the videos that it needs."""
        needed = self.data.videos(dict(self.roles.cameras)[camera], np.unique(self._episodes))
        return len(self.lacking[camera]) < len(needed)

    def _holds(self) -> tuple[str, ...]:
        """The names of the arrays that its suites have."""
        holds = ["actions"] if self.roles.actions else []
        if self.roles.state:
            holds += ["futures", "initial", "history"]
        holds += [name for name in STEP_OUTCOMES if name in self._outcome_keys]
        if "rewards" in holds:
            holds.append("returns")
        if "step_successes" in holds:
            holds.append("successes")
        return (*holds, "families")

    def _lacking_videos(self) -> dict[str, list[Path]]:
        episodes, lacking = np.unique(self._episodes), {}
        for name, key in self.roles.cameras:
            if paths := [p for p in self.data.videos(key, episodes) if not is_downloaded(p)]:
                if "cameras" in (self._selection.columns or {}):
                    raise InputError(f"The camera {name} needs {paths[0]}. Download it.")
                lacking[name] = paths
        return lacking

    def _content_hash(self) -> str:
        """A hash of the metadata, and of the files that the chosen windows lie in."""
        folder, hashes = self.data.folder, []
        metadata = [folder / name for name in (names.INFO, names.TASKS, names.STATS)]
        paths = [*filter(Path.exists, metadata), *self.data.episodes.paths]
        cameras = dict(self.roles.cameras).values()
        for path in paths + self.data.files(np.unique(self._episodes), cameras):
            with reading(path):
                hashes.append(file_digest(path) if path.is_file() else "not downloaded")
        return digest(hashes)

    def _read(self, episodes: np.ndarray, starts: np.ndarray) -> Suite:
        """The suite of the windows that start at these frames of these episodes."""
        data, count = self.data, len(episodes)
        source = WindowFrames(data, self._cameras, episodes, starts)
        rows, offsets = np.arange(count), np.arange(1 - HISTORY, self.info.horizon + 1)
        frames = starts[:, None] + offsets[None]
        exists = (frames >= 0) & (frames < data.lengths[episodes, None])

        def along(keys: Sequence[str], offsets: np.ndarray) -> np.ndarray:
            where = source.addresses(rows, offsets)
            joined = np.hstack([data.vectors(key, *where) for key in keys]).astype(np.float32)
            if (broken := np.flatnonzero(~np.isfinite(joined).all(1))).size:
                raise InputError(
                    f"{data.folder}: {' or '.join(keys)} is not finite in episode "
                    f"{where[0][broken[0]]}, frame {where[1][broken[0]]}."
                )
            return joined.reshape(count, len(offsets), -1)

        arrays: dict[str, Array] = {}
        if self.roles.state:
            states = along(self.roles.state, offsets)
            visible = np.repeat(exists[:, :HISTORY, None], states.shape[2], axis=2)
            arrays |= {"initial": states[:, HISTORY - 1], "futures": states[:, None, HISTORY:]}
            arrays |= {"history": np.where(visible, states[:, :HISTORY], 0), "visible": visible}
        if "actions" in self.info.holds:
            actions = along(self.roles.actions, offsets[:-1])
            arrays["past_actions"] = actions[:, : HISTORY - 1]
            arrays["actions"] = actions[:, None, HISTORY - 1 :]
        steps = offsets[HISTORY - 1 : -1]
        outcomes = {name: along([key], steps) for name, key in self._outcome_keys.items()}
        is_last = frames[:, HISTORY:] == data.lengths[episodes, None] - 1
        arrays |= _outcomes(outcomes, exists[:, HISTORY:], is_last)
        tasks = data.vectors("task_index", episodes, starts)[:, 0].tolist()
        contexts = Contexts(
            ids=_ids(episodes, starts),
            episodes=_episode_names(episodes),
            splits=self._splits[episodes],
            phases=np.full(count, "unknown"),
            instructions=np.array([self._instructions.get(task, "") for task in tasks]),
        )
        return Suite(
            self.info.tasks[0],
            contexts,
            valid=exists[:, None, HISTORY:],
            families=np.full((count, 1), OTHER, np.int8),
            frame_rows=rows if self._cameras else None,
            frames=source if self._cameras else None,
            **arrays,
        )
