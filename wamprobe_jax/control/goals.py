"""Goals from data: each episode starts within a recorded one, and must reach a later state of it.

This is how LeWM and DINO-WM are evaluated. The environment's own reward plays no part.
"""

import copy
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.control.scorers import has_episodes
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.goals import GoalCriterion
from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.suite import Array
from wamprobe_jax.evaluation.signals.futures import scored, scored_rotations
from wamprobe_jax.metrics.accuracy import step_errors
from wamprobe_jax.placement import fetched, sliceable
from wamprobe_jax.simulation.contexts import world_keys
from wamprobe_jax.simulation.generated import stored_starts
from wamprobe_jax.simulation.outcomes import EpisodeSteps
from wamprobe_jax.simulation.simulator import EpisodeAdvanced, EpisodeRollout, Simulator, Starts

# Raise this with any change to how starts, goals or random actions are drawn.
VERSION = 1
_ATTEMPTS, _SAMPLE = 200, 16
_TOLERANCE_SHARE = 0.25
# The optional attributes of a Simulator that hold for its episodes towards goals too.
_PASSED_ON = (
    *("task", "splits", "history", "phases", "cameras", "tracker", "batch_size", "render"),
    *("poses_are_frames", "traceable", "max_contexts", "is_noisy", "branch_rule", "frame_skip"),
)


class Goals(NamedTuple):
    """The states that N episodes must reach, with their poses."""

    states: Array
    """[N, D]"""
    poses: Array
    """[N, P]"""


class GoalState(NamedTuple):
    """A simulator's state, with its episodes' goals."""

    inner: Simulator
    goals: Goals


class Floors(NamedTuple):
    """[N] flags for success that takes no model."""

    starts_solved: np.ndarray
    random_actions: np.ndarray
    """Uniformly random actions reach the goal within the budget."""


@functools.partial(jax.jit, static_argnames=("layout", "criterion", "tolerance"))
def _gaps(
    states: Array, goals: Array, layout: Layout, criterion: GoalCriterion | None, tolerance: float
) -> jax.Array:
    """How far states are from their goals, in units of what counts as reached."""
    goals = goals.reshape(len(goals), *[1] * (states.ndim - 2), -1)
    if criterion:
        return criterion.gap(states - goals, jnp)
    pair = (scored(layout, side) for side in jnp.broadcast_arrays(states, goals))
    return step_errors(*pair, rotations=scored_rotations(layout)) / tolerance


def _frameless(simulator: Simulator) -> Any:
    return getattr(simulator, "without_frames", simulator)


