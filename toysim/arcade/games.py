"""The games by name."""

from typing import Any

from wamprobe_jax.catalog.benchmarks import ARCADE_GAMES, BENCHMARKS
from wamprobe_jax.core.entities import entity_table as entity_table
from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.toysim.arcade.game import Game


def load_game(name: str, **options: Any) -> Game:
    """The game called `pong` or `arcade-pong`, with the options of a Game."""
    short = name.removeprefix("arcade-")
    if short not in ARCADE_GAMES:
        raise unknown_name("game", short, ARCADE_GAMES)
    return import_object(BENCHMARKS[f"arcade-{short}"].factory)(**options)


def all_games(history: int = 4, from_start: bool = False) -> tuple[Game, ...]:
    """All eight games, which are the tasks of the benchmark `arcade`."""
    return tuple(load_game(name, history=history, from_start=from_start) for name in ARCADE_GAMES)
