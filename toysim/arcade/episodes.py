"""Plays whole episodes of a game, or of one of its scenario probes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import numbered_seeds
from wamprobe_jax.core.suite import Array
from wamprobe_jax.programs import Program
from wamprobe_jax.simulation.draws import uniform
from wamprobe_jax.simulation.rollout import as_key
from wamprobe_jax.toysim.arcade.game import SCENARIO_STEPS, Game, Moment

# So few steps take less time than it would to optimise their program.
_BRIEF_STEPS = 65_536


class Episodes(NamedTuple):
    """N episodes of up to T steps. Step t takes `states[:, t]` to `states[:, t + 1]`.

    Past an episode's end its last state repeats, and all else is 0.
    """

    states: np.ndarray
    """[N, T + 1, D] float32"""
    actions: np.ndarray
    """[N, T, 1] int32"""
    rewards: np.ndarray
    """[N, T] float32"""
    terminated: np.ndarray
    """[N, T]: true at the step that wins or loses. None does if time runs out."""
    valid: np.ndarray
    """[N, T]: true up to and including that step."""

    @property
    def lengths(self) -> np.ndarray:
        """[N] steps. An episode has one more state than that."""
        return self.valid.sum(1)


@Program
def _played(keys: Array, randomness: Array, *, game: Game, steps: int) -> tuple[Array, ...]:
    """The arrays of `Episodes`. Of a key's four words, two seed the game and two the buttons."""

    def step(now: Moment, draws: jax.Array) -> tuple[Moment, tuple[Array, ...]]:
        at_random = (draws[1:] * len(game.buttons)).astype(np.int32)
        action = jnp.where(draws[0] < randomness, at_random, game.expert(now))
        after, reward, terminated = game.step(now, action)
        valid = ~game.is_over(now.table)
        after = jax.tree.map(lambda new, old: jnp.where(valid, new, old), after, now)
        return after, (game.observe(now), action * valid, reward * valid, terminated & valid, valid)

    def episode(words: jax.Array) -> tuple[Array, ...]:
        draws = uniform(words[2:], jnp.arange(steps + 1), 2)
        states, *rest = jax.lax.scan(step, game.first_moment(as_key(words[:2])), draws)[1]
        return states, *(array[:-1] for array in rest)

    return jax.vmap(episode)(keys)


def play(
    game: Game,
    episodes: int | range,
    *,
    split: str = "test",
    seed: int = 0,
    steps: int | None = None,
    randomness: float = 0.0,
) -> Episodes:
    """Play episodes with the scripted player, or the fixed actions if the game has a `scenario`.

    Args:
        game: The game.
        episodes: How many, or which numbers. An episode follows from its number, split and seed.
        split: Any name. Different names give independent episodes.
        seed: Another seed gives other episodes.
        steps: The time limit. By default it is the game's own, or 32 for a scenario.
        randomness: The chance at each step that a random button replaces the player's.
    """
    if not isinstance(episodes, range):
        limits.check_range("episodes", episodes, 1, limits.MAX_CONTEXTS)
        episodes = range(episodes)
    if steps is None:
        steps = SCENARIO_STEPS if game.scenario else game.episode_steps
    limits.check_range("steps", steps, 1, limits.MAX_EPISODE_STEPS)
    limits.check_range("seed", seed, 0, limits.MAX_SEED)
    limits.check_range("episodes times steps", len(episodes) * steps, 1, limits.MAX_CONTEXTS)
    if not 0 <= randomness <= 1:
        raise InputError(f"randomness must be a chance from 0 to 1, not {randomness!r}.")
    prefix = f"{game.task.name}-{split}-"
    keys = numbered_seeds(prefix, np.array(episodes), seed, 4, purpose="episodes")
    program = _played.hasty if len(episodes) * steps <= _BRIEF_STEPS else _played
    return Episodes(*jax.device_get(program(keys, np.float32(randomness), game=game, steps=steps)))
