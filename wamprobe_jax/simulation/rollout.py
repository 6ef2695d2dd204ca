"""Any World as a Simulator: one scan over time, mapped over branches and contexts."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.suite import SPLITS, Array, Resolution
from wamprobe_jax.simulation.simulator import Rollout, Starts, State, World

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
        return jnp.zeros((steps, 0))

    def draw(time: jax.Array) -> jax.Array:
        key = jax.random.fold_in(as_key(state.noise_key), time)
        return jax.random.normal(key, (world.noise_size,), jnp.float32)

    return jax.vmap(draw)(state.time + jnp.arange(steps, dtype=jnp.int32))


def _start(world: World, words: jax.Array, split: str, horizon: int) -> Starts:
    """One context: the lead-in and then the expert, in one scan so that it compiles once."""
    lead = world.history - 1
    first = Running(world.reset(as_key(words), split), ~words, jnp.int32(0))

    def advance(states: Any, inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
        (state, start), (time, noise) = states, inputs
        start = jax.tree.map(lambda now, kept: jnp.where(time == lead, now, kept), state, start)
        action = jnp.where(time < lead, world.lead_in(state), world.expert(state))
        seen = (world.observe(state), world.visible(state), world.pose(state))
        return (world.step(state, action, noise), start), (seen, action)

    steps = lead + horizon
    inputs = (jnp.arange(steps), noise_draws(world, first, steps))
    (_, start), (seen, actions) = jax.lax.scan(advance, (first.world, first.world), inputs)
    history, visible, poses = (array[: lead + 1] for array in seen)
    state = first._replace(world=start, time=jnp.int32(lead))
    return Starts(
        state, history, visible, actions[:lead], poses, actions[lead:], world.phase(start), None
    )


@functools.partial(jax.jit, static_argnames=("world", "split", "horizon"))
def _starts(world: World, keys: jax.Array, split: str, horizon: int) -> Starts:
    return jax.vmap(lambda words: _start(world, words, split, horizon))(keys)


@functools.partial(jax.jit, static_argnames="world")
def rollout(world: World, state: Running, actions: jax.Array) -> Rollout:
    """Roll [N, K, H, A] actions from N states. The branches of a context share its noise."""

    def context(start: Running, branches: jax.Array) -> tuple[jax.Array, jax.Array]:
        noise = noise_draws(world, start, branches.shape[1])

        def advance(now: State, inputs: tuple[jax.Array, jax.Array]) -> tuple[State, Any]:
            after = world.step(now, *inputs)
            return after, (world.observe(after), world.pose(after))

        return jax.vmap(lambda own: jax.lax.scan(advance, start.world, (own, noise))[1])(branches)

    states, poses = jax.vmap(context)(state, actions)
    return Rollout(states, poses, ~jnp.isfinite(states).all((2, 3)))


@functools.partial(jax.jit, static_argnames=("world", "camera", "size"))
def _render(world: World, poses: jax.Array, camera: str, size: Resolution) -> jax.Array:
    flat = poses.reshape(-1, poses.shape[-1])
    frames = jax.vmap(lambda pose: world.render(pose, camera, size))(flat)
    return frames.reshape(*poses.shape[:-1], *frames.shape[1:])


class WorldSimulator:
    """The Simulator of a traceable World."""

    splits: tuple[str, ...] = SPLITS

    def __init__(self, world: World) -> None:
        self.world = world
        self.task, self.history, self.phases = world.task, world.history, world.phases
        self.cameras, self.tracker = world.cameras, world.tracker

    @property
    def recipe(self) -> Mapping[str, Any]:
        world: Any = self.world
        return {
            "world": type(world).__name__,
            "version": world.version,
            "parameters": dataclasses.asdict(world),
            "backend": "jax",
        }

    def batch_size(self, branches: int, horizon: int) -> int:
        return min(1024, max(1, STEPS_PER_BATCH // (branches * horizon)))

    def starts(self, keys: np.ndarray, split: str, indices: np.ndarray, horizon: int) -> Starts:
        # Only these splits change what `reset` draws, so the others share one compiled program.
        scenes = split if split in ("ood_object", "ood_layout") else "test"
        return _starts(self.world, keys, scenes, horizon)._replace(episodes=indices)

    def rollout(self, state: Running, actions: Array) -> Rollout:
        return rollout(self.world, state, actions)

    def snapshot(self, state: Running) -> np.ndarray:
        leaves = [np.ascontiguousarray(leaf) for leaf in jax.tree.leaves(state)]
        return np.concatenate([x.reshape(len(x), -1).view(np.uint8) for x in leaves], axis=1)

    def restore(self, snapshots: np.ndarray) -> Running:
        words = jax.ShapeDtypeStruct((2,), np.uint32)
        template = jax.eval_shape(lambda key: _start(self.world, key, "test", 1).state, words)
        leaves, structure = jax.tree.flatten(template)
        ends = np.cumsum([leaf.size * leaf.dtype.itemsize for leaf in leaves])
        pieces = np.split(snapshots, ends[:-1], axis=1)
        return structure.unflatten(
            np.ascontiguousarray(piece).view(leaf.dtype).reshape(len(snapshots), *leaf.shape)
            for piece, leaf in zip(pieces, leaves, strict=True)
        )

    def render(self, poses: Array, camera: str, size: Resolution) -> Array:
        return _render(self.world, poses, camera, size)
