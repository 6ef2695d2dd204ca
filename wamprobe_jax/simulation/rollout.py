"""Any World as a Simulator: one scan over time, mapped over branches and contexts."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import SPLITS, Array, Resolution
from wamprobe_jax.core.user_code import source_digest
from wamprobe_jax.simulation.draws import normal
from wamprobe_jax.simulation.simulator import Advanced, Rollout, Starts, State, World

STEPS_PER_BATCH = 1024 * 8 * 12


class Running(NamedTuple):
    """A world's state with its noise stream, so that a restored state repeats the same noise."""

    world: State
    noise_key: jax.Array
    time: jax.Array


def as_key(words: jax.Array) -> jax.Array:
    """Two uint32 words as a key, whichever generator the caller has made JAX's default."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def noise_draws(world: World, state: Running, steps: int) -> jax.Array:
    """[steps, noise_size] draws for the steps that follow `state`."""
    if not world.noise_size:
        return jnp.zeros((steps, 0), jnp.float32)
    times = state.time + jnp.arange(steps, dtype=jnp.int32)
    return normal(state.noise_key, times, world.noise_size)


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
        after = world.step(state, action, noise)
        return after, (_changes(after, state), action)

    def look(changes: list[Any]) -> tuple[jax.Array, jax.Array | None, jax.Array]:
        state = _changed(first.world, changes)
        return *_observation_and_pose(world, state), world.visible(state)

    steps = lead + horizon
    inputs = (jnp.arange(steps), noise_draws(world, first, steps))
    changes, actions = jax.lax.scan(advance, first.world, inputs)[1]
    history, poses, visible = jax.vmap(look)(jax.tree.map(lambda x: x[: lead + 1], changes))
    start = _changed(first.world, jax.tree.map(lambda x: x[lead], changes))
    state = first._replace(world=start, time=jnp.int32(lead))
    return Starts(
        state, history, visible, actions[:lead], poses, actions[lead:], world.phase(start), None
    )


@functools.partial(jax.jit, static_argnames=("world", "split", "horizon"))
def _starts(world: World, keys: jax.Array, split: str, horizon: int) -> Starts:
    return jax.vmap(lambda words: _start(world, words, split, horizon))(keys)


@functools.partial(jax.jit, static_argnames="world")
def _rollout(world: World, state: Running, actions: jax.Array) -> Rollout:
    def branch(start: Running, own: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        # A step carries in the next one's inputs, since XLA's CPU code for arithmetic that also
        # indexes by the step is not vectorised.
        def advance(carry: tuple[State, Any], upcoming: Any) -> tuple[Any, Any]:
            now, inputs = carry
            after = world.step(now, *inputs)
            return (after, upcoming), _changes(now, after)

        inputs = (own, noise_draws(world, start, len(own)))
        first, rest = [x[0] for x in inputs], [jnp.roll(x, -1, 0) for x in inputs]
        changes = jax.lax.scan(advance, (start.world, first), rest)[1]
        return jax.vmap(lambda now: _observation_and_pose(world, _changed(start.world, now)))(
            changes
        )

    states, poses = jax.vmap(jax.vmap(branch, in_axes=(None, 0)))(state, actions)
    # A sum is not finite if any term is not, and it takes a fraction of the time of `all`.
    return Rollout(states, poses, ~jnp.isfinite(states.reshape(*states.shape[:2], -1).sum(2)))


def rollout(world: World, state: Running, actions: jax.Array) -> Rollout:
    """Roll [N, K, H, A] actions from N states. The branches of a context share its noise.

    It is jitted, and works inside a caller's `jit`.
    """
    rolled = _rollout(world, state, actions)
    return rolled._replace(poses=rolled.states) if rolled.poses is None else rolled


@functools.partial(jax.jit, static_argnames="world")
def _advance(world: World, state: Running, actions: jax.Array) -> Advanced:
    def episode(start: Running, own: jax.Array) -> Advanced:
        def advance(now: State, inputs: tuple[jax.Array, jax.Array]) -> tuple[State, Any]:
            after = world.step(now, *inputs)
            return after, (world.observe(after), world.visible(after), world.pose(after))

        end, seen = jax.lax.scan(advance, start.world, (own, noise_draws(world, start, len(own))))
        return Advanced(start._replace(world=end, time=start.time + len(own)), *seen)

    return jax.vmap(episode)(state, actions)


@functools.partial(jax.jit, static_argnames=("world", "horizon"))
def _expert_actions(world: World, state: Running, horizon: int) -> jax.Array:
    def advance(now: State, noise: jax.Array) -> tuple[State, jax.Array]:
        action = world.expert(now)
        return world.step(now, action, noise), action

    return jax.vmap(
        lambda start: jax.lax.scan(advance, start.world, noise_draws(world, start, horizon))[1]
    )(state)


@functools.partial(jax.jit, static_argnames=("world", "camera", "size"))
def _render(world: World, poses: jax.Array, camera: str, size: Resolution) -> jax.Array:
    flat = poses.reshape(-1, poses.shape[-1])
    frames = jax.vmap(lambda pose: world.render(pose, camera, size))(flat)
    return frames.reshape(*poses.shape[:-1], *frames.shape[1:])


def scenes_of(split: str) -> str:
    """The split that `reset` is given. Two change its draws, and the rest share a program."""
    return split if split in ("ood_object", "ood_layout") else "test"


class WorldSimulator:
    """The Simulator of a traceable World."""

    splits: tuple[str, ...] = SPLITS
    traceable = True

    def __init__(self, world: World) -> None:
        self.world = world
        self.task, self.history, self.phases = world.task, world.history, world.phases
        self.cameras, self.tracker = world.cameras, world.tracker

    # Simulators of equal worlds share their compiled episodes.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, WorldSimulator) and other.world == self.world

    def __hash__(self) -> int:
        return hash(self.world)

    @property
    def recipe(self) -> Mapping[str, Any]:
        world: Any = self.world
        is_ours = type(world).__module__.startswith("wamprobe_jax.")
        return {
            "world": type(world).__name__,
            "version": world.version,
            "parameters": dataclasses.asdict(world),
            "backend": "jax",
            # A user may edit a world and forget its version.
            **({} if is_ours else {"source": source_digest([type(world)])}),
        }

    def batch_size(self, branches: int, horizon: int) -> int:
        return min(1024, max(1, STEPS_PER_BATCH // (branches * horizon)))

    def starts(self, keys: np.ndarray, split: str, indices: np.ndarray, horizon: int) -> Starts:
        starts = _starts(self.world, keys, scenes_of(split), horizon)._replace(episodes=indices)
        return starts._replace(poses=starts.history) if starts.poses is None else starts

    def rollout(self, state: Running, actions: Array) -> Rollout:
        return rollout(self.world, state, actions)

    def advance(self, state: Running, actions: Array) -> Advanced:
        return _advance(self.world, state, actions)

    def expert_actions(self, state: Running, horizon: int) -> Array:
        return _expert_actions(self.world, state, horizon)

    def snapshot(self, state: Running) -> np.ndarray:
        leaves = [np.ascontiguousarray(leaf) for leaf in jax.tree.leaves(state)]
        return np.concatenate([x.reshape(len(x), -1).view(np.uint8) for x in leaves], axis=1)

    @functools.cached_property
    def _template(self) -> Running:
        """The shapes and types of one context's state."""
        words = jax.ShapeDtypeStruct((2,), np.uint32)
        return jax.eval_shape(lambda key: _start(self.world, key, "test", 1).state, words)

    def restore(self, snapshots: np.ndarray) -> Running:
        leaves, structure = jax.tree.flatten(self._template)
        ends = np.cumsum([leaf.size * leaf.dtype.itemsize for leaf in leaves])
        if snapshots.dtype != np.uint8 or snapshots.shape[1:] != (ends[-1],):
            raise InputError(
                f"Snapshots of {self.task.name!r} are [N, {ends[-1]}] uint8, not "
                f"{list(snapshots.shape)} {snapshots.dtype}. Use those that this world made."
            )
        pieces = np.split(snapshots, ends[:-1], axis=1)
        restored = (
            np.ascontiguousarray(piece).view(leaf.dtype).reshape(len(snapshots), *leaf.shape)
            for piece, leaf in zip(pieces, leaves, strict=True)
        )
        return jax.tree.unflatten(structure, restored)

    def render(self, poses: Array, camera: str, size: Resolution) -> Array:
        return _render(self.world, poses, camera, size)
