"""A batch of episodes: propose, score, execute, observe, and plan again.

There is one loop. With a traceable simulator and scorer it is compiled whole, as one scan.
"""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from wamprobe_jax.control import planners
from wamprobe_jax.control.config import Planner
from wamprobe_jax.control.scorers import Decision, Scorer, true_returns
from wamprobe_jax.core.hashing import context_seeds
from wamprobe_jax.core.suite import Array, Contexts
from wamprobe_jax.metrics.exploitability import exploitability
from wamprobe_jax.placement import (
    fetched,
    is_traced,
    replicated,
    scan,
    sliceable,
    spread,
)
from wamprobe_jax.simulation.outcomes import outcomes
from wamprobe_jax.simulation.simulator import Starts
from wamprobe_jax.storage.episodes import Episodes


class Played(NamedTuple):
    episodes: Episodes
    nan_scores: np.ndarray
    """[N] candidates whose score was NaN or infinite."""
    blind_decisions: np.ndarray
    """[N] decisions with no usable score, which were made at random."""
    first_seconds: float
    """Compiling, or the first decision."""
    steady_seconds: float
    """One decision of the whole batch."""


class _Setup(NamedTuple):
    """What a compiled episode depends on, besides the shapes and the scorer's function."""

    simulator: Any
    planner: Planner
    needs_expert: bool
    tolerance: float
    steps: tuple[int, ...] | None


def _first_decision(starts: Starts, keys: np.ndarray, length: int) -> Decision:
    """A history that is too short repeats its oldest step, marked hidden."""
    wanted = np.arange(starts.history.shape[1] - length, starts.history.shape[1])
    seen, exists = np.maximum(wanted, 0), (wanted >= 0)[None, :, None]
    xp, past = starts.history.__array_namespace__(), starts.past_actions
    past = xp.concatenate([past, xp.zeros((len(keys), 1, past.shape[2]), past.dtype)], axis=1)
    return Decision(
        starts.state,
        starts.history[:, seen].astype(np.float32),
        starts.visible[:, seen] & exists,
        (past[:, seen[:-1]] * exists[:, :-1]).astype(np.float32),
        starts.poses[:, seen].astype(np.float32),
        keys,
    )


def _with_expert(setup: _Setup, decision: Decision, recorded: Array) -> Decision:
    if not setup.needs_expert:
        return decision
    if not hasattr(setup.simulator, "expert_actions"):
        return decision._replace(expert=recorded)
    expert = setup.simulator.expert_actions(decision.state, setup.planner.horizon)
    return decision._replace(expert=sliceable(expert))


def _slid(window: Array, new: Array) -> Array:
    xp = jnp if is_traced((window, new)) else new.__array_namespace__()
    # An unstable episode is a failure already, and its NaN must not reach a model or a simulator.
    new = new if window.dtype == bool else xp.where(xp.isfinite(new), new, 0)
    return xp.concatenate([window, new.astype(window.dtype)], axis=1)[:, new.shape[1] :]


def _loop(
    setup: _Setup,
    score: Callable[..., Array],
    first: Decision,
    schedule: tuple[Array, Array, Array],
    texts: Callable[[int], Contexts] | None = None,
    seconds: list[float] | None = None,
) -> tuple[Array, ...]:
    """`schedule` has each decision's number, the model's seeds, and the recorded expert."""
    simulator, planner = setup.simulator, setup.planner
    layout = simulator.task.layout

    def decide(carry: tuple[Decision, Array], inputs: Any) -> tuple[Any, tuple[Array, ...]]:
        (before, mean), (number, seeds, recorded) = carry, inputs
        started = time.perf_counter()
        decision = before._replace(seeds=seeds, texts=texts and texts(number))
        choice = planners.plan(
            planner,
            layout,
            functools.partial(score, simulator, _with_expert(setup, decision, recorded)),
            now=before.history[:, -1],
            mean=mean,
            keys=before.keys,
            decision=number,
            tolerance=setup.tolerance,
        )
        if seconds is not None:
            jax.block_until_ready(choice)
            seconds.append(time.perf_counter() - started)
        moved = sliceable(simulator.advance(before.state, choice.actions))
        after = before._replace(
            state=moved.state,
            history=_slid(before.history, moved.states),
            visible=_slid(before.visible, moved.visible),
            past_actions=_slid(before.past_actions, choice.actions),
            poses=_slid(before.poses, moved.poses),
        )
        record = (moved.states, choice.actions, moved.poses, choice.nan_scores, choice.is_blind)
        return (after, choice.mean), record

    still = np.zeros((len(first.keys), planner.horizon, layout.action.size), np.float32)
    return scan(decide, (first, still), schedule)[1]


_compiled_loop = jax.jit(_loop, static_argnums=0)


