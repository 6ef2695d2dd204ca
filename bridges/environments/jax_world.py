"""A JAX environment's Dynamics as the part of a World that the shared rollout needs."""

import functools
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.bridges.environments.description import action_spec, field_name
from wamprobe_jax.bridges.environments.jax_libraries import Dynamics
from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.suite import Resolution
from wamprobe_jax.core.task import Task
from wamprobe_jax.programs import draws_random_numbers, program_digest
from wamprobe_jax.simulation.outcomes import EpisodeSteps
from wamprobe_jax.simulation.rollout import Stepped, as_key
from wamprobe_jax.stats.draws import threefry2x32


class Moment(NamedTuple):
    """One step of an episode."""

    state: Any
    """The library's own."""
    observation: Any
    """As the library gave it. Not every environment can make it again from the state."""
    key: jax.Array
    """The episode's two words. The reset takes `fold_in(key, 0)`, and step t `fold_in(key, t)`."""
    time: jax.Array
    """Steps since the reset."""


def fold_in(words: jax.Array, number: jax.Array | int) -> jax.Array:
    """`jax.random.fold_in` on a key's two words, written out so that it fuses."""
    return jnp.stack(threefry2x32(words, jnp.uint32(0), jnp.uint32(number), rounds=20))


def traced(what: str, trace: Callable[[], Any]) -> Any:
    """The result of `trace`, or an error that says whose code JAX could not trace."""
    try:
        return trace()
    except WamprobeError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise InputError(
            f"{what} raised {cause}\nCheck that it runs under jax.jit, for one state, not a batch."
        ) from error


def _key_shape() -> jax.ShapeDtypeStruct:
    return jax.eval_shape(as_key, np.zeros(2, np.uint32))


def _like(shapes: Any, tree: Any) -> Any:
    """The tree with each leaf in the shape and type that `shapes` gives it."""

    def cast(shape: Any, leaf: Any) -> Any:
        is_key = jax.dtypes.issubdtype(shape.dtype, jax.dtypes.prng_key)
        return leaf if is_key else jnp.asarray(leaf).astype(shape.dtype).reshape(shape.shape)

    return jax.tree.map(cast, shapes, tree)


def _widened(first: Any, later: Any) -> jax.ShapeDtypeStruct:
    """The first shape, with a type that holds the values of both."""
    is_same = first.dtype == later.dtype
    return jax.ShapeDtypeStruct(
        first.shape, first.dtype if is_same else jnp.promote_types(first.dtype, later.dtype)
    )


