"""The two levels at which physics plugs in: a World of pure functions, and a batched Simulator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from wamprobe_jax.core.suite import Array, Resolution
from wamprobe_jax.core.task import Task

State = Any


class World(Protocol):
    """Pure functions of one pytree state. A world knows nothing of batches, models or metrics.

    Implement it as a frozen dataclass: it is a static argument of jitted functions, and its
    fields, with `version`, identify the suites that it makes. It may have a Simulator's
    `branch_rule`, `episode_steps`, `splits` and `has_plain_state`. If its `reset` lands in the
    middle of an episode, `at_episode_start` is the world that closed-loop episodes begin in.
    """

    @property
    def task(self) -> Task: ...
    @property
    def version(self) -> int: ...
    @property
    def history(self) -> int:
        """Observed steps, counting the start."""
        ...

    @property
    def noise_size(self) -> int:
        """Standard normal draws that one step takes; 0 for deterministic dynamics."""
        ...

    @property
    def phases(self) -> tuple[str, ...]: ...
    @property
    def cameras(self) -> Mapping[str, Resolution]: ...
    @property
    def tracker(self) -> str | None:
        """Import path of `f(task) -> tracker` for its frames."""
        ...

    def reset(self, key: jax.Array, split: str) -> State:
        """The oldest observed state. `lead_in` acts from there until the start."""
        ...

    def step(self, state: State, action: jax.Array, noise: jax.Array) -> State:
        """The next state, or a Transition with the step's reward and whether it is the last."""
        ...

    def observe(self, state: State) -> jax.Array:
        """[D] in the task's layout, with nothing hidden."""
        ...

    def visible(self, state: State) -> jax.Array:
        """[D] booleans: which of those a model may see."""
        ...

    def lead_in(self, state: State) -> jax.Array: ...
    def expert(self, state: State) -> jax.Array: ...
    def phase(self, state: State) -> jax.Array:
        """An index into `phases`."""
        ...

    def pose(self, state: State) -> jax.Array:
        """[P]: all that `render` needs. `pose = observe` in the class saves storing both."""
        ...

    def render(self, pose: jax.Array, camera: str, size: Resolution) -> jax.Array:
        """Draw a pose as [height, width, 3] uint8."""
        ...


class Starts(NamedTuple):
    """N restorable states, with what led to them and what the expert does next."""

    state: State
    history: Array
    """[N, T, D] with nothing hidden. The last step is the start."""
    visible: Array
    past_actions: Array
    poses: Array
    """[N, T, P]"""
    expert_actions: Array
    """[N, H, A]"""
    phases: Array
    """[N] indices into the simulator's `phases`."""
    episodes: Array
    """[N] integers."""
    instructions: np.ndarray | None = None
    """[N] text, where it is not the task's."""


class Rollout(NamedTuple):
    """What K branches of H actions led to, from each of N states."""

    states: Array
    """[N, K, H, D]"""
    poses: Array
    """[N, K, H, P]"""
    unstable: Array
    """[N, K]"""


class EpisodeRollout(NamedTuple):
    """A Rollout from a simulator that has its own rewards, and whose episodes end."""

    states: Array
    poses: Array
    unstable: Array
    rewards: Array
    """[N, K, H]"""
    terminated: Array
    """[N, K, H]: true at the step that ends the episode. Later steps may hold anything."""
    truncated: Array | None = None
    """[N, K, H]: true at the step after which a time limit stops the episode."""
    successes: Array | None = None
    """[N, K, H]: the simulator's own flag. A branch succeeds if any of its steps does."""


class Advanced(NamedTuple):
    """N states after H actions, with what each step showed. NaN once a simulation is unstable."""

    state: State
    states: Array
    """[N, H, D] with nothing hidden."""
    visible: Array
    poses: Array
    """[N, H, P]"""


class EpisodeAdvanced(NamedTuple):
    """Advanced, with [N, H] arrays as in an EpisodeRollout.

    An episode that has ended may be advanced again, and may then give anything.
    """

    state: State
    states: Array
    visible: Array
    poses: Array
    rewards: Array
    terminated: Array
    truncated: Array | None = None
    successes: Array | None = None


@dataclass(frozen=True)
class BranchRule:
    """Branches for an environment, whose actions need not be an arm's motions.

    With a `spread` they lie around the `expert_actions` of its starts, and without one they are
    random. A `function` gives them itself: `(rng, observation[D], actions[H, A], K) -> [K, H, A]`.
    """

    spread: float | None = None
    function: Callable[..., Any] | None = None


