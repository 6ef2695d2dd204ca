"""How a worker is started, and how the user's code gets there."""

import ctypes.util
import dataclasses
import os
import pkgutil
import shutil
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wamprobe_jax.bridges.environments.host.fingerprints import is_installed
from wamprobe_jax.bridges.environments.host.messages import Setup
from wamprobe_jax.bridges.environments.host.options import HostOptions
from wamprobe_jax.bridges.workers.pool import Launch
from wamprobe_jax.core.errors import InputError, require
from wamprobe_jax.core.paths import expanded

SUCCESS_KEYS = ("is_success", "success")


def _unimportable_modules() -> Iterator[types.ModuleType]:
    """The modules that were run from a file, as in `file.py:object`, which no worker imports."""
    for name, module in list(sys.modules.items()):
        file, top = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
        is_users = isinstance(file, str) and not is_installed(file) and module.__name__ == name
        if is_users and top != "wamprobe_jax":
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            if not any(finder.find_spec(top, None) for finder in finders):
                yield module


def _pickled(code: Any) -> bytes:
    """Pickle the user's code, with its lambdas and whatever a script or a notebook defines."""
    cloudpickle = require("cloudpickle", extra="gymnasium")
    known = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in _unimportable_modules() if module.__name__ not in known]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(code, protocol=4)
    except Exception as error:
        raise InputError(
            f"The environment cannot be sent to a worker: {error}. Make what it needs inside the "
            "function, and not before it."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _as_registered_here(name: str) -> Any:
    """The EnvSpec of an id that is registered in this process, since a worker may not know it."""
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(name)
    if spec is None:
        return name
    if str(spec.entry_point).startswith("__main__:"):
        return dataclasses.replace(spec, entry_point=pkgutil.resolve_name(spec.entry_point))
    return spec


def _python(given: str | Path | None) -> str:
    if given is None:
        return sys.executable
    path = expanded(given)
    inside = path / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not (executable := shutil.which(inside if path.is_dir() else path)):
        raise InputError(f"There is no Python at {given}. Correct the option python.")
    # Not resolved: a virtual environment's Python is a link that leads out of it.
    return str(Path(executable).absolute())


def _graphics(source: Any, options: HostOptions) -> dict[str, str]:
    """Environment variables to render without a screen. Mesa's threads would not survive a fork."""
    variables = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "LP_NUM_THREADS": "0"}
    if not options.render and isinstance(source, tuple):
        return variables | {"MUJOCO_GL": "disable"}
    # Even without `render`, a Gymnasium environment may render its observations.
    libraries = ("EGL", "OSMesa") if sys.platform == "linux" else ()
    library = next(filter(ctypes.util.find_library, libraries), None)
    return variables | ({"MUJOCO_GL": library.lower()} if library else {})


def launch_of(source: Any, options: HostOptions) -> Launch:
    """How to start a worker for `source`: an id, a function, or dm_control's domain and task."""
    python, variables = _python(options.python), _graphics(source, options)
    folders = [str(Path(folder).absolute()) for folder in sys.path]
    if options.python is None:
        variables["PYTHONPATH"] = os.pathsep.join(folders)
        source = _as_registered_here(source) if isinstance(source, str) else source
    pickled = _pickled((source, dict(options.make), options.get_state, options.set_state))
    setup = Setup(
        pickled,
        sys.version_info[:2] if b"_make_function" in pickled else None,
        [folder for folder in folders if not is_installed(folder)] if options.python else [],
        options.render_size,
        (options.success,) if options.success else SUCCESS_KEYS,
        options.restore_tolerance,
    )
    return Launch(
        "environment's",
        python,
        "wamprobe_jax.bridges.environments.host.worker.server",
        remedy="Check that it has Gymnasium, and that the environment runs there by itself.",
        variables=variables,
        greeting={"operation": "setup", "calls": setup},
    )