class EnvironmentWorld:
    """A JAX environment as a World. It is traced once, when it is made, and equals only itself."""

    noise_size = 0

    def __init__(self, dynamics: Dynamics, name: str, episode_steps: int | None) -> None:
        self.dynamics = dynamics
        self.action = action_spec(name, **dynamics.action)
        self._action_shape = jax.ShapeDtypeStruct((self.action.size,), self.action.dtype)
        self.task = Task(name, Layout((), self.action))
        limit = dynamics.time_limit
        if episode_steps and limit and episode_steps > limit:
            raise InputError(
                f"{name} stops its episodes after {limit:,} steps, so episode_steps cannot be "
                f"{episode_steps:,}. Raise the limit in its params."
            )
        self.episode_steps = episode_steps or limit or dynamics.usual_length
        self._reset, self._step = jax.jit(dynamics.reset), jax.jit(dynamics.step)
        self._shapes, steps = traced(f"The reset or the step of {name}", self._settled_shapes)
        if any(leaf.size != 1 for leaf in jax.tree.leaves(steps)):
            raise InputError(
                f"A step of {name} must give one reward and one flag for its end, not arrays of "
                f"shapes {steps.rewards.shape} and {steps.terminated.shape}. Give one environment "
                "with one agent, and not a batch."
            )
        self.has_success = steps.successes is not None
        self.observation_shapes = self._shapes[0]
        self._names, self.parts, self.cameras = self._describe_observation()

    def _settled_shapes(self) -> tuple[Any, EpisodeSteps]:
        """The shapes and types that hold at every step, and those of a step's outcome.

        A reset may give the integer 0 where a step gives a float, and a loop needs one type.
        """
        key, action = _key_shape(), self._action_shape
        first = jax.eval_shape(self._reset, key)
        shapes, before = jax.tree.map(_widened, first, first), None
        while shapes != before:
            observation, state, steps = jax.eval_shape(self._step, key, shapes[1], action)
            before, shapes = shapes, jax.tree.map(_widened, shapes, (observation, state))
        return shapes, steps

    def _traced_step(self) -> Any:
        return self._step.trace(_key_shape(), self._shapes[1], self._action_shape)

    @functools.cached_property
    def is_noisy(self) -> bool:
        return draws_random_numbers(self._traced_step().jaxpr)

    @functools.cached_property
    def digests(self) -> tuple[str | None, str | None]:
        """Hashes of the reset's and the step's programs. None for one that calls Python."""
        return program_digest(self._reset.trace(_key_shape())), program_digest(self._traced_step())

    def _describe_observation(self) -> tuple[list[str], dict[str, int], dict[str, Resolution]]:
        """The name of each leaf, the sizes of those that are numbers, and of those that are images.

        A grid such as MinAtar's may have three channels too, so floats need "pixels" in a name.
        """
        names, parts, cameras = [], {}, {}
        for path, leaf in jax.tree.leaves_with_path(self.observation_shapes):
            key = jax.tree_util.keystr(path, simple=True, separator="_")
            is_named = "pixels" in (key or self.dynamics.name).lower()
            is_image = leaf.shape[2:] == (3,) and (leaf.dtype == np.uint8 or is_named)
            names.append(field_name(key or ("pixels" if is_image else "observation")))
            if is_image:
                cameras[names[-1]] = leaf.shape[:2]
            elif leaf.size:
                parts[names[-1]] = leaf.size
        if len(set(names)) < len(names):
            raise InputError(f"Two parts of the observation have one name, among {names}.")
        if not cameras:
            self.pose = self.observe  # type: ignore[method-assign]
        return names, parts, cameras

    def reset(self, words: jax.Array) -> Moment:
        observation, state = _like(self._shapes, self._reset(as_key(fold_in(words, 0))))
        return Moment(state, observation, words, jnp.int32(0))

    def step(self, now: Moment, action: jax.Array, noise: Any = None) -> Stepped:
        time, action = now.time + 1, action.astype(self.action.dtype)
        *after, steps = self._step(as_key(fold_in(now.key, time)), now.state, action)
        observation, state = _like(self._shapes, tuple(after))
        reward, terminated, truncated, success = jax.tree.map(lambda x: x.reshape(()), steps)
        is_late = time >= self.episode_steps
        is_late = is_late if truncated is None else is_late | (truncated != 0)
        episode = EpisodeSteps(reward.astype(np.float32), terminated != 0, is_late, success)
        return Stepped(Moment(state, observation, now.key, time), episode)

    def _leaves(self, now: Moment, names: Container[str]) -> list[jax.Array]:
        pairs = zip(self._names, jax.tree.leaves(now.observation), strict=True)
        return [leaf.ravel() for name, leaf in pairs if name in names]

    def observe(self, now: Moment) -> jax.Array:
        numbers = [leaf.astype(np.float32) for leaf in self._leaves(now, self.parts)]
        return jnp.concatenate(numbers) if numbers else jnp.zeros(0, np.float32)

    def as_observation(self, state: Any, frames: Mapping[str, Any]) -> Any:
        """The library's own form of a [D] state and each camera's frame. Integers are rounded."""
        shapes, structure = jax.tree.flatten(self.observation_shapes)
        leaves, used = [], 0
        for name, leaf in zip(self._names, shapes, strict=True):
            if name in self.cameras:
                values = frames[name] if leaf.dtype == np.uint8 else frames[name] / 255
            else:
                values, used = state[used : used + leaf.size], used + leaf.size
                values = values if jnp.issubdtype(leaf.dtype, jnp.floating) else values.round()
            leaves.append(values.astype(leaf.dtype).reshape(leaf.shape))
        return jax.tree.unflatten(structure, leaves)

    def visible(self, now: Moment) -> jax.Array:
        return jnp.ones(sum(self.parts.values()), bool)

    def pose(self, now: Moment) -> jax.Array:
        """The bytes of its images. Floats run from 0 to 1."""
        images = self._leaves(now, self.cameras)
        levels = (x if x.dtype == np.uint8 else (255.0 * x).round().clip(0, 255) for x in images)
        return jnp.concatenate([level.astype(np.uint8) for level in levels])

    @functools.partial(jax.jit, static_argnames=("self", "camera", "size"))
    def render(self, poses: jax.Array, camera: str, size: Resolution) -> jax.Array:
        """[..., P] poses as [..., height, width, 3] frames."""
        ends = np.cumsum([3 * height * width for height, width in self.cameras.values()])
        pixels = jnp.split(poses, ends[:-1], axis=-1)[list(self.cameras).index(camera)]
        frames = pixels.reshape(*poses.shape[:-1], *self.cameras[camera], 3)
        if tuple(size) != self.cameras[camera]:
            shape = (*poses.shape[:-1], *size, 3)
            frames = jax.image.resize(frames.astype(np.float32), shape, "linear").round()
        return frames.astype(np.uint8)
