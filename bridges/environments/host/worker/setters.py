"""An environment's own ways to get and set its state, by the names that are in common use."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from wamprobe_jax.core.errors import InputError

_OBSERVERS = ("_get_obs", "get_obs", "_get_ob", "compute_observation", "_get_observation")


def _is_mujoco(env: Any) -> bool:
    return hasattr(getattr(env, "data", None), "qpos") and hasattr(env, "set_state")


def built_in_setter(env: Any) -> Callable[[], Any]:
    """A function that sets an unwrapped environment back to its present state."""
    if hasattr(env, "clone_state"):  # The Arcade Learning Environment.
        cloned = env.clone_state(include_rng=True)
        return lambda: env.restore_state(cloned)
    if _is_mujoco(env):
        qpos, qvel = env.data.qpos.copy(), env.data.qvel.copy()
        return lambda: env.set_state(qpos, qvel)
    if hasattr(env, "get_state") and hasattr(env, "set_state"):
        state = copy.deepcopy(env.get_state())
        return lambda: env.set_state(copy.deepcopy(state))
    raise TypeError("it has no get_state and set_state")


def _set_joints(env: Any, stored: Mapping[str, np.ndarray]) -> None:
    model, names = env.model, [name for name in ("qpos", "qvel", "act") if name in stored]
    vector = np.concatenate([np.ravel(stored[name]) for name in names or stored])
    if len(vector) not in (model.nq + model.nv, model.nq + model.nv + model.na):
        raise InputError(
            f"A stored state has {len(vector)} numbers, and the environment has {model.nq} in qpos "
            f"and {model.nv} in qvel. Name those columns with columns=, or give set_state."
        )
    qpos, qvel, act = np.split(vector.astype(float), [model.nq, model.nq + model.nv])
    env.data.act[: len(act)] = act
    env.set_state(qpos, qvel)


def set_stored(env: Any, stored: Any) -> None:
    """Put an unwrapped environment in a state from a log: one array, or a mapping of them."""
    setter = getattr(env, "set_state", None) or getattr(env, "_set_state", None)
    if _is_mujoco(env):
        _set_joints(env, stored if isinstance(stored, Mapping) else {"state": stored})
    elif setter:
        setter(stored)
    elif hasattr(env, "state") and np.shape(env.state) == np.shape(stored):
        env.state = stored.astype(np.asarray(env.state).dtype)
    else:
        raise InputError(
            f"{type(env).__name__} has no set_state that a stored state could go to. Give "
            "set_state=lambda env, state: ..., or log each episode's reset seed."
        )


def observer(env: Any, observation: Any) -> Callable[[], Any] | None:
    """A function that observes an unwrapped environment, if one gives this, its `observation`."""
    candidates = [getattr(env, name) for name in _OBSERVERS if hasattr(env, name)]
    if isinstance(observation, np.ndarray) and hasattr(env, "state"):
        candidates.append(lambda: np.array(env.state, observation.dtype))
    for candidate in candidates:
        try:
            if data_equivalence(candidate(), observation):
                return candidate
        except (TypeError, ValueError):  # It takes arguments, or the state is no array.
            continue
    return None
