"""Loads and hashes code that the user names as `package.module:object` or `file.py:object`.

Loading runs that code, so a reference given here must never come from a data file.
"""

import ast
import contextlib
import functools
import importlib
import sys
import sysconfig
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wamprobe_jax.core.blame import blaming
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.hashing import digest, file_digest

USER_MODULE_PREFIX = "wamprobe_user_"
_OURS = (USER_MODULE_PREFIX, "__main__", "__mp_main__", "wamprobe_jax")
# Each folder made importable here, with the modules that were loaded before that.
_FOLDERS: dict[Path, set[str]] = {}


def _module_files() -> dict[str, str]:
    files = {n: getattr(m, "__dict__", {}).get("__file__") for n, m in list(sys.modules.items())}
    return {name: file for name, file in files.items() if isinstance(file, str)}


def _make_importable(folder: Path) -> None:
    """Put the folder first, as for a script, and forget the modules that lie beside earlier files.

    Two experiments may each have their own `net.py`.
    """
    # Comparing paths is slow, and there may be thousands of modules for each earlier folder.
    prefixes = tuple(map(str, _FOLDERS))
    for name, file in _module_files().items():
        if name.startswith(_OURS) or not file.startswith(prefixes):
            continue
        for earlier, before in _FOLDERS.items():
            if name not in before and file.startswith(str(earlier)):
                top = earlier / name.partition(".")[0]
                if file == f"{top}.py" or Path(file).is_relative_to(top):
                    sys.modules.pop(name, None)
    _FOLDERS.setdefault(folder, set(sys.modules))
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    importlib.invalidate_caches()


def _run_file(path: Path) -> types.ModuleType:
    """Run a file as a module, from its source: bytecode can miss an edit within one second."""
    module = types.ModuleType(USER_MODULE_PREFIX + digest(str(path))[:12])
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def load_user_object(reference: str) -> Any:
    """The named object. The file's own folder, or else the current one, is importable."""
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise InputError(f"{reference!r} must look like file.py:object or package.module:object.")
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise InputError(f"There is no file {source} (from {reference!r}).")
    _make_importable(Path(source).resolve().parent if is_file else Path.cwd())
    with blaming(f"Loading {source}"):
        module = _run_file(Path(source).resolve()) if is_file else importlib.import_module(source)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [key for key in vars(module) if not key.startswith("_")]
        raise unknown_name(f"object in {source}", name, public) from None


def _late_imports(file: Path) -> set[str]:
    """Top-level names that the file imports inside its functions, so only when they run."""
    names: set[str] = set()
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        nodes = ast.walk(ast.parse(file.read_bytes()))
        for node in (n for f in nodes if isinstance(f, ast.FunctionDef) for n in ast.walk(f)):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module or "")
    return {name.partition(".")[0] for name in names if not name.startswith(_OURS)}


def _sources(folder: Path, name: str) -> list[Path]:
    return [*folder.glob(f"{name}.py"), *folder.glob(f"{name}/**/*.py")]


def refuse_ambiguous_imports(references: Iterable[str]) -> None:
    """Refuse models whose files would import two modules of one name late.

    By the time that a function imports a module, another file's may have taken its name.
    """
    files = {Path(r.rpartition(":")[0]).resolve() for r in references if ".py:" in r}
    for file in files:
        for name in _late_imports(file):
            if len({other.parent for other in files if _sources(other.parent, name)}) > 1:
                raise InputError(
                    f"{file} imports {name} inside a function, and another model's folder has a "
                    f"{name} too. Import it at the top, or run the two apart and use `compare`."
                )


def source_digest(owners: Iterable[Any]) -> str | None:
    """A hash of the files that define these classes or functions, and of all the user's imports.

    None if one of them has no file, as in a notebook. Installed libraries are left out.
    """
    homes, loaded = {getattr(owner, "__module__", None) or "" for owner in owners}, _module_files()
    if not homes <= loaded.keys():
        return None
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    files = set()
    for name, file in loaded.items():
        is_installed = file.startswith(libraries) or "site-packages" in file
        if name in homes or not (name.startswith(_OURS) or is_installed):
            files.add(Path(file))
        if name in homes and not is_installed:
            for late in _late_imports(Path(file)):
                files.update(_sources(Path(file).parent, late))
    return digest(sorted(file_digest(file) for file in files if file.is_file()))
