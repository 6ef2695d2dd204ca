"""A batch of episodes: propose, score, execute, observe, and plan again.

There is one loop. With a traceable simulator and scorer it is compiled whole, as one scan.
"""

import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from wamprobe_jax.control.config import Planner
from wamprobe_jax.control.memory import filter_seeds
from wamprobe_jax.control.running import RunningOnly, RunningState, running_scores
from wamprobe_jax.control.scorers import Decision, Scorer, has_episodes, held, true_returns
from wamprobe_jax.control.starts import history_window
from wamprobe_jax.core.hashing import context_seeds
from wamprobe_jax.core.model import Memory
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
from wamprobe_jax.planning import planners
from wamprobe_jax.simulation.outcomes import EpisodeSteps, outcomes
from wamprobe_jax.simulation.shapes import check_advanced
from wamprobe_jax.simulation.simulator import Simulator, Starts
from wamprobe_jax.storage.episodes import Episodes


class Played(NamedTuple):
    """One batch of finished episodes, with what the search met and what it cost."""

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
    first_steps: int
    """The real steps before the first decision that a recurrent model is shown."""


class _Model(NamedTuple):
    """A scorer's functions. Where they are pure, their leaves are its weights."""

    score: Callable[..., Array]
    remember: Callable[..., Memory] | None


class _Record(NamedTuple):
    """What one decision leaves: [N, execute, ...] of its steps, and [N] counts of its search."""

    states: Array
    actions: Array
    poses: Array | None
    """None where they are frames."""
    nan_scores: Array
    is_blind: Array
    episode: EpisodeSteps | None = None
    valid: Array = None


def _first_decision(
    simulator: Simulator, starts: Starts, keys: np.ndarray, length: int
) -> Decision:
    """The decision at the start, with `length` steps of history. Padding is marked hidden."""
    seen, exists = history_window(starts.history.shape[1], length)
    xp, past = starts.history.__array_namespace__(), starts.past_actions
    past = xp.concatenate([past, xp.zeros((len(keys), 1, past.shape[2]), past.dtype)], axis=1)
    return Decision(
        starts.state,
        starts.history[:, seen].astype(np.float32),
        starts.visible[:, seen] & exists,
        (past[:, seen[:-1]] * exists[:, :-1]).astype(simulator.task.layout.action.dtype),
        starts.poses[:, seen],
        keys,
    )


def _with_expert(setup: _Setup, decision: Decision, recorded: Array) -> Decision:
    """Add the expert's next actions, if the scorer needs them."""
    if not setup.needs_expert:
        return decision
    expert = recorded
    if hasattr(setup.simulator, "expert_actions"):
        expert = sliceable(setup.simulator.expert_actions(decision.state, setup.planner.horizon))
    return decision._replace(expert=expert.astype(setup.simulator.task.layout.action.dtype))


def _slid(window: Array, new: Array, running: Array) -> Array:
    """The [N, T, ...] window after the `new` steps. That of an ended episode stays as it is."""
    xp = jnp if is_traced((window, new)) else new.__array_namespace__()
    # An unstable episode is a failure already, and its NaN must not reach a model or a simulator.
    new = xp.where(xp.isfinite(new), new, 0) if jnp.issubdtype(new.dtype, jnp.floating) else new
    slid = xp.concatenate([window, new.astype(window.dtype)], axis=1)[:, new.shape[1] :]
    if running is None:
        return slid
    return xp.where(running.reshape(-1, *[1] * (slid.ndim - 1)), slid, window)


@jax.jit
def _judged(
    episode: EpisodeSteps, states: Array, running: Array
) -> tuple[EpisodeSteps, Array, Array]:
    """The steps that count, and which episodes go on. One that goes unstable ends there."""
    is_lost = ~(jnp.isfinite(states).all(2) & jnp.isfinite(episode.rewards))
    stopped = is_lost if episode.truncated is None else is_lost | episode.truncated.astype(bool)
    episode, valid = episode._replace(truncated=stopped).within(running[:, None])
    return episode, valid, running & ~(episode.terminated | episode.truncated).any(1)


