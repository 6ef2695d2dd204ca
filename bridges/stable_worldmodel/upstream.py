"""Imports parts of the pinned stable-worldmodel without the rest of it."""

import functools
import importlib
import importlib.metadata
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from wamprobe_jax.core.errors import MissingExtraError

PACKAGE, VERSION, EXTRA = "stable_worldmodel", "0.1.1", "stable-worldmodel"
_PASSED_OVER = (
    *("", ".wm", ".envs"),
    *(".envs.two_room", ".envs.pusht", ".envs.dmcontrol", ".envs.ogbench"),
)


def _folder() -> Path:
    try:
        installed = importlib.metadata.distribution(PACKAGE)
    except importlib.metadata.PackageNotFoundError:
        installed = None
    spec = importlib.util.find_spec(PACKAGE)
    if installed is None or installed.version != VERSION or spec is None or spec.origin is None:
        instead = f", not {installed.version}" if installed else ""
        raise MissingExtraError(
            f"This needs stable-worldmodel {VERSION}{instead}. "
            f'In the wamprobe-jax checkout, run: pip install ".[{EXTRA}]"'
        )
    return Path(spec.origin).parent


@functools.cache
def upstream(name: str) -> ModuleType:
    """The module `stable_worldmodel.<name>`, such as `wm.lewm`, `wm.tdmpc2` or `solver`.

    The package's own `__init__` files import torchvision and LanceDB, which neither the models,
    the solvers nor the environments use. They are passed over, and no trace is left in
    `sys.modules`, so a later `import stable_worldmodel` is whole.
    """
    folder = _folder()
    if PACKAGE in sys.modules:
        return importlib.import_module(f"{PACKAGE}.{name}")
    for parent in _PASSED_OVER:
        spec = ModuleSpec(PACKAGE + parent, None, is_package=True)
        spec.submodule_search_locations = [str(folder.joinpath(*parent.split(".")))]
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        if name.startswith("envs."):  # They reach this as an attribute of the package.
            importlib.import_module(f"{PACKAGE}.utils")
        return importlib.import_module(f"{PACKAGE}.{name}")
    finally:
        for loaded in [key for key in sys.modules if key.partition(".")[0] == PACKAGE]:
            del sys.modules[loaded]


def upstream_environment(module: str, *, name: str, extras: str) -> ModuleType:
    """The module `envs.<module>`. If it lacks a dependency, the error names the `extras`."""
    try:
        return upstream(f"envs.{module}")
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"stable-worldmodel's {name} needs the module {error.name}. "
            f'In the wamprobe-jax checkout, run: pip install ".[{extras}]"'
        ) from error
