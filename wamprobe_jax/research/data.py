"""Stores a benchmark in a task: `train` and `val` in `data/`, and the rest in `held_out/`."""

import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wamprobe_jax.catalog.benchmarks import ARCADE_GAMES, BENCHMARKS
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest, file_digest
from wamprobe_jax.core.suite import Benchmark, BenchmarkInfo, Suite
from wamprobe_jax.datasets import stored_kind, write_dataset
from wamprobe_jax.datasets.arcade.files import META, held_splits, split_path
from wamprobe_jax.datasets.arcade.states import OURS
from wamprobe_jax.datasets.arcade.windows import ArcadeEpisodes
from wamprobe_jax.datasets.arcade.writer import write_game
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.kept import KeptSuite
from wamprobe_jax.research.records import DATA, HELD_OUT
from wamprobe_jax.runtime.config import BenchmarkConfig, Selection, resolve
from wamprobe_jax.simulation.contexts import as_text
from wamprobe_jax.storage.documents import parse_json
from wamprobe_jax.toysim.arcade.games import load_game

Progress = Callable[[int, int], None]
EPISODES, PROBE_EPISODES, TRAIN_CONTEXTS, SCORED_CONTEXTS = 512, 32, 5000, 1024
_PLACES = {"train": DATA, "val": DATA, "test": HELD_OUT, "scenario": HELD_OUT}
_SHARES = 5
"""A split that a benchmark lacks takes one in this many of its training episodes."""


class Stored(NamedTuple):
    """The fields of a task's `Settings` that follow from its data."""

    benchmark: str
    test_identity: str
    game: str | None = None


def is_game(benchmark: str) -> bool:
    return benchmark in {f"arcade-{name}" for name in ARCADE_GAMES}


def is_arcade_folder(benchmark: str) -> bool:
    """Whether it names a folder in AutoWorldModel-Bench's layout."""
    path = Path(benchmark)
    return benchmark not in BENCHMARKS and path.is_dir() and stored_kind(path) == "arcade"


def store_game(name: str, folder: Path, episodes: int, seed: int, progress: Progress) -> Stored:
    """Record one of our games."""
    played = write_game(
        name,
        folder / "played",
        episodes=episodes,
        scenario_episodes=min(episodes, PROBE_EPISODES),
        seed=seed,
        progress=progress,
    )
    # By the recipe, since another Parquet library would write the same episodes as other bytes.
    identity = digest([name, load_game(name).version, episodes, seed])
    return store_episodes(played, folder)._replace(test_identity=identity)


def store_episodes(source: Path, folder: Path) -> Stored:
    """Copy a folder in AutoWorldModel-Bench's layout, once all of its tensors have been read."""
    held = held_splits(source)
    if missing := [f"{split}.parquet" for split in ("train", "val", "test") if split not in held]:
        raise InputError(f"{source} has no {' or '.join(missing)}, which a research task needs.")
    episodes = ArcadeEpisodes(source, Selection.model_validate({"split": held}), None)
    if fault := next(episodes.faults(), None):
        raise InputError(fault)
    for split in held:
        place = folder / _PLACES[split]
        place.mkdir(exist_ok=True)
        shutil.copyfile(source / META, place / META)
        shutil.copyfile(split_path(source, split), split_path(place, split))
    identity = file_digest(split_path(source, "test"))
    game, ours = f"arcade-{episodes.info.recipe['game']}", parse_json(source / META).get(OURS)
    if ours and ours.get("game_version") == load_game(game).version:
        return Stored(game, identity, game)
    return Stored(episodes.info.tasks[0].name, identity)


def _split(config: BenchmarkConfig, name: str, most: int) -> Benchmark | None:
    """At most this many contexts of a split, or None if the benchmark has no such split."""
    chosen = {"split": (name,), "contexts": None, "max_contexts": most}
    try:
        return load_benchmark(config.model_copy(update=chosen))
    except InputError as error:
        if not str(error).startswith("Unknown split"):
            raise
        return None


def _pieces(benchmark: Benchmark) -> list[Suite]:
    """All of a benchmark's chunks, with their contexts' labels as text."""
    chunks = benchmark.chunks()
    return [dataclasses.replace(chunk, contexts=as_text(chunk.contexts)) for chunk in chunks]


def _divided(training: Benchmark, missing: list[str]) -> dict[str, list[Suite]]:
    """The training contexts by split, with whole episodes moved to the `missing` splits."""
    # Episodes are dealt to these splits in turn.
    cycle = np.array(["train", *missing] + ["train"] * (_SHARES - 1 - len(missing)))
    parts: dict[str, list[Suite]] = {name: [] for name in ("train", *missing)}
    numbers: dict[str, dict[str, int]] = {}
    for suite in _pieces(training):
        seen = numbers.setdefault(suite.task.name, {})
        places = np.array([seen.setdefault(name, len(seen)) for name in suite.contexts.episodes])
        contexts = dataclasses.replace(suite.contexts, splits=cycle[places % _SHARES])
        for name, pieces in parts.items():
            if len(rows := np.flatnonzero(contexts.splits == name)):
                pieces.append(dataclasses.replace(suite, contexts=contexts).take(rows))
    if not all(parts.values()):
        raise InputError(
            f"{training.info.name} has no {' or '.join(missing)} split, and its training contexts "
            f"come from fewer than the {len(parts)} episodes that it takes to make them."
        )
    return parts


def _joined(info: BenchmarkInfo, parts: dict[str, list[Suite]], *splits: str) -> KeptSuite:
    """One benchmark of these splits of `parts`."""
    pieces = tuple(piece for split in splits for piece in parts[split])
    identity = digest([info.identity, splits, [piece.contexts.ids for piece in pieces]])
    count = sum(map(len, pieces))
    return KeptSuite(
        dataclasses.replace(info, identity=identity, contexts=count, splits=splits), pieces
    )


def store_benchmark(
    benchmark: str,
    folder: Path,
    train_contexts: int,
    contexts: int,
    seed: int,
    progress: Progress,
) -> Stored:
    """Write any other benchmark as two datasets, so that the task needs no simulator."""
    config = resolve(benchmark=[benchmark], seed=seed).benchmark[0]
    if test := _split(config, "test", contexts):
        # The splits' own horizons may differ, and one dataset holds one.
        config = config.model_copy(update={"horizon": test.info.horizon})
    if (training := _split(config, "train", train_contexts)) is None:
        raise InputError(f"{benchmark} has no train split, which a research task needs.")
    if "futures" not in training.info.holds:
        raise InputError(f"{benchmark} has no states, which the starters predict.")
    val = _split(config, "val", contexts)
    missing = [name for name, split in (("val", val), ("test", test)) if not split]
    parts = _divided(training, missing)
    if val:
        parts["val"] = _pieces(val)
    test = test or _joined(training.info, parts, "test")
    visible = _joined(training.info, parts, "train", "val")
    write_dataset(visible, folder / DATA, snapshots=False, progress=progress)
    write_dataset(test, folder / HELD_OUT, snapshots=False, progress=progress)
    return Stored(training.info.name, test.info.identity)
