"""Tests an environment's resets, and each way to restore it, against uninterrupted episodes."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.bridges.environments.host.messages import Address, Origin, Plan, Trace, Trial
from wamprobe_jax.bridges.environments.host.randomness import (
    save_globals,
    seed_attributes,
    seed_globals,
)
from wamprobe_jax.bridges.environments.host.worker.instance import Instance
from wamprobe_jax.bridges.environments.host.worker.keeper import Keeper

_RESET_STEPS, _WINDOW, _TIMINGS, _ENOUGH_FAILURES = 20, 16, 5, 4
# A trial goes on past errors this small, so as not to report them in place of larger ones.
_ROUNDING = 1e-6


def _watch(actions: np.ndarray, instance: Instance, *, renders: bool = False) -> Trace:
    """The trace of these actions, with only the last frames, since rendering is slow."""
    rows = instance.record(instance.actions.to_native(actions), len(actions)).rows
    return Trace(rows, instance.present(frames=renders or bool(instance.space.images)).frames)


def try_resets(first: Instance, make: Callable[[], Instance], tolerance: float) -> Plan:
    """Whether a seed decides an episode, in an object that is used, new, or one of several."""
    actions = first.actions.random(np.random.default_rng(0), _RESET_STEPS)

    def play(instance: Instance, seed: int, meanwhile: Callable[[], Any] = lambda: None) -> Trace:
        instance.reset(Origin(seed))
        restore_globals = save_globals()
        meanwhile()
        restore_globals()
        return instance.present(frames=bool(instance.space.images)).then(_watch(actions, instance))

    truth = play(first, 1)
    is_rendered = len(first.cameras) > len(first.space.cameras)
    plan = Plan(always_renders=is_rendered and not np.array_equal(first.frames(), first.frames()))
    play(first, 2)
    reused, other = play(first, 1), make()
    if truth.gap(play(other, 1)) > tolerance:
        return plan._replace(repeats=False)
    remake = truth.gap(reused) > tolerance
    shared = play(make() if remake else first, 1, lambda: play(other, 2))
    plan = plan._replace(remake=remake, alone=truth.gap(shared) > tolerance)
    return plan._replace(is_noisy=_is_noisy(make() if remake else first, actions, truth, tolerance))


def _is_noisy(instance: Instance, actions: np.ndarray, truth: Trace, tolerance: float) -> bool:
    """Whether the episode of seed 1, which is the `truth`, goes otherwise with other draws."""
    instance.reset(Origin(1))
    start = instance.present(frames=bool(instance.space.images))
    seed_globals(2)
    for layer in instance.layers():
        seed_attributes(layer, 2)
    return truth.gap(start.then(_watch(actions, instance))) > tolerance


def replay_gap(keeper: Keeper, episode: Address) -> float:
    """How far apart two runs of one episode are, where a seed is known not to decide it."""
    first, second = keeper.reset(episode.origin), keeper.make()
    truth = _watch(episode.actions, first)
    second.reset(episode.origin)
    return truth.gap(_watch(episode.actions, second)) or math.inf


class Window(NamedTuple):
    """Some steps of an uninterrupted episode."""

    address: Address
    actions: np.ndarray
    truth: Trace


class Rehearsal(NamedTuple):
    """Uninterrupted episodes, against which each way to restore is tested."""

    windows: list[Window]
    """In an order that goes back and forth among the episodes, as a run does."""
    checksums: list[int]
    step_seconds: float


def _windows(episode: Address, renders: bool, instance: Instance) -> tuple[list[Window], int]:
    """Windows at an episode's start, middle and end, where a time limit shows, and its checksum."""
    actions, windows = episode.actions, []
    third, last = len(actions) // 3, max(2 * len(actions) // 3, len(actions) - _WINDOW)
    spans = (0, min(third, _WINDOW)), (third, min(third + _WINDOW, last)), (last, len(actions))
    for start, stop in spans:
        instance.play(instance.actions.to_native(actions[instance.steps : start]))
        if start < stop and not instance.has_ended:
            address, ahead = Address(episode.origin, actions[:start]), actions[start:stop]
            windows.append(Window(address, ahead, _watch(ahead, instance, renders=renders)))
    return windows, instance.checksum()


def rehearse(keeper: Keeper, episodes: Sequence[Address]) -> Rehearsal:
    """Play these episodes with no interruption."""
    windows, checksums, started = list[tuple[int, Window]](), list[int](), time.perf_counter()
    for episode in episodes:
        start = Address(episode.origin, episode.actions[:0])
        episode_windows, checksum = keeper.visit(
            start, functools.partial(_windows, episode, not checksums), resumes=False
        )
        windows += enumerate(episode_windows)
        checksums.append(checksum)
    seconds = (time.perf_counter() - started) / sum(len(episode.actions) for episode in episodes)
    return Rehearsal(
        [window for _, window in sorted(windows, key=lambda pair: pair[0])], checksums, seconds
    )


def _least_seconds(call: Callable[[], Any]) -> float:
    def once() -> float:
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return min(once() for _ in range(_TIMINGS))


def try_method(keeper: Keeper, rehearsal: Rehearsal, tolerance: float) -> Trial:
    """Test the keeper's method: how far off it is after other actions, and what it costs."""
    rng, gaps = np.random.default_rng(0), [0.0]
    keeper.patience = 5 + round(100 * _WINDOW * rehearsal.step_seconds)

    def stray(instance: Instance) -> None:
        instance.play(instance.actions.to_native(instance.actions.random(rng, _WINDOW)))

    for address, actions, truth in rehearsal.windows:
        jobs: list[Any] = [
            stray,
            functools.partial(_watch, actions, renders=truth.frames is not None),
        ]
        if gap := truth.gap(keeper.branches(address, jobs)[1]):
            gaps.append(gap)
        if sum(gap > max(tolerance, _ROUNDING) for gap in gaps) == _ENOUGH_FAILURES:
            break

    def nothing(instance: Instance) -> None:
        return None

    restore = _least_seconds(lambda: keeper.branches(address, [nothing]))
    return {
        "gap": max(gaps),
        "restore_seconds": restore,
        "step_seconds": rehearsal.step_seconds,
        "reset_seconds": _least_seconds(lambda: keeper.reset(address.origin)),
    }
