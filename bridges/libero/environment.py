"""Finds LIBERO's environment and assets. It needs only the standard library."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from wamprobe_jax.core.errors import InputError, MissingExtraError
from wamprobe_jax.core.paths import expanded

PYTHON_VARIABLE, ASSETS_VARIABLE = "WAMPROBE_LIBERO_PYTHON", "WAMPROBE_LIBERO_ASSETS"
INSTALL_COMMAND = "python -m wamprobe_jax.bridges.libero.install"
ASSET_FOLDERS = (
    "articulated_objects",
    "scenes",
    "stable_hope_objects",
    "stable_scanned_objects",
    "textures",
    "turbosquid_objects",
)


def default_folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache, "wamprobe-jax", "libero")


def python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def find_python(given: str | Path | None = None) -> Path:
    """LIBERO's Python: the option, else the variable, else the default environment, else ours."""
    if given := given or os.environ.get(PYTHON_VARIABLE):
        if executable := shutil.which(expanded(given)):
            # Not resolved: a virtual environment's Python is a link that leads out of it.
            return Path(executable).absolute()
        raise InputError(
            f"There is no Python at {given}. Correct the option python_path or "
            f"{PYTHON_VARIABLE}, or set LIBERO up with: {INSTALL_COMMAND}"
        )
    if python_in(default_folder()).exists():
        return python_in(default_folder())
    if find_spec("libero") and find_spec("robosuite"):
        return Path(sys.executable)
    raise MissingExtraError(
        f"This needs LIBERO, in an environment of its own. Run: {INSTALL_COMMAND} (or point "
        f"{PYTHON_VARIABLE} at the Python of one that you have). The benchmark libero-cf-mini "
        "needs no simulator."
    )


def find_assets(given: str | Path | None = None) -> Path | None:
    """The assets' folder, from the option or the variable. None leaves LIBERO to download them."""
    given = given or os.environ.get(ASSETS_VARIABLE)
    return check_assets(expanded(given).absolute()) if given else None


def check_assets(folder: Path) -> Path:
    """The folder, if it holds all of LIBERO's assets."""
    if missing := [name for name in ASSET_FOLDERS if not (folder / name).is_dir()]:
        raise InputError(
            f"LIBERO's assets are not in {folder}: it lacks {', '.join(missing)}. Set the option "
            f"assets_path or {ASSETS_VARIABLE} to the folder libero/libero/assets of a LIBERO "
            "checkout. With neither set, LIBERO downloads them, which needs the Hugging Face Hub."
        )
    return folder
