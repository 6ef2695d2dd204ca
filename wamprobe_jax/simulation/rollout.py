"""Any World as a Simulator: one scan over time, mapped over branches and contexts."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.model import Transition
from wamprobe_jax.core.suite import SPLITS, Array, Resolution
from wamprobe_jax.core.user_code import source_digest
from wamprobe_jax.simulation.draws import normal
from wamprobe_jax.simulation.outcomes import EpisodeSteps
from wamprobe_jax.simulation.simulator import (
    Advanced,
    EpisodeAdvanced,
    EpisodeRollout,
    Rollout,
    Starts,
    State,
    World,
)
from wamprobe_jax.simulation.snapshots import from_bytes, to_bytes, with_plain_keys, with_typed_keys

STEPS_PER_BATCH = 1024 * 8 * 12


class Running(NamedTuple):
    """A world's state with its noise stream, so that a restored state repeats the same noise."""

    world: State
    """It holds only plain arrays: see `with_plain_keys`."""
    noise_key: jax.Array
    time: jax.Array
    is_lost: jax.Array | None = None
    """Where episodes end: true if that was before the start, which makes its branches unstable."""


class Stepped(NamedTuple):
    """The state after one step, and the step's reward and flags if the world gives its own."""

    state: State
    episode: EpisodeSteps | None


