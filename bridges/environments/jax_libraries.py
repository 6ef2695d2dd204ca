"""Gymnax, Craftax, Brax and MuJoCo Playground behind one pair of pure functions.

An environment is told by its methods, so a user's own class of the same shape works too.
"""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError, require, unknown_name
from wamprobe_jax.simulation.outcomes import EpisodeSteps

# Brax's own default, for an environment that states no time limit.
DEFAULT_EPISODE_STEPS = 1000
_SUCCESS_KEYS = ("success", "is_success", "reward/success")
_TRAINING_WRAPPERS = ("AutoResetWrapper", "BraxAutoResetWrapper", "VmapWrapper", "EvalWrapper")


class Dynamics(NamedTuple):
    """An environment as pure functions."""

    name: str
    reset: Callable[[jax.Array], tuple[Any, Any]]
    """`key -> observation, state`"""
    step: Callable[[jax.Array, Any, jax.Array], tuple[Any, Any, EpisodeSteps]]
    """`key, state, action[A] -> observation, state, what the step paid and whether it was last`"""
    action: Mapping[str, Any]
    """`low` and `high`, or `choices`."""
    time_limit: int | None
    """The steps after which `step` itself truncates an episode, if it does."""
    usual_length: int
    """The time limit to apply where there is none."""
    settings: Any
    """Plain data that decides its results, beside its code."""
    control_rate: float | None = None
    notes: tuple[str, ...] = ()


def dynamics_of(env: Any, params: Any) -> Dynamics:
    """The Dynamics of any of the four libraries' environments, or of `gymnax.make`'s pair."""
    if isinstance(env, tuple | list) and len(env) == 2:
        env, params = env[0], env[1] if params is None else params
    if isinstance(env, type):
        raise InputError(
            f"from_jax_env needs an environment, not its class. Call {env.__name__}()."
        )
    if hasattr(env, "step_env") and hasattr(env, "reset_env"):
        return _gymnax(env, params)
    if all(hasattr(env, name) for name in ("reset", "step", "action_size")):
        if params is not None:
            raise InputError("params is for Gymnax and Craftax. This environment holds its own.")
        return _brax(env)
    raise InputError(
        "from_jax_env needs an environment of Gymnax or Craftax, with reset_env and step_env, or "
        f"of Brax or MuJoCo Playground, with reset, step and action_size, not {type(env).__name__}."
        " Give a Gymnasium environment to from_gymnasium."
    )


def _layers(env: Any) -> Iterator[Any]:
    """Each wrapper from the outside in, and then the environment."""
    while env is not None:
        yield env
        held = getattr(env, "__dict__", {})
        env = next((held[name] for name in ("env", "_env") if name in held), None)


def _success(*records: Any) -> jax.Array | None:
    """The first flag of success in these `info` or `metrics` mappings, if there is one."""
    flags = (record[key] for record in records for key in _SUCCESS_KEYS if key in (record or ()))
    return next((jnp.asarray(value).max() > 0 for value in flags), None)


def _gymnax_action(name: str, space: Any) -> dict[str, Any]:
    """A Gymnax action space as `low` and `high`, or as `choices`."""
    if hasattr(space, "n"):
        return {"choices": [int(space.n)]}
    if not hasattr(space, "low"):
        raise InputError(
            f"{name} has a {type(space).__name__} action space, and only Discrete and Box are "
            "supported. Subclass it with one of those, and unpack the action in step_env."
        )
    low, high = (np.broadcast_to(x, space.shape).ravel() for x in (space.low, space.high))
    if not jnp.issubdtype(getattr(space, "dtype", float), jnp.integer):
        return {"low": low.tolist(), "high": high.tolist()}
    if low.any():
        raise InputError(f"The whole-number actions of {name} must count from 0, not from {low}.")
    return {"choices": (high + 1).tolist()}


def _has_own_step(layer: Any) -> bool:
    """Whether its `step` may do what `step_env` does not, apart from resetting."""
    for kind in type(layer).__mro__:
        if "step_env" in vars(kind):
            return False
        if "step" in vars(kind) or "reset" in vars(kind):
            return True
    return False


def _is_wrapped(env: Any) -> bool:
    """Whether `step` must be called. A wrapper hands `step_env` on, and so would be skipped."""
    is_wrapped = False
    for layer in _layers(env):
        if not _has_own_step(layer):
            if hasattr(type(layer), "step_env"):
                break
            continue
        is_wrapped = True
        if not (type(layer).__module__.startswith("gymnax.") and hasattr(env, "is_truncated")):
            raise InputError(
                f"{type(layer).__name__} has its own step or reset. It may reset at the end, and "
                "so hide an episode's last observation. Give the environment inside it, or make "
                "the same change in a subclass's step_env and reset_env."
            )
    return is_wrapped