def _executed(
    simulator: Any, before: Decision, choice: planners.Choice
) -> tuple[Decision, _Record]:
    """Execute the chosen actions: the next decision, and the record of this one."""
    moved = sliceable(simulator.advance(before.state, choice.actions))
    check_advanced(simulator, moved, choice.actions.shape[:2])
    poses = None if getattr(simulator, "poses_are_frames", False) else moved.poses
    record = _Record(moved.states, choice.actions, poses, choice.nan_scores, choice.is_blind)
    state, running, steps_left = moved.state, None, None
    if before.running is not None:
        steps = EpisodeSteps.of(moved)
        steps = steps if "successes" in simulator.gives else steps._replace(successes=None)
        episode, valid, running = sliceable(_judged(steps, moved.states, before.running))
        record = record._replace(episode=episode, valid=valid)
        steps_left = before.steps_left - valid.shape[1]
        if isinstance(simulator, RunningOnly):
            state = simulator.without_ended(state, fetched(running))
    after = before._replace(
        state=state,
        history=_slid(before.history, moved.states, running),
        visible=_slid(before.visible, moved.visible, running),
        past_actions=_slid(before.past_actions, choice.actions, running),
        poses=_slid(before.poses, moved.poses, running),
        running=running,
        steps_left=steps_left,
    )
    return after, record


def _blank(setup: _Setup, first: Decision) -> _Record:
    """The record of a decision that is not made, because every episode has ended."""
    simulator, shape = setup.simulator, (len(first.keys), setup.planner.execute)
    no, counts = np.zeros(shape, bool), np.zeros(shape[0], np.int32)
    states, actions, poses = (
        np.zeros((*shape, *window.shape[2:]), window.dtype)
        for window in (first.history, first.past_actions, first.poses)
    )
    flags = no if "successes" in simulator.gives else None
    episode = EpisodeSteps(np.zeros(shape, np.float32), no, no, flags)
    kept = None if getattr(simulator, "poses_are_frames", False) else poses
    return _Record(states, actions, kept, counts, counts > 0, episode, no)


def _first_memory(setup: _Setup, model: _Model, first: Decision) -> Memory:
    """A recurrent model's memory of the steps before the first decision, without any padding."""
    if model.remember is None:
        return ()
    seeds = filter_seeds(first.seeds, is_first=True)
    return model.remember(setup.simulator, first.last(setup.first_steps)._replace(seeds=seeds))


def _chosen(
    setup: _Setup, score: Callable[..., Array], decision: Decision, mean: Array, number: Array
) -> planners.Choice:
    """The planner's choice, or the no-op where its `idle_when` holds."""
    planner, layout, now = setup.planner, setup.simulator.task.layout, decision.history[:, -1]
    idles = None
    if planner.idle_when is not None:
        idles = sliceable(planners.is_idle(planner, layout, now * decision.visible[:, -1]))
        # A pure scorer may then pass over them. Any other's answers are tallied by episode.
        if isinstance(score, Partial) and decision.running is not None:
            decision = decision._replace(running=decision.running & ~idles)
    choice = planners.plan(
        planner,
        layout,
        functools.partial(score, setup.simulator, decision),
        now=now,
        mean=mean,
        keys=decision.keys,
        decision=number,
        tolerance=setup.tolerance,
    )
    return choice if idles is None else sliceable(planners.idling(layout, choice, now, idles))


def _loop(
    setup: _Setup,
    model: _Model,
    first: Decision,
    schedule: tuple[Array, Array, Array],
    texts: Callable[[int], Contexts] | None = None,
    seconds: list[float] | None = None,
) -> _Record:
    """Play a batch of episodes, and return the records of all decisions, stacked.

    `schedule` has each decision's number, the model's seeds, and the recorded expert.
    """
    simulator, planner = setup.simulator, setup.planner
    layout = simulator.task.layout

    def decide(carry: tuple[Decision, Array], inputs: Any) -> tuple[Any, _Record]:
        (before, mean), (number, seeds, recorded) = carry, inputs
        started = time.perf_counter()
        decision = before._replace(seeds=seeds, texts=texts and texts(number))
        choice = _chosen(setup, model.score, _with_expert(setup, decision, recorded), mean, number)
        if seconds is not None:
            jax.block_until_ready(choice)
            seconds.append(time.perf_counter() - started)
        after, record = _executed(simulator, before, choice)
        if model.remember is not None:
            seen = after.last(planner.execute + 1)
            seen = seen._replace(seeds=filter_seeds(seeds), texts=decision.texts)
            after = after._replace(memory=model.remember(simulator, seen))
        return (after, choice.mean), record

    def decide_unless_over(carry: tuple[Decision, Array], inputs: Any) -> tuple[Any, _Record]:
        goes_on = carry[0].running.any()
        if is_traced(carry):
            return jax.lax.cond(
                goes_on, decide, lambda unchanged, _: (unchanged, blank), carry, inputs
            )
        return decide(carry, inputs) if goes_on else (carry, blank)

    named = first._replace(seeds=schedule[1][0], texts=texts and texts(0))
    first = first._replace(memory=_first_memory(setup, model, named))
    carry = (first, planners.first_mean(planner, layout, len(first.keys)))
    if first.running is None:
        return scan(decide, carry, schedule)[1]
    blank = _blank(setup, first)
    return scan(decide_unless_over, carry, schedule)[1]