def as_key(words: jax.Array) -> jax.Array:
    """Two uint32 words as a key, whichever generator the caller has made JAX's default."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def noise_draws(world: World, state: Running, steps: int) -> jax.Array:
    """[steps, noise_size] draws for the steps that follow `state`."""
    if not world.noise_size:
        return jnp.zeros((steps, 0), jnp.float32)
    times = state.time + jnp.arange(steps, dtype=jnp.int32)
    return normal(state.noise_key, times, world.noise_size)


def _step(world: World, state: State, action: jax.Array, noise: jax.Array) -> Stepped:
    """One step, in whichever form the world returns it."""
    task = world.task
    action = action.astype(np.int32) if task.layout.action.choices else action
    after = world.step(state, action, noise)
    if not isinstance(after, Transition):
        return after if isinstance(after, Stepped) else Stepped(after, None)
    state, reward, terminated = after
    if reward is None and terminated is None:
        return Stepped(state, None)
    if reward is None:
        if task.reward is None:
            raise InputError(
                f"The step of {task.name} ends episodes but has no reward. Return one in its "
                "Transition, or give its task a reward formula."
            )
        reward = task.layout.evaluate(task.reward, world.observe(state), jnp)
    reward = jnp.asarray(reward)
    terminated = jnp.asarray(False if terminated is None else terminated)
    if reward.size != 1 or terminated.size != 1:
        raise InputError(
            f"The step of {task.name} must give one reward and one terminated flag, not arrays "
            f"of shapes {reward.shape} and {terminated.shape}."
        )
    return Stepped(
        state, EpisodeSteps(reward.reshape(()).astype(np.float32), terminated.reshape(()) != 0)
    )


def _changes(before: State, after: State) -> list[Any]:
    """The leaves of `after`, with None for those that a step handed on untouched.

    Scans store only these, since each stored leaf costs a compiled kernel and its memory.
    """
    pairs = zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
    return [None if old is new else new for old, new in pairs]


def _changed(state: State, changes: list[Any]) -> State:
    leaves, structure = jax.tree.flatten(state)
    pairs = zip(leaves, changes, strict=True)
    return jax.tree.unflatten(structure, [old if new is None else new for old, new in pairs])


def _observation_and_pose(world: World, state: State) -> tuple[jax.Array, jax.Array | None]:
    """The pose is None where it is the observation, so that it is not written twice."""
    return world.observe(state), None if world.pose == world.observe else world.pose(state)


def _start(world: World, words: jax.Array, split: str, horizon: int) -> Starts:
    """One context: the lead-in and then the expert, in one scan so that it compiles once."""
    lead = world.history - 1
    first = Running(world.reset(as_key(words), split), ~words, jnp.int32(0))

    def advance(state: State, inputs: tuple[jax.Array, jax.Array]) -> tuple[State, Any]:
        time, noise = inputs
        action = jnp.where(time < lead, world.lead_in(state), world.expert(state))
        after, episode = _step(world, state, action, noise)
        return after, (_changes(after, state), action, episode)

    def look(changes: list[Any]) -> tuple[jax.Array, jax.Array | None, jax.Array]:
        state = _changed(first.world, changes)
        return *_observation_and_pose(world, state), world.visible(state)

    steps = lead + horizon
    inputs = (jnp.arange(steps), noise_draws(world, first, steps))
    changes, actions, episode = jax.lax.scan(advance, first.world, inputs)[1]
    history, poses, visible = jax.vmap(look)(jax.tree.map(lambda x: x[: lead + 1], changes))
    start = _changed(first.world, jax.tree.map(lambda x: x[lead], changes))
    is_lost = None if episode is None else episode.terminated[:lead].any()
    state = Running(with_plain_keys(start), first.noise_key, jnp.int32(lead), is_lost)
    return Starts(
        state, history, visible, actions[:lead], poses, actions[lead:], world.phase(start), None
    )


@functools.partial(jax.jit, static_argnames=("world", "split", "horizon"))
def _starts(world: World, keys: jax.Array, split: str, horizon: int) -> Starts:
    return jax.vmap(lambda words: _start(world, words, split, horizon))(keys)


@functools.partial(jax.jit, static_argnames="world")
def _rollout(world: World, state: Running, actions: jax.Array) -> Any:
    """`rollout`, but with None for poses that are the states."""

    def branch(start: Running, branch_actions: jax.Array) -> tuple[Any, EpisodeSteps | None, Any]:
        # A step carries in the next one's inputs, since XLA's CPU code for arithmetic that also
        # indexes by the step is not vectorised.
        def advance(carry: tuple[State, Any], upcoming: Any) -> tuple[Any, Any]:
            now, inputs = carry
            after, episode = _step(world, now, *inputs)
            if episode is None:
                return (after, upcoming), (_changes(now, after), None, None)
            # An environment's observation may be wide. A product sums it quickest, while in cache.
            seen = _observation_and_pose(world, after)
            total = jnp.matmul(seen[0], jnp.ones_like(seen[0]), precision="highest")
            return (after, upcoming), (seen, episode, total)

        def look(changes: list[Any]) -> tuple[jax.Array, jax.Array | None]:
            return _observation_and_pose(world, _changed(start.world, changes))

        inputs = (branch_actions, noise_draws(world, start, len(branch_actions)))
        first, rest = [x[0] for x in inputs], [jnp.roll(x, -1, 0) for x in inputs]
        stored, episode, sums = jax.lax.scan(advance, (start.world, first), rest)[1]
        return jax.vmap(look)(stored) if episode is None else stored, episode, sums

    if state.is_lost is None:
        rolled = jax.vmap(jax.vmap(branch, in_axes=(None, 0)))(with_typed_keys(state), actions)
    else:
        # A game's step indexes its grids, which a CPU does a tenth quicker along one batch axis.
        rows = actions.shape[:2]
        copies = with_typed_keys(jax.tree.map(lambda x: jnp.repeat(x, rows[1], 0), state))
        flat = jax.vmap(branch)(copies, actions.reshape(-1, *actions.shape[2:]))
        rolled = jax.tree.map(lambda x: x.reshape(*rows, *x.shape[1:]), flat)
    (states, poses), episode, sums = rolled
    # A sum is not finite if any term is not, and it takes a fraction of the time of `all`.
    if episode is None:
        return Rollout(states, poses, ~jnp.isfinite(states.reshape(*states.shape[:2], -1).sum(2)))
    valid = episode.within(True)[1]
    unstable = (valid & ~jnp.isfinite(sums + episode.rewards)).any(2)
    if state.is_lost is not None:
        unstable |= state.is_lost[:, None]
    return EpisodeRollout(states, poses, unstable, *episode)


def rollout(world: World, state: Running, actions: jax.Array) -> Any:
    """Roll [N, K, H, A] actions from N states. The branches of a context share its noise.

    It gives a Rollout, or an EpisodeRollout if the world has its own rewards. It is jitted, and
    works inside a caller's `jit`.
    """
    rolled = _rollout(world, state, actions)
    return rolled._replace(poses=rolled.states) if rolled.poses is None else rolled


@functools.partial(jax.jit, static_argnames="world")
def advance(world: World, state: Running, actions: jax.Array) -> Advanced | EpisodeAdvanced:
    """N states after [N, H, A] actions."""

    def play(start: Running, episode_actions: jax.Array) -> Advanced | EpisodeAdvanced:
        def step(now: State, inputs: tuple[jax.Array, jax.Array]) -> tuple[State, Any]:
            after, episode = _step(world, now, *inputs)
            return after, (world.observe(after), world.visible(after), world.pose(after), episode)

        inputs = (episode_actions, noise_draws(world, start, len(episode_actions)))
        end, (states, visible, poses, episode) = jax.lax.scan(step, start.world, inputs)
        moved = start._replace(world=with_plain_keys(end), time=start.time + len(episode_actions))
        if episode is None:
            return Advanced(moved, states, visible, poses)
        if start.is_lost is not None:
            states = jnp.where(start.is_lost, jnp.nan, states)
        return EpisodeAdvanced(moved, states, visible, poses, *episode)

    return jax.vmap(play)(with_typed_keys(state), actions)


@functools.partial(jax.jit, static_argnames=("world", "horizon"))
def _expert_actions(world: World, state: Running, horizon: int) -> jax.Array:
    def advance(now: State, noise: jax.Array) -> tuple[State, jax.Array]:
        action = world.expert(now)
        return _step(world, now, action, noise).state, action

    return jax.vmap(
        lambda start: jax.lax.scan(advance, start.world, noise_draws(world, start, horizon))[1]
    )(with_typed_keys(state))


@functools.cache
def _state_shapes(world: Any) -> Running:
    """The shapes and types of one context's state."""
    words = jax.ShapeDtypeStruct((2,), np.uint32)
    return jax.eval_shape(lambda key: _start(world, key, "test", 1).state, words)


