"""Whole episodes under a router. They only go forwards: nothing here restores a state."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.routing.batches import joined, put, take
from wamprobe_jax.routing.calls import Runner
from wamprobe_jax.routing.families import PHASES, phase_indices
from wamprobe_jax.routing.states import Ending, EpisodeStates


class Choice(NamedTuple):
    """All that a router sees of the N episodes that are still open."""

    features: np.ndarray
    phase: np.ndarray
    allowed: np.ndarray
    """`[N, F]`"""
    episode: np.ndarray


_MOST_IDLE_SCENES = 128
"""After so many in a row without a step, a budget is given up: the families may never act."""

Router = Callable[[Choice], np.ndarray]
"""Gives `[N]` indices of families."""


class Edges(NamedTuple):
    """E calls, as a coordinator learns from them."""

    features: np.ndarray
    family: np.ndarray
    reward: np.ndarray
    next_features: np.ndarray
    next_allowed: np.ndarray
    """`[E, F]`, all false where the episode ended."""
    phase: np.ndarray
    ending: np.ndarray
    steps: np.ndarray
    """The simulator steps that the call took."""
    scene: np.ndarray


class Played(NamedTuple):
    """`[N]` each, and every call in the order of its round."""

    successes: np.ndarray
    returns: np.ndarray
    steps: np.ndarray
    edges: Edges


def edges_between(
    runner: Runner,
    before: EpisodeStates,
    chosen: np.ndarray,
    after: EpisodeStates,
    scene: np.ndarray,
) -> Edges:
    is_open = after.ending == Ending.HANDED_OVER
    return Edges(
        runner.features(before),
        chosen,
        runner.returns(after) - runner.returns(before),
        runner.features(after),
        runner.allowed[after.phase] & is_open[:, None],
        before.phase,
        after.ending,
        after.steps - before.steps,
        scene,
    )


def play(runner: Runner, scenes: EpisodeStates, router: Router) -> Played:
    """One episode from each scene. The router chooses a family for every call."""
    now, rounds = jax.tree.map(np.array, scenes), []
    while len(rows := np.flatnonzero(now.ending == Ending.HANDED_OVER)):
        before = take(now, rows)
        choice = Choice(runner.features(before), before.phase, runner.allowed[before.phase], rows)
        chosen = np.asarray(router(choice))
        after = runner.call(before, chosen)
        rounds.append(edges_between(runner, before, chosen, after, rows))
        put(now, rows, after)
    return Played(now.ending == Ending.SUCCEEDED, runner.returns(now), now.steps, joined(rounds))


def by_phase(runner: Runner, table: Mapping[str, str]) -> Router:
    """A fixed family for each phase. One that is left out gets the first family allowed in it."""
    chosen = runner.allowed.argmax(1)
    for phase, name in zip(phase_indices(list(table)), table.values(), strict=True):
        if name not in runner.names:
            raise unknown_name("family", name, runner.names)
        chosen[phase] = runner.names.index(name)
        if not runner.allowed[phase, chosen[phase]]:
            raise InputError(f"The family {name!r} is not allowed in the phase {PHASES[phase]!r}.")
    return lambda choice: chosen[choice.phase]


def preferring(favourites: np.ndarray | int) -> Router:
    """One family for all episodes, or `[N]` for each. Where it is barred, the first allowed."""

    def route(choice: Choice) -> np.ndarray:
        favourite = np.take(favourites, choice.episode, mode="clip")
        is_allowed = choice.allowed[np.arange(len(favourite)), favourite]
        return np.where(is_allowed, favourite, choice.allowed.argmax(1))

    return route


def at_random(rng: np.random.Generator) -> Router:
    return lambda choice: np.where(choice.allowed, rng.random(choice.allowed.shape), -1).argmax(1)


def whole_episodes(runner: Runner, scenes: EpisodeStates) -> Edges:
    """Each family alone from each scene, as one edge that holds the whole return."""
    features, count, parts = runner.features(scenes), len(scenes.phase), []
    ended = np.zeros((count, len(runner.families)), bool)
    for family in range(len(runner.families)):
        played, ending = play(runner, scenes, preferring(family)), np.zeros(count, np.int32)
        # Only an episode's last call has an ending above zero.
        np.maximum.at(ending, played.edges.scene, played.edges.ending)
        chosen, rest = np.full(count, family), (scenes.phase, ending, played.steps)
        parts.append(
            Edges(features, chosen, played.returns, features, ended, *rest, np.arange(count))
        )
    return joined(parts)


def within_budget(batches: Iterator[Edges], steps: int) -> Edges:
    """The edges of whole scenes, up to the first that brings their simulator steps to `steps`."""
    kept: list[Edges] = []
    scenes = idle = 0
    for edges in batches:
        spent = np.cumsum(np.bincount(edges.scene, edges.steps))
        last = np.searchsorted(spent, steps)
        kept.append(take(edges._replace(scene=edges.scene + scenes), edges.scene <= last))
        steps, scenes = steps - spent[-1], scenes + len(spent)
        idle = 0 if spent[-1] else idle + len(spent)
        if steps <= 0 or idle >= _MOST_IDLE_SCENES:
            break
    return joined(kept)


def call_counts(edges: Sequence[Edges], families: int) -> np.ndarray:
    """`[phases, F]` counts of calls."""
    counts = np.zeros((len(PHASES), families), np.int64)
    for calls in edges:
        np.add.at(counts, (calls.phase, calls.family), 1)
    return counts
