"""What decides an environment's results, including in states that no survey reaches."""

import importlib.metadata
import sys
from typing import Any

from gymnasium.envs.registration import load_env_creator

from wamprobe_jax.bridges.environments.host.fingerprints import fingerprint, is_library
from wamprobe_jax.bridges.environments.host.worker.instance import Instance


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return str(getattr(sys.modules.get(package), "__version__", "")) or None


def _packages(makers: list[Any]) -> dict[str, str]:
    """The versions of the installed packages that define these functions and classes."""
    owners = (base for maker in makers for base in getattr(maker, "__mro__", [maker]))
    homes = filter(is_library, (getattr(maker, "__module__", None) for maker in owners))
    names = {str(home).partition(".")[0] for home in homes} - {"wamprobe_jax"}
    versions = {name: _version(name) for name in sorted(names - sys.stdlib_module_names)}
    return {name: version for name, version in versions.items() if version}


def identify(instance: Instance) -> dict[str, Any]:
    """Hashes of the code and arguments of a new instance, its packages and its first frame."""
    layers, (source, keywords) = list(instance.layers()), instance.code.given
    inner = layers[-1]
    entry = getattr(inner.spec, "entry_point", None)
    makers = [source, load_env_creator(entry) if isinstance(entry, str) else entry]
    makers += map(type, layers)
    # Gymnasium's wrappers record their arguments.
    arguments = [keywords, getattr(inner.spec, "kwargs", None)]
    arguments += (vars(layer).get("_saved_kwargs") for layer in layers)
    in_order = [sorted((given or {}).items()) for given in arguments]
    # MuJoCo's model, which dm_control wraps.
    model = getattr(inner, "model", None)
    engines = [type(model), type(getattr(model, "ptr", None))]
    return {
        "code": fingerprint([makers, in_order], trusts_files=True),
        "setter": fingerprint(instance.code.set_state, trusts_files=True),
        "packages": _packages(makers + engines),
        "frame": instance.first_frame,
    }