class Simulator(Protocol):
    """Batched physics for one task, on the device, on the host or in another process.

    Closed-loop runs also need `advance(state, actions[N, H, A]) -> Advanced`. They use these
    where a simulator has them: `expert_actions(state, horizon) -> [N, H, A]`; `traceable`, true if
    both and `rollout` work inside `jax.jit`; `episode_steps`, the default time limit; and
    `contexts_per_episode`, where only every so many contexts begin an episode.

    All of these are optional too:
        gives: Which of "rewards", "terminated" and "successes" are its own. With any, `rollout`
            gives an EpisodeRollout, and `advance` an EpisodeAdvanced.
        branch_rule: A BranchRule, in place of the families that are made for an arm.
        episode_starts: As `starts`, but at the reset, where closed-loop episodes begin.
        reset_starts: The same for policy routing alone, with the scene drawn from the keys.
        origins: `(state) -> [N]` labels, where states with one label are slow to step in turn.
        in_closed_loop: Itself, but without the stored starts and actions that episodes do not use.
        poses_are_frames: True if its poses are frames, which episodes do not store.
        has_behaviour: False if its `expert_actions` are only random.
        has_expert: False if the `expert_actions` of its starts are only searched for.
        expert_actions_after: `(state, actions[N, K, H, A], horizon) -> [N, K, horizon, A]`, where
            that is quicker than to `advance` copies of a state and ask for `expert_actions`.
        with_history: `(steps) -> Simulator`, whose starts have at least so many observed steps.
        max_contexts: `(split) -> int | None`, where its starts are stored.
        takes_any_batch: True if no result depends on the batch, so the last need not be filled.
        is_one_program: True if `starts` can be traced too, and equal simulators trace alike.
        without_frames: Itself, but with a `rollout` that is quicker and gives no usable poses.
        refreshed: `() -> Simulator` with its policy's present weights, for a run that begins.
        has_plain_state: True if its state is a pytree of [N, ...] arrays, in which a setting can
            be changed. That of a `traceable` one is.
        compiled_settings: The fields that its state only records, and cannot change.
        expert_given: `(starts' state, observed[N, D]) -> [N, A]` in JAX: its expert as a policy.
        as_observation: `(state[D], frames) -> observation` in the form that its policies take,
            where `frames` has one for each of its `observed_cameras`.
        own_actions: The form of its policies' actions, where that is not the layout's.
        probe_contexts: The training contexts that probes are fitted on, if fewer than usual.
        frame_skip: The steps between its usual models' frames. Default horizons are multiples.
        for_goals: `(steps, budget, seed) -> Simulator` for `control/goals.py`. If that one
            `has_logged_goals`, its `logged_starts` can lie so many steps `later` too.
        goal_criterion: A GoalCriterion, for goals from data.
        ends_at_success: True if the episodes of its datasets stop at their first success.
        notes: Sentences for its results, such as how it restores a state.
    """

    @property
    def task(self) -> Task: ...
    @property
    def recipe(self) -> Mapping[str, Any]:
        """Plain data that decides its results: version, parameters and back end."""
        ...

    @property
    def splits(self) -> tuple[str, ...]: ...
    @property
    def history(self) -> int: ...
    @property
    def phases(self) -> tuple[str, ...]: ...
    @property
    def cameras(self) -> Mapping[str, Resolution]: ...
    @property
    def tracker(self) -> str | None: ...

    def batch_size(self, branches: int, horizon: int) -> int:
        """Contexts in each call. It never follows the suite's size, which could change results."""
        ...

    def starts(self, keys: np.ndarray, split: str, indices: np.ndarray, horizon: int) -> Starts:
        """Contexts `indices` of a split. `keys` are their [N, 2] uint32 random keys."""
        ...

    def rollout(self, state: State, actions: Array) -> Rollout:
        """Run [N, K, H, A] actions from N states, which stay as they are."""
        ...

    def snapshot(self, state: State) -> np.ndarray:
        """N states as [N, bytes] uint8."""
        ...

    def restore(self, snapshots: np.ndarray) -> State: ...
    def render(self, poses: Array, camera: str, size: Resolution) -> Array:
        """[..., P] poses as [..., height, width, 3] uint8."""
        ...