class GoalSimulator:
    """An environment in which an episode earns 1, and ends, when it reaches its goal.

    Args:
        inner: The environment. Its log gives the recorded episodes, or else its behaviour does.
        steps: From a start to its goal, in the recorded episode.
        budget: The steps that an episode may take.
        tolerance: How near is near enough, as a distance of states. By default the environment's
            own criterion decides, and with none a share of the usual distance to a goal.
        seed: Shuffles the starts of a log.
    """

    gives = ("rewards", "terminated", "successes")

    def __init__(
        self, inner: Any, steps: int, budget: int, tolerance: float | None, seed: int = 0
    ) -> None:
        if not has_episodes(inner):
            raise InputError(
                f"Goals from data are for environments, such as swm:tworoom or gym:ID, and "
                f"{inner.task.name} has a goal of its own. Leave out --goals."
            )
        if not inner.task.layout.scored():
            raise InputError(
                f"{inner.task.name} observes no state, so nothing can tell when a goal is reached. "
                "Make it with its vector observations, and add frames with the option render."
            )
        self.inner = self._sampled = inner
        if hasattr(inner, "for_goals"):
            self.inner, self._sampled = (
                inner.for_goals(steps, budget, order_seed) for order_seed in (seed, 0)
            )
        self.steps, self.episode_steps, self._given_tolerance = steps, budget, tolerance
        self._criterion = None if tolerance else getattr(inner, "goal_criterion", None)

    def __getattr__(self, name: str) -> Any:
        if name not in _PASSED_ON:
            raise AttributeError(name)
        return getattr(self.inner, name)

    @property
    def without_frames(self) -> "GoalSimulator":
        self.tolerance  # noqa: B018 (so that the copy shares it)
        blind = copy.copy(self)
        blind.inner = _frameless(self.inner)
        return blind

    @functools.cached_property
    def _sample(self) -> tuple[Starts, Goals]:
        """A few recorded stretches, which are the same whatever the run's seed and size."""
        numbers = np.arange(min(_SAMPLE, stored_starts(self.inner, "test") or _SAMPLE))
        keys = world_keys(self.task, "test", numbers, 0)[:, :2]
        starts, goals = self._drawn(_frameless(self._sampled), keys, "test", numbers)
        return fetched((starts._replace(state=None), goals))

    @functools.cached_property
    def tolerance(self) -> float | None:
        """The distance within which a goal is reached, or None if the environment decides."""
        if self._criterion or self._given_tolerance:
            return self._given_tolerance
        starts, goals = self._sample
        distances = _gaps(starts.history[:, -1], goals.states, self.task.layout, None, 1.0)
        if not (usual := float(np.median(distances))) > 0:
            raise InputError(
                f"In {self.steps} recorded steps {self.task.name} mostly stays where it is. Give "
                "--goal-tolerance, or episodes in which it moves."
            )
        return float(f"{_TOLERANCE_SHARE * usual:.3g}")

    @property
    def action_spread(self) -> float:
        """The standard deviation of the recorded actions, in halves of their range."""
        spec, actions = self.task.layout.action, self._sample[0].expert_actions[:, : self.steps]
        shares = actions.std((0, 1)) / spec.half_range
        return float(f"{np.sqrt(np.mean(shares**2)):.2g}")

    @property
    def criterion(self) -> str:
        return self._criterion.name if self._criterion else f"within-{self.tolerance:g}-of-goal"

    @property
    def recipe(self) -> Mapping[str, Any]:
        goals = {"version": VERSION, "steps": self.steps, "budget": self.episode_steps}
        return {**self.inner.recipe, "goals": goals | {"criterion": self.criterion}}

    @property
    def notes(self) -> tuple[str, ...]:
        name, notes = self.task.name, list(getattr(self.inner, "notes", ()))
        if not getattr(self.inner, "has_logged_goals", False):
            actor = "its policy" if self.inner.has_behaviour else "random actions"
            notes.append(f"The goals of {name} are from episodes of {actor}, and from no dataset.")
        if not self._criterion and not self._given_tolerance:
            notes.append(
                f"{name} has no criterion for a goal, so it is reached within {self.tolerance:g} "
                f"({self.task.layout.unit}): a quarter of the median distance from start to goal."
            )
        return tuple(notes)

    def gaps(self, states: Array, goals: Array) -> Array:
        """[N, ...] from [N, ..., D] states and [N, D] goals. A gap under 1 reaches the goal."""
        return sliceable(_gaps(states, goals, self.task.layout, self._criterion, self.tolerance))

    def _is_usable(self, rolled: EpisodeRollout) -> np.ndarray:
        """[N]: the recorded episode lasts until the goal, and its time limit leaves the budget."""
        ends = rolled.terminated[:, 0, : self.steps]
        is_cut = ends.any(1) | rolled.unstable[:, 0]
        if getattr(self.inner, "ends_at_success", False) and rolled.successes is not None:
            is_cut |= rolled.successes[:, 0, : self.steps - 1].any(1)
        if rolled.truncated is not None:
            is_cut |= rolled.truncated[:, 0, :-1].any(1)
        return ~is_cut

    def _usable_keys(self, keys: np.ndarray, split: str, indices: np.ndarray) -> np.ndarray:
        """Each episode's key, drawn again until its recorded episode goes on for long enough."""
        inner, keys = _frameless(self.inner), np.array(keys)
        pending, length = np.ones(len(keys), bool), max(self.steps, self.episode_steps)
        for _ in range(_ATTEMPTS):
            # A compiled simulator would compile again for each smaller batch.
            rows = np.flatnonzero(pending | getattr(inner, "traceable", False))
            starts = sliceable(inner.starts(keys[rows], split, indices[rows], length))
            rolled = inner.rollout(starts.state, starts.expert_actions[:, None])
            pending[rows] &= ~self._is_usable(fetched(rolled._replace(states=None, poses=None)))
            if not pending.any():
                return keys
            for row in np.flatnonzero(pending):
                keys[row] = np.random.default_rng(keys[row]).integers(2**32, size=2)
        raise InputError(
            f"In {_ATTEMPTS} tries, no episode of {self.task.name} went on for {self.steps} steps "
            f"after a start, with {self.episode_steps} left before its time limit. Lower "
            "--goal-steps or --steps, or give a --policy that lasts longer."
        )

    def _drawn(
        self, inner: Any, keys: np.ndarray, split: str, indices: np.ndarray
    ) -> tuple[Starts, Goals]:
        """Each episode's start and goal: from the log, or else by playing the recorded actions."""
        length = max(self.steps, self.episode_steps)
        if split == "test" and getattr(inner, "has_logged_goals", False):
            later = inner.logged_starts(keys, indices, 1, later=self.steps)
            goals = Goals(later.history[:, -1], later.poses[:, -1])
            return inner.starts(keys, split, indices, length), goals
        keys = self._usable_keys(keys, split, indices)
        starts = sliceable(inner.starts(keys, split, indices, length))
        actions = starts.expert_actions[:, None, : self.steps]
        rolled = sliceable(inner.rollout(starts.state, actions))
        return starts, Goals(rolled.states[:, 0, -1], rolled.poses[:, 0, -1].copy())

    def starts(self, keys: np.ndarray, split: str, indices: np.ndarray, horizon: int) -> Starts:
        """The starts, with the recorded actions as the expert's, repeated past their end."""
        starts, goals = self._drawn(self.inner, keys, split, indices)
        steps = np.arange(horizon) % starts.expert_actions.shape[1]
        state = GoalState(starts.state, goals)
        return starts._replace(state=state, expert_actions=starts.expert_actions[:, steps])

    episode_starts = starts

    def _judged(self, simulated: Any, goals: Goals) -> Any:
        """Judge steps by the goal: reaching it earns 1, is a success, and ends the episode."""
        is_reached = self.gaps(simulated.states, goals.states) < 1
        ends = simulated.terminated.astype(bool) | is_reached
        rewards = is_reached.astype(np.float32)
        return simulated._replace(rewards=rewards, terminated=ends, successes=is_reached)

    def rollout(self, state: GoalState, actions: Array) -> EpisodeRollout:
        return self._judged(self.inner.rollout(state.inner, actions), state.goals)

    def advance(self, state: GoalState, actions: Array) -> EpisodeAdvanced:
        moved = self.inner.advance(state.inner, actions)
        return self._judged(moved, state.goals)._replace(state=GoalState(moved.state, state.goals))

    def _random_actions(self, keys: np.ndarray) -> np.ndarray:
        """[N, 1, budget, A] uniformly random actions."""
        spec = self.task.layout.action
        shape = (1, self.episode_steps, spec.size)
        draws = np.stack([np.random.default_rng([*key, 1]).random(shape) for key in keys.tolist()])
        if spec.choices:
            return (draws * np.array(spec.choices)).astype(np.int32)
        return (spec.low + draws * np.subtract(spec.high, spec.low)).astype(np.float32)

    def floors(self, keys: np.ndarray, split: str, indices: np.ndarray) -> Floors:
        """Which of these episodes succeed with no model."""
        blind = self.without_frames
        starts = blind.starts(keys, split, indices, 1)
        is_solved = self.gaps(starts.history[:, -1], starts.state.goals.states) < 1
        rolled = blind.rollout(starts.state, self._random_actions(keys))
        rewards = EpisodeSteps.of(rolled).within(True)[0].rewards
        return fetched(Floors(is_solved, rewards[:, 0].any(1)))
