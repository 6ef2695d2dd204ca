"""Lets a package name what it exports without importing it."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from wamprobe_jax.core.errors import MissingExtraError


def _unavailable(error: MissingExtraError) -> Callable[..., NoReturn]:
    """A stand-in that raises when called, so that `help` and `import *` need no extra."""

    def call(*arguments: Any, **options: Any) -> NoReturn:
        raise error

    call.__doc__ = str(error)
    return call


def exports(
    package: str, homes: Mapping[str, tuple[str, ...]], modules: tuple[str, ...] = ()
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__all__`, `__getattr__` and `__dir__`.

    `homes` gives the names in each module below the package. `modules` are exported whole.
    """
    home_of = {name: home for home, names in homes.items() for name in names}
    names = sorted([*home_of, *modules])

    def load(name: str) -> Any:
        if name in modules:
            return importlib.import_module(f"{package}.{name}")
        if name not in home_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            return getattr(importlib.import_module(f"{package}.{home_of[name]}"), name)
        except MissingExtraError as error:
            return _unavailable(error)

    return names, load, names.copy
