"""Makes a Gymnasium environment from its id, or says what to install."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium

from wamprobe_jax.core.errors import InputError, MissingExtraError

# Namespaces that are not the name of the module that registers them.
_MODULES = {"ALE": "ale_py"}


def _registered(name: str) -> Any:
    """The EnvSpec of an id, once the package that registers it is imported.

    `gym_pusht/PushT-v0` is registered by importing gym_pusht, which `gymnasium.make` omits.
    """
    module, _, plain = name.rpartition(":")
    namespace = plain.rpartition("/")[0]
    if not module and namespace and plain not in gymnasium.registry:
        known = {spec.namespace for spec in gymnasium.registry.values()}
        home = _MODULES.get(namespace, namespace)
        package = home.replace("_", "-") if namespace in _MODULES else home
        if home.isidentifier() and importlib.util.find_spec(home):
            module = home
        elif namespace not in known:
            raise MissingExtraError(
                f"{sys.executable} has no package {package} to register {name}. Install it, "
                f"name the module that registers it, as in my_module:{name}, or give the Python "
                "that has it as python=."
            )
    if module:
        importlib.import_module(module)
    return gymnasium.registry.get(plain, plain)


def make_registered(name: Any, keywords: Mapping[str, Any], render: Any) -> Any:
    """Make the environment of an id or an EnvSpec."""
    try:
        spec = _registered(name) if isinstance(name, str) else name
        defaults: dict[str, Any] = {"disable_env_checker": True}
        if render:
            defaults["render_mode"] = "rgb_array"
        if render and str(getattr(spec, "entry_point", "")).startswith("gymnasium.envs.mujoco"):
            defaults["height"], defaults["width"] = (
                (render,) * 2 if isinstance(render, int) else render
            )
        return gymnasium.make(spec, **{**defaults, **keywords})
    except gymnasium.error.DependencyNotInstalled as error:
        raise MissingExtraError(f"{sys.executable} lacks a package: {error}") from error
    except (gymnasium.error.Error, TypeError) as error:
        hint = " If a package registers it, name that first, as in my_module:ID."
        hint = hint if isinstance(error, gymnasium.error.UnregisteredEnv) else ""
        raise InputError(
            f"Gymnasium cannot make {getattr(name, 'id', name)}: {error}{hint}"
        ) from error
