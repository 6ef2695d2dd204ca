"""Plays one of our games, and writes its episodes in AutoWorldModel-Bench's layout."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.limits import MAX_SEED, check_range
from wamprobe_jax.core.python_calls import python_call
from wamprobe_jax.datasets.arcade import files
from wamprobe_jax.datasets.arcade.states import OURS, VERSION, check_fits, episode_tensors
from wamprobe_jax.runtime.claims import Conflict, claim
from wamprobe_jax.storage.atomic import replacing, write_json
from wamprobe_jax.storage.tables import reading
from wamprobe_jax.toysim.arcade.episodes import play
from wamprobe_jax.toysim.arcade.game import Game
from wamprobe_jax.toysim.arcade.games import load_game

_BATCH = 32
"""Episodes that are played at once, and share a row group."""


def _is_ours(path: Path) -> bool:
    """Whether `write_game` wrote this Parquet file."""
    try:
        with reading(path):
            return OURS.encode() in (pq.read_schema(path).metadata or {})
    except InputError:
        return False


def _conflict(folder: Path) -> Conflict | None:
    held = set(folder.glob("[!.]*"))
    splits = {files.split_path(folder, split) for split in files.held_splits(folder)}
    if splits and held - splits <= {folder / files.META} and all(map(_is_ours, splits)):
        return Conflict("already holds a game's episodes")
    if held:
        return Conflict("holds files that wamprobe-jax did not write", replaceable=False)
    return None


def _batches(
    game: Game, split: str, count: int, seed: int, randomness: float
) -> Iterator[list[files.Row]]:
    """Play `count` episodes, and give their rows a batch at a time."""
    prefix = f"scenario_{game.scenario}_case" if game.scenario else f"{game.name}_{split}"
    for first in range(0, count, _BATCH):
        # Always a whole batch, so that the game compiles once.
        numbers = range(first, first + _BATCH)
        played, rows = play(game, numbers, split=split, seed=seed, randomness=randomness), []
        for row, steps in enumerate(played.lengths[: count - first]):
            by_step = (
                array[row, :steps] for array in (played.actions, played.rewards, played.terminated)
            )
            tensors = episode_tensors(game.task.layout, played.states[row, : steps + 1], *by_step)
            rows.append(files.episode_row(game.name, f"{prefix}_{first + row}", tensors))
        yield rows


@python_call
def write_game(
    game: str,
    folder: str | Path,
    *,
    episodes: int = 512,
    held_out: int | None = None,
    scenario_episodes: int = 32,
    randomness: float = 0.3,
    seed: int = 0,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Path:
    """Write an arcade game as `train`, `val`, `test` and `scenario` Parquet files.

    The folder is then a benchmark, and a model that is trained on it also runs on the game.

    Args:
        game: Such as `pong` or `arcade-pong`.
        folder: An empty one, or with `overwrite` one that this function wrote.
        episodes: For `train`.
        held_out: For each of `val` and `test`. By default, half as many.
        scenario_episodes: For each of the game's probes. With 0 there is no `scenario` file.
        randomness: The chance at each step that a random button replaces the scripted player's.
            Without it, a model could read the action from the state. Probes have none.
        seed: Another seed gives other episodes.
        progress: Gets the episodes that are written, and how many there will be.
    """
    world, folder = load_game(game), Path(folder)
    check_range("episodes", episodes, 1, files.MAX_EPISODES)
    held_out = max(1, episodes // 2) if held_out is None else held_out
    check_range("held_out", held_out, 1, files.MAX_EPISODES)
    check_range(
        "scenario_episodes", scenario_episodes, 0, files.MAX_EPISODES // len(world.scenarios)
    )
    check_range("seed", seed, 0, MAX_SEED)
    if not 0 <= randomness <= 1:
        raise InputError(f"randomness must be a chance from 0 to 1, not {randomness!r}.")
    check_fits(world.task.layout, world.name)
    plan = {"train": [(world, episodes)], "val": [(world, held_out)], "test": [(world, held_out)]}
    if scenario_episodes:
        probes = (dataclasses.replace(world, scenario=probe.name) for probe in world.scenarios)
        plan["scenario"] = [(probe, scenario_episodes) for probe in probes]
    counts = {f"num_{split}": sum(count for _, count in parts) for split, parts in plan.items()}
    schema, done = files.schema().with_metadata({OURS: str(VERSION)}), 0
    options = {"compression": "zstd", "write_statistics": False, "write_page_checksum": True}
    with claim(folder, "build", lambda: _conflict(folder), overwrite=overwrite):
        # It is written last, so a folder that has it is whole.
        (folder / files.META).unlink(missing_ok=True)
        files.split_path(folder, "scenario").unlink(missing_ok=True)
        for split, parts in plan.items():
            with (
                replacing(files.split_path(folder, split)) as temporary,
                pq.ParquetWriter(temporary, schema, use_dictionary=False, **options) as writer,
            ):
                for variant, count in parts:
                    chance = 0.0 if variant.scenario else randomness
                    for rows in _batches(variant, split, count, seed, chance):
                        writer.write_table(pa.Table.from_pylist(rows, schema))
                        done += len(rows)
                        if progress:
                            progress(done, sum(counts.values()))
        ours = {
            "schema_version": VERSION,
            "game_version": world.version,
            "seed": seed,
            "randomness": randomness,
            "task": plain(world.task),
        }
        slots = sum(kind.count for kind in world.kinds)
        meta = {"game_id": world.name, "max_entities": slots, **counts, OURS: ours}
        write_json(folder / files.META, meta)
    return folder