@functools.partial(jax.jit, static_argnames=("world", "camera", "size"))
def _render(world: World, poses: jax.Array, camera: str, size: Resolution) -> jax.Array:
    flat = poses.reshape(-1, poses.shape[-1])
    frames = jax.vmap(lambda pose: world.render(pose, camera, size))(flat)
    return frames.reshape(*poses.shape[:-1], *frames.shape[1:])


def scenes_of(split: str) -> str:
    """The split that `reset` is given. Two change its draws, and the rest share a program."""
    return split if split in ("ood_object", "ood_layout") else "test"


def _world_starts(
    world: World, keys: np.ndarray, split: str, indices: np.ndarray, horizon: int
) -> Starts:
    starts = _starts(world, keys, scenes_of(split), horizon)._replace(episodes=indices)
    return starts._replace(poses=starts.history) if starts.poses is None else starts


class WorldSimulator:
    """The Simulator of a traceable World."""

    splits: tuple[str, ...] = SPLITS
    traceable = True

    def __init__(self, world: World) -> None:
        self.world: Any = world
        self.task, self.history, self.phases = world.task, world.history, world.phases
        self.cameras, self.tracker = world.cameras, world.tracker
        self.is_noisy = world.noise_size > 0
        self._is_ours = type(world).__module__.startswith("wamprobe_jax.")
        for name in ("branch_rule", "episode_steps", "splits", "has_plain_state"):
            if hasattr(world, name):
                setattr(self, name, getattr(world, name))
        if hasattr(world, "as_observed"):
            self.expert_given = self._expert_given
        if hasattr(world, "at_episode_start"):
            self.episode_starts = functools.partial(_world_starts, world.at_episode_start)

    # Simulators of equal worlds share their compiled episodes.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, WorldSimulator) and other.world == self.world

    def __hash__(self) -> int:
        return hash(self.world)

    @property
    def gives(self) -> tuple[str, ...]:
        """Which of "rewards" and "terminated" the world's step gives.

        Built-in worlds declare it, so that a run with stored traces need trace nothing.
        """
        if self._is_ours:
            return getattr(self.world, "gives", ())
        return () if _state_shapes(self.world).is_lost is None else ("rewards", "terminated")

    @property
    def recipe(self) -> Mapping[str, Any]:
        world = self.world
        return {
            "world": type(world).__name__,
            "version": world.version,
            "parameters": dataclasses.asdict(world),
            "backend": "jax",
            # A user may edit a world and forget its version.
            **({} if self._is_ours else {"source": source_digest([type(world)])}),
        }

    def batch_size(self, branches: int, horizon: int) -> int:
        return min(1024, max(1, STEPS_PER_BATCH // (branches * horizon)))

    def starts(self, keys: np.ndarray, split: str, indices: np.ndarray, horizon: int) -> Starts:
        return _world_starts(self.world, keys, split, indices, horizon)

    def rollout(self, state: Running, actions: Array) -> Rollout:
        return rollout(self.world, state, actions)

    def advance(self, state: Running, actions: Array) -> Advanced | EpisodeAdvanced:
        return advance(self.world, state, actions)

    def expert_actions(self, state: Running, horizon: int) -> Array:
        return _expert_actions(self.world, state, horizon)

    def _expert_given(self, start: Running, observed: Array) -> jax.Array:
        states = jax.vmap(self.world.as_observed)(with_typed_keys(start.world), observed)
        return jax.vmap(self.world.expert)(states)

    def snapshot(self, state: Running) -> np.ndarray:
        return to_bytes(state)

    def restore(self, snapshots: np.ndarray) -> Running:
        return from_bytes(snapshots, _state_shapes(self.world), self.task.name)

    def render(self, poses: Array, camera: str, size: Resolution) -> Array:
        return _render(self.world, poses, camera, size)
