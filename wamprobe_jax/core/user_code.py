"""Loads objects that the user names as `package.module:object` or `file.py:object`.

This runs the user's code, so a path given here must never come from a data file.
"""

import functools
import importlib
import sys
import sysconfig
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wamprobe_jax.core.errors import InputError, WamprobeError, unknown_name
from wamprobe_jax.core.hashing import digest, file_digest

USER_MODULE_PREFIX = "wamprobe_user_"


def _run_file(path: Path) -> types.ModuleType:
    """Always from the source: cached bytecode can miss an edit made within the same second."""
    module = types.ModuleType(USER_MODULE_PREFIX + digest(str(path))[:12])
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def load_user_object(reference: str) -> Any:
    """The named object. As in a script, the file's own folder or the current one is importable."""
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise InputError(f"{reference!r} must look like file.py:object or package.module:object.")
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise InputError(f"There is no file {source} (from {reference!r}).")
    folder = str(Path(source).resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        module = _run_file(Path(source).resolve()) if is_file else importlib.import_module(source)
    except WamprobeError:
        raise
    except Exception as error:
        raise InputError(f"Loading {source} raised {type(error).__name__}: {error}") from error
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [key for key in vars(module) if not key.startswith("_")]
        raise unknown_name(f"object in {source}", name, public) from None


def source_digest(owners: Iterable[Any]) -> str | None:
    """A hash of the files that define these classes or functions, and of all the user's imports.

    None if one of them has no file, as in a notebook. Installed libraries are left out.
    """
    homes = {getattr(owner, "__module__", None) or "" for owner in owners}
    if not all(getattr(sys.modules.get(home), "__file__", None) for home in homes):
        return None
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    hashes = []
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str):
            continue
        is_other = name.startswith((USER_MODULE_PREFIX, "__main__", "__mp_main__", "wamprobe_jax"))
        is_installed = file.startswith(libraries) or "site-packages" in file
        if (name in homes or not (is_other or is_installed)) and Path(file).is_file():
            hashes.append(file_digest(Path(file)))
    return digest(sorted(hashes))
