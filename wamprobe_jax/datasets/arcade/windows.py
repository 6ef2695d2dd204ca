"""A folder of arcade episodes, as a benchmark of windows without branches."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest, file_digest
from wamprobe_jax.core.suite import OTHER, BenchmarkInfo, Contexts, Suite, concatenate
from wamprobe_jax.datasets import selection as select
from wamprobe_jax.datasets.arcade.files import META, SplitFile, Tensors, held_splits, split_path
from wamprobe_jax.datasets.arcade.states import Meta
from wamprobe_jax.runtime.config import Selection

HISTORY, HORIZON, WINDOWS = 8, 21, 1024
"""The benchmark scores its first 1,024 windows of 29 frames. Only `c1` reads the last step."""
TRAINING_HORIZON = 8
PROBE_START = 3
"""The frame at which the window of one of our own probes starts, just before its event can."""
_CHUNK_NUMBERS = 2**24
_UNTRIED = (
    "The reader follows AutoWorldModel-Bench's loading code, and has not been tried on its "
    "published files."
)


class _Windows(NamedTuple):
    """Where N windows lie, as [N] arrays. A window's start is the last frame of its history."""

    splits: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    scenarios: np.ndarray


def _scenario(episode_id: str) -> str:
    """The rule that an episode probes.

    >>> _scenario("scenario_wall_bounce_case_12"), _scenario("pong_7")
    ('wall_bounce', 'unknown')
    """
    match = re.match(r"scenario_(.+?)_(data_ep_|case_|\d+$)", episode_id)
    return match[1] if match else "unknown"