def _first_scores(setup: _Setup, score: Callable[..., Array], first: Decision) -> Array:
    """[N, sizes] exploitability of the first candidates, which no search has yet shaped."""
    simulator, planner = setup.simulator, setup.planner
    layout, now = simulator.task.layout, first.history[:, -1]
    still = np.zeros((len(now), planner.horizon, layout.action.size), np.float32)
    search, round_ = planners.first_search(planner, still), np.int32(0)
    actions = sliceable(planners.propose(planner, layout, search, now, first.keys, round_)[1])
    scores = score(simulator, first, actions, round_)
    return exploitability(scores, true_returns(simulator, first, actions, setup.steps))


@dataclasses.dataclass(frozen=True)
class Player:
    """One scorer on one batch of starts. Draws follow from the seed and each episode's id."""

    simulator: Any
    planner: Planner
    scorer: Scorer
    starts: Starts
    contexts: Contexts
    steps: int
    seed: int
    compiled: bool = True

    @property
    def is_compiled(self) -> bool:
        is_pure = isinstance(self.scorer.score, Partial)
        return self.compiled and is_pure and getattr(self.simulator, "traceable", False)

    @property
    def _setup(self) -> _Setup:
        scorer, tolerance = self.scorer, self.simulator.task.tolerance * self.scorer.in_returns
        return _Setup(self.simulator, self.planner, scorer.needs_expert, tolerance, scorer.steps)

    @functools.cached_property
    def _first(self) -> Decision:
        keys = context_seeds(self.contexts.ids, self.seed, 2, purpose="planner")
        return _first_decision(self.starts, keys, self.scorer.history or self.simulator.history)

    def _texts(self, decision: int) -> Contexts:
        ids = np.strings.add(self.contexts.ids, f"/{decision}")
        return dataclasses.replace(self.contexts, ids=ids)

    @functools.cached_property
    def _schedule(self) -> tuple[Array, Array, Array]:
        planner, samples = self.planner, self.scorer.samples
        numbers = np.arange(-(-self.steps // planner.execute), dtype=np.int32)
        ids = np.strings.add(self.contexts.ids[None], [[f"/{number}"] for number in numbers])
        seeds = context_seeds(ids.ravel(), self.seed, samples, purpose="model")
        recorded = None
        if not hasattr(self.simulator, "expert_actions"):
            ahead = numbers[:, None] * planner.execute + np.arange(planner.horizon)[None]
            recorded = self.starts.expert_actions[:, ahead].swapaxes(0, 1)
        return numbers, seeds.reshape(*ids.shape, samples), recorded

    def _record(self) -> tuple[tuple[Array, ...], float, float]:
        if not self.is_compiled:
            seconds: list[float] = []
            score, schedule = self.scorer.score, self._schedule
            record = _loop(self._setup, score, self._first, schedule, self._texts, seconds)
            return record, seconds[0], float(np.median(seconds[1:] or seconds))
        inputs = (self._setup, replicated(self.scorer.score), spread(self._first), self._schedule)
        started = time.perf_counter()
        program = _compiled_loop.lower(*inputs).compile()
        ready = time.perf_counter()
        record = jax.block_until_ready(program(*inputs[1:]))
        steady = (time.perf_counter() - ready) / len(self._schedule[0])
        return record, ready - started + steady, steady

    def play(self) -> Played:
        """Every episode runs to the time limit, so that a stricter criterion can judge it too."""
        record, *seconds = self._record()
        opening = (self._first.history[:, -1], self._first.poses[:, -1:])
        start, pose, *paths, nan_scores, is_blind = fetched((*opening, *record))
        states, actions, poses = (
            path.swapaxes(0, 1).reshape(path.shape[1], -1, path.shape[3])[:, : self.steps]
            for path in paths
        )
        task = self.simulator.task
        valid, steps = np.ones(states.shape[:2], bool)[:, None], tuple(range(1, self.steps + 1))
        judged = fetched(outcomes(task, states[:, None], start, valid, steps))
        returns, successes = (None if x is None else x[:, 0] for x in judged)
        states = np.concatenate([start[:, None], states], axis=1)
        poses = np.concatenate([pose, poses], axis=1)
        episodes = Episodes(task, self.contexts.ids, states, actions, poses, successes, returns)
        return Played(episodes, nan_scores.sum(0), is_blind.sum(0), *seconds)

    def exploitability(self) -> np.ndarray:
        _, seeds, recorded = self._schedule
        first = self._first._replace(seeds=seeds[0], texts=self._texts(0))
        first = _with_expert(self._setup, first, None if recorded is None else recorded[0])
        if self.is_compiled:
            first, score = spread(first._replace(texts=None)), replicated(self.scorer.score)
            return fetched(_compiled_first_scores(self._setup, score, first))
        return fetched(_first_scores(self._setup, self.scorer.score, first))


_compiled_first_scores = jax.jit(_first_scores, static_argnums=0)
