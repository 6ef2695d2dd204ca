"""Hashes the user's functions and objects, with all the code and values that they refer to.

What else a process has imported does not count, nor where its files lie. Workers use this too.
"""

import copyreg
import dis
import functools
import hashlib
import importlib
import importlib.util
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.hashing import file_digest

_STANDARD_LIBRARY = str(Path(os.__file__).parent)
_IMMUTABLE_TYPE = 1 << 8  # The flag of most classes that are written in C.


class Fingerprint(NamedTuple):
    digest: str | None
    obstacle: str | None = None
    """Why there is no digest."""


def is_installed(path: str) -> bool:
    return "-packages" in path or path.startswith(_STANDARD_LIBRARY)


def is_library(name: Any) -> bool:
    """Whether the module of this name is loaded, and is not the user's own."""
    module = sys.modules.get(name)
    if module is None or name == "__main__":
        return False
    places = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
    return name.startswith("wamprobe_jax.") or all(map(is_installed, filter(None, places)))


def _hashed(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """A code object, and all those nested within it."""
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes(inner)


def _late_imports(code: types.CodeType, package: str | None) -> Iterator[types.ModuleType]:
    """The user's modules that this code imports when it runs."""
    steps = [
        instruction
        for instruction in dis.get_instructions(code)
        if instruction.opname != "EXTENDED_ARG"
    ]
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            name = importlib.util.resolve_name("." * level.argval + step.argval, package)
            top = name.partition(".")[0]
            spec = None if is_library(top) else importlib.util.find_spec(top)
            places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
            if any(
                Path(place).exists() and not is_installed(place) for place in filter(None, places)
            ):
                yield importlib.import_module(name)


def _as_array(value: Any) -> np.ndarray | None:
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and torch.is_tensor(value):
        value = value.detach().cpu().to_dense()
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    if jax and isinstance(value, jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(value) if is_key else value)
    return np.asarray(value) if type(value) is np.ndarray or isinstance(value, np.generic) else None


class _Walk:
    """Hashes values recursively, each object once."""

    def __init__(self, trusts_files: bool) -> None:
        self._trusts_files = trusts_files
        self._seen: dict[int, tuple[Any, str]] = {}  # Holding a value keeps its id from reuse.

    def __call__(self, value: Any) -> str:
        if type(value) is str or isinstance(value, Path):
            # Such as a scene or a checkpoint.
            is_file = "." in str(value) and os.path.isfile(value)  # noqa: PTH113
            return file_digest(Path(value)) if is_file else repr(str(value))
        if value is None or type(value) in (bool, int, float, complex, bytes):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            self._seen[id(value)] = value, _hashed(*self._parts(value))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple):
            return list(map(self, value))
        if type(value) in (dict, types.MappingProxyType):
            return ["dict", *((self(key), self(item)) for key, item in value.items())]
        if type(value) in (set, frozenset):
            return ["set", *sorted(map(self, value))]
        if (array := _as_array(value)) is not None:
            content = self(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
            return [str(array.dtype), array.shape, hashlib.sha256(content).hexdigest()]
        if isinstance(value, types.ModuleType):
            return [value.__name__ if is_library(value.__name__) else self(value.__file__)]
        if isinstance(value, types.CodeType):
            sizes = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            handlers = getattr(value, "co_exceptiontable", None)
            return [value.co_code, value.co_names, sizes, handlers, self(value.co_consts)]
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        return [self(type(value)), self(self._contents(value))]

    def _class(self, kind: type) -> list[Any]:
        if is_library(kind.__module__) or kind.__flags__ & _IMMUTABLE_TYPE:
            return [kind.__module__.partition(".")[0], kind.__qualname__]
        members = {
            name: member
            for name, member in sorted(vars(kind).items())
            if callable(member) or not name.startswith(("__", "_abc_"))
        }
        return [kind.__name__, self(kind.__bases__), self(members)]

    def _function(self, function: types.FunctionType) -> list[Any]:
        code, scope, name = function.__code__, function.__globals__, function.__qualname__
        # A decorator takes the module of what it wraps, and keeps its own scope.
        if all(map(is_library, (function.__module__, scope.get("__name__")))) and "<" not in name:
            return [function.__module__.partition(".")[0], name]
        held = [
            cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()
        ]
        values = self([function.__defaults__, function.__kwdefaults__, vars(function)])
        if is_installed(code.co_filename) or code.co_filename.startswith("<frozen"):
            return [code.co_name, values, self(held)]
        codes, home = list(_codes(code)), sys.modules.get(scope.get("__name__", ""))
        names = sorted({name for inner in codes for name in inner.co_names})
        used = [scope[name] for name in names if name in scope and not name.startswith("__")]
        used += [m for inner in codes for m in _late_imports(inner, scope.get("__package__"))]
        is_as_on_disk = self._trusts_files and getattr(home, "__dict__", None) is scope
        text = [name, self(scope.get("__file__"))] if is_as_on_disk else self(code)
        return [text, values, [self._used(value, names) for value in (*held, *used)]]

    def _used(self, value: Any, names: list[str], within: tuple[Any, ...] = ()) -> Any:
        """The hash of a value that code refers to. Of a user's module, only these names count."""
        if not isinstance(value, types.ModuleType) or is_library(value.__name__):
            return self(value)
        members = {} if value in within else vars(value)
        named = (name for name in names if name in members and not name.startswith("__"))
        return [(name, self._used(members[name], names, (*within, value))) for name in named]

    def _contents(self, value: Any) -> Any:
        """What an object is made of, which for most is what pickle would store."""
        home = type(value).__module__
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, functools.cached_property):
            return value.func
        if is_library(home) and hasattr(value, "__wrapped__"):  # As by `jax.jit` or a cache.
            return value.__wrapped__
        if home.startswith(("stable_baselines3.", "sb3_contrib.")) and hasattr(value, "policy"):
            return dict(value.policy.state_dict())  # The rest is for training.
        if home.startswith("gymnasium.spaces."):  # A space seeds itself by chance on first use.
            return {key: member for key, member in vars(value).items() if key != "_np_random"}
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return reduced
        return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def fingerprint(value: Any, *, trusts_files: bool = False) -> Fingerprint:
    """A hash of the value. An installed library's functions and classes count by name alone.

    The user's code counts as compiled, since its file may have been edited since it was loaded.
    A process that has just started `trusts_files`, whose text is alike in every Python version.

    >>> def times(factor):
    ...     return lambda x: factor * x
    >>> fingerprint(times(2)) == fingerprint(times(2)) != fingerprint(times(3))
    True
    """
    try:
        return Fingerprint(_hashed(_Walk(trusts_files)(value)))
    except Exception as error:  # An object's own `__reduce__` may raise anything.
        return Fingerprint(None, str(error).partition("\n")[0][:200] or type(error).__name__)