_compiled_loop = jax.jit(_loop, static_argnums=0)


def _first_scores(setup: _Setup, model: _Model, first: Decision) -> Array:
    """[N, sizes] exploitability of the first candidates, which no search has yet shaped."""
    simulator, planner = setup.simulator, setup.planner
    layout, now, round_ = simulator.task.layout, first.history[:, -1], np.int32(0)
    search = planners.first_search(planner, planners.first_mean(planner, layout, len(now)))
    actions = sliceable(planners.propose(planner, layout, search, now, first.keys, round_)[1])
    first = first._replace(memory=_first_memory(setup, model, first))
    scores = model.score(simulator, first, actions, round_)
    truth = true_returns(simulator, first, actions, setup.steps, planner.objective)
    return exploitability(scores, truth)


@dataclasses.dataclass(frozen=True)
class Player:
    """Plays one batch of episodes with one scorer.

    Draws follow from the seed and each episode's id.
    """

    simulator: Simulator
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
        scorer = self.scorer
        tolerance = self.simulator.task.tolerance if scorer.in_returns else 0.0
        tolerance *= self.planner.reward_scale or 1
        real = min(self._history, self.starts.history.shape[1])
        return _Setup(
            self.simulator, self.planner, scorer.needs_expert, tolerance, scorer.steps, real
        )

    @property
    def _history(self) -> int:
        return self.scorer.history or self.simulator.history

    @property
    def _model(self) -> _Model:
        return _Model(self.scorer.score, self.scorer.remember)

    @functools.cached_property
    def _first(self) -> Decision:
        keys = context_seeds(self.contexts.ids, self.seed, 2, purpose="planner")
        # A memory is fed all the steps between two decisions.
        length = max(self._history, self.planner.execute + 1 if self.scorer.remember else 1)
        first = _first_decision(self.simulator, self.starts, keys, length)
        if not has_episodes(self.simulator):
            return first
        steps_left = np.full(len(keys), self.steps, np.int32)
        return first._replace(running=steps_left > 0, steps_left=steps_left)

    def _texts(self, decision: int) -> Contexts:
        """The contexts of one decision, whose ids end in its number."""
        ids = np.strings.add(self.contexts.ids, f"/{decision}")
        return dataclasses.replace(self.contexts, ids=ids)

    @functools.cached_property
    def _schedule(self) -> tuple[Array, Array, Array]:
        """The `schedule` of `_loop`."""
        planner, samples = self.planner, self.scorer.samples
        numbers = np.arange(math.ceil(self.steps / planner.execute), dtype=np.int32)
        ids = np.strings.add(self.contexts.ids[None], [[f"/{number}"] for number in numbers])
        seeds = context_seeds(ids.ravel(), self.seed, samples, purpose="model")
        recorded = None
        if not hasattr(self.simulator, "expert_actions"):
            ahead = numbers[:, None] * planner.execute + np.arange(planner.horizon)[None]
            recorded = self.starts.expert_actions[:, ahead].swapaxes(0, 1)
        return numbers, seeds.reshape(*ids.shape, samples), recorded

    def _record_in_turn(self) -> tuple[_Record, float, float]:
        """`_record` as a loop on the host, which passes over the episodes that have ended."""
        setup, score, first = self._setup, self.scorer.score, self._first
        seconds: list[float] = []
        if first.running is not None:
            if not getattr(self.simulator, "traceable", False):
                setup = setup._replace(simulator=RunningOnly(self.simulator))
                first = first._replace(state=RunningState(first.state, first.running))
            if not isinstance(score, Partial):
                score = functools.partial(running_scores, score)
        model = self._model._replace(score=score)
        record = _loop(setup, model, first, self._schedule, self._texts, seconds)
        if record.valid is not None:  # As if no episode had ended.
            shares = fetched(record.valid)[: len(seconds), :, 0].mean(1)
            seconds = (np.array(seconds) / shares).tolist()
        return record, seconds[0], float(np.median(seconds[1:] or seconds))

    def _record(self) -> tuple[_Record, float, float]:
        """Every decision's record, and the seconds that the first and a later one took."""
        if not self.is_compiled:
            return self._record_in_turn()
        inputs = (self._setup, replicated(self._model), spread(self._first), self._schedule)
        started = time.perf_counter()
        program = _compiled_loop.lower(*inputs).compile()
        ready = time.perf_counter()
        record = jax.block_until_ready(program(*inputs[1:]))
        spent, made = time.perf_counter() - ready, len(self._schedule[0])
        made = made if record.valid is None else int(fetched(record.valid).any((1, 2)).sum())
        return record, ready - started + spent / made, spent / made

    def _by_episode(self, steps: np.ndarray) -> np.ndarray:
        """[N, T, ...] from [decisions, N, execute, ...]."""
        decisions, count, each, *rest = steps.shape
        return steps.swapaxes(0, 1).reshape(count, decisions * each, *rest)[:, : self.steps]

    def _episodes(self, record: _Record) -> Episodes:
        """The episodes that the records make up, with their returns and successes.

        After an episode's end its state and pose stay the last, and its actions are 0.
        """
        paths = (record.states, record.actions, record.poses, record.episode, record.valid)
        states, actions, poses, episode, valid = jax.tree.map(self._by_episode, paths)
        start, pose = fetched((self._first.history[:, -1], self._first.poses[:, -1:]))
        if episode is None:
            valid = np.ones(states.shape[:2], bool)
        else:
            states, poses = held((states, poses), valid)
            actions = np.where(valid[..., None], actions, 0)
        task, steps = self.simulator.task, tuple(range(1, self.steps + 1))
        judged = fetched(outcomes(task, states[:, None], start, valid[:, None], steps))
        returns, successes = (None if x is None else x[:, 0] for x in judged)
        states = np.concatenate([start[:, None], states], axis=1)
        if poses is not None:
            poses = np.concatenate([pose, poses], axis=1).reshape(*states.shape[:2], pose[0].size)
        episodes = Episodes(task, self.contexts.ids, states, actions, poses, successes, returns)
        if episode is None:
            return episodes
        return dataclasses.replace(
            episodes,
            successes=successes if episode.successes is None else episode.successes.any(1),
            returns=episode.rewards.sum(1, np.float64),
            rewards=episode.rewards,
            lengths=valid.sum(1),
            terminated=episode.terminated.any(1),
            success_flags=episode.successes,
        )

    def play(self) -> Played:
        """Play the episodes.

        Only its simulator ends an episode early, so that a stricter criterion can judge it.
        """
        record, *seconds = self._record()
        record = fetched(record)
        was_made = True if record.valid is None else record.valid[:, :, 0]
        counts = (
            per_decision.sum(0, where=was_made)
            for per_decision in (record.nan_scores, record.is_blind)
        )
        return Played(self._episodes(record), *counts, *seconds)

    def exploitability(self) -> np.ndarray:
        """[N, candidate counts] exploitability of the scorer at the first decision."""
        _, seeds, recorded = self._schedule
        first = self._first._replace(seeds=seeds[0], texts=self._texts(0))
        first = _with_expert(self._setup, first, None if recorded is None else recorded[0])
        if self.is_compiled:
            first, model = spread(first._replace(texts=None)), replicated(self._model)
            return fetched(_compiled_first_scores(self._setup, model, first))
        return fetched(_first_scores(self._setup, self._model, first))


_compiled_first_scores = jax.jit(_first_scores, static_argnums=0)
