"""Gymnax, Craftax, Brax and Playground environments as Simulators that stay on the device."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from wamprobe_jax.bridges.environments import jax_episodes
from wamprobe_jax.bridges.environments.base import Environment, Options, Survey
from wamprobe_jax.bridges.environments.jax_libraries import dynamics_of
from wamprobe_jax.bridges.environments.jax_policies import Behaviour
from wamprobe_jax.bridges.environments.jax_world import EnvironmentWorld
from wamprobe_jax.core.errors import InputError, require, unknown_name
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.limits import MAX_EPISODE_STEPS, check_range
from wamprobe_jax.core.suite import Array, Resolution
from wamprobe_jax.placement import devices
from wamprobe_jax.simulation import rollout, snapshots
from wamprobe_jax.simulation.rollout import Running
from wamprobe_jax.simulation.simulator import Starts

# The states that one batch's branches pass through. A CPU wants its cache, and a GPU filling.
_CPU_BATCH_BYTES, _DEVICE_BATCH_BYTES, _MOST_CONTEXTS = 2**24, 2**30, 1024


@dataclasses.dataclass(frozen=True)
class JaxOptions(Options):
    """The options of a JAX environment. docs/reference/environments.md describes these two."""

    params: Any = None
    episode_steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.episode_steps is not None:
            check_range("episode_steps", self.episode_steps, 1, MAX_EPISODE_STEPS)


class JaxEnvironment(Environment):
    """A JAX environment as a Simulator, with a copy of its policy's present weights."""

    traceable = is_one_program = True

    def __init__(self, world: EnvironmentWorld, behaviour: Behaviour, options: Options) -> None:
        super().__init__(world.dynamics.name, options)
        self._world: Any = world
        self._behaviour, self._latest = behaviour, self
        self.episode_steps = world.episode_steps
        self.as_observation, self.observed_cameras = world.as_observation, tuple(world.cameras)

    # Equal ones share their compiled programs.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, JaxEnvironment) and other._identity == self._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self._world, self._behaviour, self.history

    def refreshed(self) -> "JaxEnvironment":
        """This environment with the weights that the policy has now. Each run begins with this."""
        behaviour = Behaviour(self._world, self.options.policy)
        if behaviour == self._behaviour:
            return self
        if behaviour != self._latest._behaviour:
            self._latest = JaxEnvironment(self._world, behaviour, self.options)
        return self._latest.with_history(self.history)

    @functools.cached_property
    def _played(self) -> jax_episodes.Played:
        return jax_episodes.played(self._world, self._behaviour)

    @property
    def survey(self) -> Survey:
        world, (observations, actions, rewards, _) = self._world, self._played
        steps, dynamics = (observations, actions, rewards), world.dynamics
        return Survey(
            world.parts, dynamics.action, *steps, world.has_success, dynamics.control_rate
        )

    @property
    def cameras(self) -> Mapping[str, Resolution]:
        return self._world.cameras

    @property
    def recipe(self) -> Mapping[str, Any]:
        return {
            **super().recipe,
            "backend": "jax",
            "episode_steps": self.episode_steps,
            "settings": digest(self._world.dynamics.settings),
            "code": self._world.digests,
            "policy": None if self._behaviour.calls_python else self._behaviour.digest,
        }

    @property
    def doubts(self) -> tuple[str, ...]:
        calls = {"code": None in self._world.digests, "policy": self._behaviour.calls_python}
        unhashed = (
            self._unhashed(what, "it calls back to Python") for what in calls if calls[what]
        )
        return (*super().doubts, *unhashed)

    @property
    def is_noisy(self) -> bool:
        return self._world.is_noisy

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self._world.dynamics.notes, *self.doubts)

    @functools.cached_property
    def _state_shapes(self) -> Running:
        return jax_episodes.state_shapes(self._world)

    def batch_size(self, branches: int, horizon: int) -> int:
        size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self._state_shapes))
        budget = _CPU_BATCH_BYTES if devices()[0].platform == "cpu" else _DEVICE_BATCH_BYTES
        fits = budget / (size * (branches * horizon + self.history))
        return min(_MOST_CONTEXTS, 2 ** max(0, math.floor(math.log2(fits))))

    def starts(self, keys: np.ndarray, split: str, indices: np.ndarray, horizon: int) -> Starts:
        lengths = self._played.lengths
        if np.mean(lengths >= self.history) < jax_episodes.LEAST_LONG_SHARE:
            raise InputError(
                f"Episodes of {self.name} are too short for a history of {self.history} steps: "
                f"half end within {np.median(lengths):.0f}. Lower history, or give a policy that "
                "lasts longer."
            )
        contexts = jax_episodes.starts(
            keys, world=self._world, act=self._behaviour, history=self.history, horizon=horizon
        )
        return contexts._replace(episodes=indices)

    def episode_starts(
        self, keys: np.ndarray, split: str, indices: np.ndarray, horizon: int
    ) -> Starts:
        contexts = jax_episodes.resets(
            keys, world=self._world, act=self._behaviour, horizon=horizon
        )
        return contexts._replace(episodes=indices)

    def rollout(self, state: Running, actions: Array) -> Any:
        return rollout.rollout(self._world, state, actions)

    def advance(self, state: Running, actions: Array) -> Any:
        return rollout.advance(self._world, state, actions)

    def expert_actions(self, state: Running, horizon: int) -> Array:
        return jax_episodes.next_actions(
            state, world=self._world, act=self._behaviour, horizon=horizon
        )

    def snapshot(self, state: Running) -> np.ndarray:
        return snapshots.to_bytes(state)

    def restore(self, stored: np.ndarray) -> Running:
        return snapshots.from_bytes(stored, self._state_shapes, self.name)

    def render(self, poses: Array, camera: str, size: Resolution) -> Array:
        if camera not in self.cameras:
            raise unknown_name(f"camera of {self.name}", camera, self.cameras)
        return self._world.render(poses, camera, tuple(size))