def _scored_counts(frames: np.ndarray, scenarios: np.ndarray, width: int) -> np.ndarray:
    """How many of the benchmark's windows each episode has. They overlap by half.

    Episodes that are too short have none, unless their scenario has no longer one.

    >>> _scored_counts(np.array([28, 29, 43, 44]), np.zeros(4), 29).tolist()
    [0, 1, 1, 2]
    """
    is_long = frames >= width
    is_kept = is_long | (~np.isin(scenarios, scenarios[is_long]) & (frames > HISTORY))
    counts = np.ceil(np.maximum(1, frames - width) / (width // 2)).astype(int)
    return np.where(is_kept, counts, 0)


def _windows(split: str, file: SplitFile, horizon: int, *, is_ours: bool) -> _Windows:
    """All the windows of one split's file."""
    names = np.array([_scenario(name) if split == "scenario" else "unknown" for name in file.ids])
    if split == "train":  # Every step once, so that endings are among them.
        counts, first, stride = np.ceil((file.frames - 1) / horizon).astype(int), 0, horizon
    elif split == "scenario" and is_ours:  # The probed event would fall within a whole history.
        counts, first, stride = (file.frames > PROBE_START + 1).astype(int), PROBE_START, 0
    else:
        width = HISTORY + horizon
        counts, first, stride = _scored_counts(file.frames, names, width), HISTORY - 1, width // 2
    if not counts.any():
        raise InputError(
            f"The episodes of {file.path} are too short: none has over {first + 1} frames."
        )
    rows = np.repeat(np.arange(len(counts)), counts)
    return _Windows(
        np.full(len(rows), split), rows, first + stride * select.ranks(rows), names[rows]
    )


def _chosen(windows: _Windows, selection: Selection, name: str) -> np.ndarray:
    """The indices to keep: the first of each split and scenario, but a fixed draw of `train`."""
    labels = np.strings.add(windows.splits, windows.scenarios)
    groups, is_training = np.unique(labels, return_inverse=True)[1], windows.splits == "train"
    ranks = select.ranks(groups)
    ranks[is_training] = np.random.default_rng(0).permutation(np.count_nonzero(is_training))
    if selection.contexts is None and selection.max_contexts is None:
        return np.flatnonzero(ranks < WINDOWS)
    count = select.context_count(len(ranks), selection, name)
    return np.sort(np.argsort(ranks, kind="stable")[:count])


class ArcadeEpisodes:
    """The benchmark of a folder's windows. A context's one branch is what the player did next.

    A scenario's name is its contexts' phase.
    """

    def __init__(self, folder: Path, selection: Selection, name: str | None) -> None:
        self.folder, self._selection = folder, selection
        self._meta, held = Meta.read(folder), held_splits(folder)
        name = name or folder.resolve().name
        select.branch_slots(np.array([[OTHER]]), selection, name)
        is_default = selection.split is None and "test" in held
        splits = ("test",) if is_default else select.chosen_splits(held, selection, name)
        slots = self._meta.slots
        self.files = {split: SplitFile(split_path(folder, split), slots) for split in splits}
        self._game, *others = dict.fromkeys(file.game for file in self.files.values())
        if others:
            raise InputError(f"{folder} mixes the games {self._game} and {others[0]}.")
        horizon = selection.horizon or (TRAINING_HORIZON if splits == ("train",) else HORIZON)
        is_ours = self._meta.game_task is not None
        by_split = (
            _windows(split, self.files[split], horizon, is_ours=is_ours) for split in splits
        )
        windows = _Windows(*map(np.concatenate, zip(*by_split, strict=True)))
        kept = _chosen(windows, selection, name)
        self._windows = _Windows(*(part[kept] for part in windows))

        holds = ["actions", "futures", "initial", "history", "families"]
        for tensor, arrays in (("rewards", ["rewards", "returns"]), ("terminals", ["terminated"])):
            if all(file.holds(tensor) for file in self.files.values()):
                holds += arrays
        paths = [folder / META, *(file.path for file in self.files.values())]
        recipe = {"arcade_episodes": digest([*map(file_digest, paths)]), "game": self._game}
        self.info = BenchmarkInfo(
            name=name,
            identity=digest([recipe, horizon, kept]),
            tasks=(self._meta.task(self._game),),
            contexts=len(kept),
            branches=1,
            horizon=horizon,
            history=HISTORY,
            holds=tuple(holds),
            families=("other",),
            splits=tuple(dict.fromkeys(self._windows.splits.tolist())),
            has_training_split="train" in held and "train" not in splits,
            recipe=recipe,
            notes=() if is_ours else (_UNTRIED,),
        )

    def faults(self) -> Iterator[str]:
        """The first damaged tensor of each file, whether or not a window lies in its episode."""
        for file in self.files.values():
            try:
                for _ in file.episodes(np.arange(len(file.ids))):
                    pass
            except InputError as error:
                yield str(error)

    def training(self, contexts: int) -> "ArcadeEpisodes":
        selection = self._selection.for_training(contexts, horizon=self.info.horizon)
        return ArcadeEpisodes(self.folder, selection, self.info.name)

    def chunks(self, *, snapshots: bool = False) -> Iterator[Suite]:
        numbers = (HISTORY + self.info.horizon) * self.info.tasks[0].layout.size
        # A power of two, as the evaluator's batches are.
        size = min(WINDOWS, 1 << (max(1, _CHUNK_NUMBERS // numbers).bit_length() - 1))
        pieces, count = [], 0
        for piece in self._by_episode():
            pieces.append(piece)
            count += len(piece)
            while count >= size:
                joined = concatenate(pieces)
                yield joined.take(slice(size))
                pieces, count = [joined.take(slice(size, None))], count - size
        if count:
            yield concatenate(pieces)

    def _by_episode(self) -> Iterator[Suite]:
        for split, file in self.files.items():
            windows = _Windows(*(part[self._windows.splits == split] for part in self._windows))
            rows, firsts = np.unique(windows.rows, return_index=True)
            spans = itertools.pairwise([*firsts, len(windows.rows)])
            for row, (first, end), episode in zip(rows, spans, file.episodes(rows), strict=True):
                starts, name = windows.starts[first:end], f"{split}-{file.ids[row]}"
                contexts = Contexts(
                    ids=np.strings.add(f"{name}-frame-", starts.astype(str)),
                    episodes=np.full(len(starts), name),
                    splits=windows.splits[first:end],
                    phases=windows.scenarios[first:end],
                    instructions=np.full(len(starts), self.info.tasks[0].instruction),
                )
                yield self._suite(contexts, episode, starts)

    def _suite(self, contexts: Contexts, episode: Tensors, starts: np.ndarray) -> Suite:
        """Cut one episode's windows. Frames before its first or past its last are masked."""
        (task,) = self.info.tasks
        states, actions = self._meta.flattened(self._game, task.layout, episode)
        frames = starts[:, None] + np.arange(1 - HISTORY, self.info.horizon + 1)
        exists, frames = (frames >= 0) & (frames < len(states)), frames.clip(0, len(states) - 1)
        past, future = frames[:, :HISTORY], frames[:, None, HISTORY:]
        valid = exists[:, None, HISTORY:]
        visible = np.repeat(exists[:, :HISTORY, None], task.layout.size, 2)
        outcomes = {}
        if "rewards" in self.info.holds:
            outcomes["rewards"] = episode["rewards"][future] * valid
            outcomes["returns"] = outcomes["rewards"].sum(2)
        if "terminated" in self.info.holds:
            outcomes["terminated"] = (episode["terminals"][future] > 0.5) & valid
        return Suite(
            task,
            contexts,
            valid=valid,
            actions=actions[frames[:, None, HISTORY - 1 : -1]],
            futures=states[future],
            initial=states[starts],
            history=np.where(visible, states[past], 0),
            visible=visible,
            past_actions=actions[past[:, :-1]] * exists[:, : HISTORY - 1, None],
            families=np.full((len(starts), 1), OTHER, np.int8),
            **outcomes,
        )
