"""Plays good episodes, and picks moments all along them."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import MAX_CONTEXTS
from wamprobe_jax.core.suite import Array
from wamprobe_jax.decisions.guides import Guide, shifted
from wamprobe_jax.placement import fetched
from wamprobe_jax.planning.returns import rolled_returns, within_episode
from wamprobe_jax.programs import Program
from wamprobe_jax.simulation.contexts import world_keys
from wamprobe_jax.simulation.outcomes import EpisodeSteps
from wamprobe_jax.simulation.pytrees import take
from wamprobe_jax.simulation.shapes import check_advanced, check_starts
from wamprobe_jax.simulation.simulator import Advanced, EpisodeAdvanced, Simulator, Starts, State

_KEPT_PER_DOUBLING, _MOST_TRIES = 16, 200


class Past(NamedTuple):
    """The last steps of N episodes, as in Starts."""

    history: np.ndarray
    visible: np.ndarray
    poses: np.ndarray
    past_actions: np.ndarray


class Moments(NamedTuple):
    """N restorable states, each with a good plan."""

    snapshots: np.ndarray
    past: Past
    plans: np.ndarray
    """[N, H, A]"""
    sequels: np.ndarray
    """[N, H, A]: the same plans, from the step after the executed ones."""


class Picked(NamedTuple):
    """The moments that were picked for N contexts."""

    moments: Moments
    progress: np.ndarray
    """[N]: the share of its episode that lies before each moment."""
    instructions: np.ndarray | None


def padded(count: int, size: int, simulator: Simulator) -> np.ndarray:
    """`count` rows, of which the last repeats up to `size` where a new size would compile."""
    length = size if getattr(simulator, "traceable", False) else count
    return np.minimum(np.arange(length), count - 1)


def _gap(decision: int) -> int:
    """Decisions from one that is kept to the next. An episode's length is known only at its end.

    >>> [_gap(number) for number in (0, 31, 32, 64)]
    [1, 1, 2, 4]
    """
    return max(1, 2 ** decision.bit_length() // (2 * _KEPT_PER_DOUBLING))


@Program
def _starts(keys: Array, indices: Array, *, guide: Guide, split: str) -> Starts:
    simulator = guide.simulator
    ahead = guide.episode_steps + guide.executed + guide.horizon if guide.is_recorded else 1
    starts = getattr(simulator, "episode_starts", simulator.starts)(keys, split, indices, ahead)
    check_starts(simulator.task, starts, len(keys), ahead)
    return starts


def episode_starts(
    guide: Guide, split: str, numbers: np.ndarray, seed: int
) -> tuple[Starts, np.ndarray]:
    """Where these episodes of a closed-loop run start, and [N, 2] keys for their planner."""
    indices = numbers * getattr(guide.simulator, "contexts_per_episode", 1)
    keys = world_keys(guide.simulator.task, split, indices, seed)
    return guide.run(_starts, keys[:, :2], indices, split=split), keys[:, 2:]


@Program
def _planned(
    state: State, now: Array, sequels: Array, keys: Array, decision: Array, *, guide: Guide
) -> Array:
    returns = functools.partial(rolled_returns, guide.simulator, state, now)
    return guide.improved(returns, now, sequels, keys, decision)


@Program
def _advanced(state: State, actions: Array, *, guide: Guide) -> Advanced | EpisodeAdvanced:
    moved = guide.simulator.advance(state, actions)
    check_advanced(guide.simulator, moved, actions.shape[:2])
    return moved


def _later(past: Past, moved: Advanced | EpisodeAdvanced, actions: np.ndarray, steps: int) -> Past:
    """The last `steps` observed steps after a move, without NaN, which must not reach a planner."""
    new = (np.nan_to_num(moved.states, posinf=0, neginf=0), moved.visible, moved.poses, actions)
    joined = [
        np.concatenate([old, added.astype(old.dtype)], 1)
        for old, added in zip(past, new, strict=True)
    ]
    first = max(0, joined[0].shape[1] - steps)
    return Past(*(array[:, first:] for array in joined))


def _counted(moved: Advanced | EpisodeAdvanced) -> tuple[np.ndarray, np.ndarray]:
    """How many of its steps each of N episodes took, and whether it goes on."""
    valid = np.logical_and.accumulate(np.isfinite(moved.states).all(2), axis=1)
    if not isinstance(moved, EpisodeAdvanced):
        return valid.sum(1), valid[:, -1]
    episode, valid = fetched(within_episode(EpisodeSteps.of(moved), valid))
    ends = episode.terminated | (False if episode.truncated is None else episode.truncated)
    return valid.sum(1), valid[:, -1] & ~ends.any(1)


def _played(
    guide: Guide, starts: Starts, keys: np.ndarray
) -> tuple[dict[int, Moments], np.ndarray]:
    """The kept moments that have a whole history, by their step, and each episode's length."""
    simulator, executed, horizon = guide.simulator, guide.executed, guide.horizon
    spec = simulator.task.layout.action
    past = Past(*fetched((starts.history, starts.visible, starts.poses, starts.past_actions)))
    past = past._replace(past_actions=past.past_actions.astype(spec.dtype))
    state, kept = starts.state, dict[int, Moments]()
    sequels = np.zeros((len(keys), horizon, spec.size), spec.dtype)
    lengths, running = np.zeros(len(keys), int), np.ones(len(keys), bool)
    # On the host each call is costly, and a policy need not stop where nothing is kept.
    skips = guide.kind == "policy" and not getattr(simulator, "traceable", False)
    step = 0
    while step < guide.episode_steps and running.any():
        decision, has_history = step // executed, past.history.shape[1] >= simulator.history
        keeps = has_history and (decision % _gap(decision) == 0 or not kept)
        span = min(executed * _gap(decision), guide.episode_steps - step) if skips else executed
        length = max(span, horizon) if keeps else span
        if guide.is_recorded:
            ahead = fetched(starts.expert_actions)[:, step:]
            plans, sequels = ahead[:, :length], ahead[:, executed : executed + horizon]
        else:
            if guide.kind == "policy":
                plans = guide.planned_by_policy(state, length)
            else:
                inputs = (state, past.history[:, -1], sequels, keys, np.int32(decision))
                plans = fetched(guide.run(_planned, *inputs))
            sequels = shifted(plans[:, :horizon], executed)
        if keeps:
            kept[step] = Moments(simulator.snapshot(state), past, plans[:, :horizon], sequels)
        moved = guide.run(_advanced, state, plans[:, :span])
        state, moved = moved.state, fetched(moved._replace(state=None))
        past = _later(past, moved, plans[:, :span], simulator.history)
        taken, goes_on = _counted(moved)
        lengths += running * taken
        running, step = running & goes_on, step + span
    return kept, np.minimum(lengths, guide.episode_steps)