def _gymnax(env: Any, params: Any) -> Dynamics:
    """The Dynamics of a Gymnax or Craftax environment."""
    name, is_wrapped = getattr(env, "name", type(env).__name__), _is_wrapped(env)
    if params is None or isinstance(params, Mapping):
        changes, params = params or {}, env.default_params
        known = getattr(params, "_fields", None) or list(getattr(params, "__dict__", ()))
        for key in changes.keys() - known:
            raise unknown_name(f"parameter of {name}", key, known)
        params = _replaced(params, **changes) if changes else params
    limit_name = "max_timesteps" if hasattr(params, "max_timesteps") else "max_steps_in_episode"
    limit = math.ceil(getattr(params, limit_name, 0)) or None
    space = env.action_space(params)
    says_truncated = hasattr(env, "is_truncated")

    def reset(key: jax.Array) -> tuple[Any, Any]:
        observation, state = (env.reset if is_wrapped else env.reset_env)(key, params)
        return observation, (state, 0)

    def step(key: jax.Array, timed: Any, action: jax.Array) -> tuple[Any, Any, EpisodeSteps]:
        inputs, time = (key, timed[0], action.reshape(getattr(space, "shape", ()))), timed[1] + 1
        if is_wrapped:
            _, state, reward, *_, info = env.step(*inputs, params)
            observation, ends = info["final_observation"], (info["terminated"], info["truncated"])
        else:
            observation, state, reward, done, info = env.step_env(*inputs, params)
            if says_truncated:
                ends = done, env.is_truncated(state, params)
            elif limit_name == "max_timesteps" and hasattr(env, "is_terminal"):
                # Craftax's `done` includes the time limit.
                unlimited = _replaced(params, max_timesteps=np.iinfo(np.int32).max)
                ends = env.is_terminal(state, unlimited), time >= limit
            else:
                is_late = limit is not None and time >= limit
                ends = jnp.logical_and(done, jnp.logical_not(is_late)), is_late
        return observation, (state, time), EpisodeSteps(reward, *ends, _success(info))

    settings = [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(params) if _is_number(leaf)]
    action = _gymnax_action(name, space)
    return Dynamics(name, reset, step, action, limit, DEFAULT_EPISODE_STEPS, repr(settings))


def _is_number(leaf: Any) -> bool:
    return isinstance(leaf, int | float | np.ndarray | np.generic | jax.Array)


def _replaced(params: Any, **changes: Any) -> Any:
    is_tuple = hasattr(params, "_replace")
    return params._replace(**changes) if is_tuple else dataclasses.replace(params, **changes)


def _unwrapped(env: Any) -> tuple[Any, int, int]:
    """The environment without its training wrappers, its episode length and action repeats."""
    config = getattr(env, "_config", None)
    length = getattr(config, "episode_length", DEFAULT_EPISODE_STEPS)
    repeats, kept = getattr(config, "action_repeat", 1), None
    for layer in _layers(env):
        name = type(layer).__name__
        if kept is None and name == "EpisodeWrapper":
            length, repeats = layer.episode_length, layer.action_repeat
        elif kept is None and name in _TRAINING_WRAPPERS:
            continue
        elif name == "GymnaxToBraxWrapper" or any(
            word in name for word in ("AutoReset", "Vmap", "EpisodeWrapper")
        ):
            raise InputError(
                f"{name} resets, limits or batches the environment, and cannot be taken off here. "
                "Give the environment from before that wrapper, with any wrappers of your own."
            )
        elif kept is None:
            kept = layer
    return kept, length, repeats


def _on_mjx_jax(env: Any) -> Any:
    """A copy of a Playground environment that runs on MJX's JAX back end, in place of Warp.

    Warp keeps the contacts of a whole batch in one buffer, so one state cannot be branched.
    """
    warp_model = vars(env).get("_mjx_model")
    if warp_model is not None and not getattr(env._config, "vision", False):
        model = require("mujoco.mjx", extra="playground").put_model(env.mj_model, impl="jax")
        pairs = (
            (value, getattr(on_warp, name))
            for on_jax, on_warp in ((model, warp_model), (model.opt, warp_model.opt))
            for name, value in vars(on_jax).items()
            if isinstance(value, jax.Array)
        )
        if all(np.array_equal(np.ravel(on_jax), np.ravel(on_warp)) for on_jax, on_warp in pairs):
            env = copy.copy(env)
            env._mjx_model = model
            return env
    raise InputError(
        "This environment runs on Warp, whose states cannot be branched one by one. Load it with "
        "config_overrides={'impl': 'jax'}, and without vision."
    )


def _brax(wrapped: Any) -> Dynamics:
    """The Dynamics of a Brax or MuJoCo Playground environment."""
    env, length, repeats = _unwrapped(wrapped)
    name, notes = type(list(_layers(env))[-1]).__name__, []
    if getattr(getattr(getattr(env, "mjx_model", None), "impl", None), "value", None) == "warp":
        env = _on_mjx_jax(env)
        notes.append(f"{name} was loaded for Warp, and ran on MJX's JAX back end.")
    if repeats > 1:
        notes.append(f"Each step of {name} repeats its action {repeats} times, as in training.")

    def reset(key: jax.Array) -> tuple[Any, Any]:
        state = env.reset(key)
        return state.obs, state

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Any, EpisodeSteps]:
        # The state carries its own key, which all branches start from.
        def once(state: Any, _: None = None) -> tuple[Any, Any]:
            state = env.step(state, action)
            records = (getattr(state, name, None) for name in ("info", "metrics"))
            return state, (state.reward, _success(*records))

        repeated = jax.lax.scan(once, state, length=repeats) if repeats > 1 else once(state)
        state, (rewards, successes) = repeated
        success = None if successes is None else successes.any()
        return state.obs, state, EpisodeSteps(jnp.sum(rewards), state.done, None, success)

    # Policies of both libraries end in a tanh, and the environments scale that to their motors.
    action = {"low": [-1.0] * env.action_size, "high": [1.0] * env.action_size}
    rate = 1 / (float(env.dt) * repeats) if hasattr(env, "dt") else None
    rate = rate and float(f"{rate:.6g}")
    settings = [repeats, str(getattr(env, "_config", None))]
    steps = math.ceil(length / repeats)
    return Dynamics(name, reset, step, action, None, steps, settings, rate, tuple(notes))