def from_jax_env(env: Any, **options: Any) -> JaxEnvironment:
    """A Gymnax, Craftax, Brax or MuJoCo Playground environment as a benchmark.

    Args:
        env: The environment, or the pair that `gymnax.make` returns.
        options: Those of every environment, where `policy` is a JAX function of the observation
            and, if it takes one, a key. Also `params`, for Gymnax and Craftax, and
            `episode_steps`, a time limit.
    """
    chosen = JaxOptions.of(options)
    dynamics = dynamics_of(env, chosen.params)
    world = EnvironmentWorld(dynamics, chosen.name or dynamics.name, chosen.episode_steps)
    return JaxEnvironment(world, Behaviour(world, chosen.policy), chosen)


def gymnax_source(id: str, **options: Any) -> JaxEnvironment:
    """The benchmark `gymnax:ID`."""
    gymnax = require("gymnax", extra="gymnax")
    if id not in gymnax.registered_envs:
        raise unknown_name("Gymnax environment", id, gymnax.registered_envs)
    return from_jax_env(gymnax.make(id)[0], **{"name": id, **options})


def playground_source(id: str, **options: Any) -> JaxEnvironment:
    """The benchmark `playground:ID`, whose `params` override its config."""
    registry = require("mujoco_playground", extra="playground").registry
    if id not in registry.ALL_ENVS:
        raise unknown_name("MuJoCo Playground environment", id, registry.ALL_ENVS)
    overrides, known = options.pop("params", None) or {}, registry.get_default_config(id)
    if not isinstance(overrides, Mapping):
        raise InputError(f"params must map keys of the config of {id} to their values.")
    for key in (key for key in overrides if key.partition(".")[0] not in known):
        raise unknown_name(f"parameter of {id}", key, known)
    env = registry.load(id, config_overrides={"impl": "jax", **overrides})
    return from_jax_env(env, **{"name": id, **options})