def pick_moments(
    guide: Guide, split: str, seed: int, episodes: np.ndarray, shares: np.ndarray, *, batch: int
) -> Picked:
    """Stop each of [N] `episodes` after its [N] share. They may repeat, and are played once.

    One that ends before it has a whole history is replaced by a fresh one.
    """
    simulator, by_context = guide.simulator, dict[int, Picked]()
    waiting = [(number, 0) for number in np.unique(episodes).tolist()]
    while waiting:
        playing, waiting = waiting[:batch], waiting[batch:]
        numbers = np.array([number + tries * MAX_CONTEXTS for number, tries in playing])
        rows = padded(len(playing), batch, simulator)
        starts, keys = episode_starts(guide, split, numbers[rows], seed)
        kept, lengths = _played(guide, starts, keys)
        steps = np.array(list(kept), int)
        for row, (number, tries) in enumerate(playing):
            if not kept or lengths[row] <= steps[0]:
                if tries + 1 == _MOST_TRIES or lengths[row] == guide.episode_steps:
                    raise InputError(
                        f"The episodes of {simulator.task.name} end or go unstable before a "
                        f"decision with a history of {simulator.history} steps. Give it a shorter "
                        "history, or a better policy."
                    )
                waiting.append((number, tries + 1))
                continue
            for context in np.flatnonzero(episodes == number).tolist():
                wanted = steps[0] + shares[context] * (lengths[row] - steps[0])
                step = steps[steps <= wanted][-1]
                whole = Picked(kept[step], step / np.maximum(lengths, 1), starts.instructions)
                by_context[context] = take(whole, np.array([row]))
    return jax.tree.map(
        lambda *rows: np.concatenate(rows), *(by_context[n] for n in sorted(by_context))
    )
