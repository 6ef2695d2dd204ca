"""Errors that are the user's to fix. Each carries the command's exit code."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

from wamprobe_jax.core.printable import printable, printable_lines


class WamprobeError(Exception):
    """A failure whose message names the cause and the remedy, so it needs no traceback."""

    exit_code = 2
    in_python = ""
    """A sentence that gives the keywords for the flags in the message. A Python call sets it."""

    @property
    def message(self) -> str:
        """The text for the command line, with any control characters from a file spelt out."""
        return printable_lines(super().__str__())

    def __str__(self) -> str:
        return f"{self.message} {self.in_python}" if self.in_python else self.message


class InputError(WamprobeError, ValueError):
    """A bad argument, config, file or model output."""


class MissingExtraError(WamprobeError, ImportError):
    """An optional dependency is not installed."""


class UnsupportedCapabilityError(WamprobeError):
    """A model was asked for something that it does not declare, or cannot run a benchmark."""

    exit_code = 3


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest known one.

    >>> print(unknown_name("benchmark", "blokpush", ["blockpush", "pointmass"]))
    Unknown benchmark 'blokpush'. Did you mean 'blockpush'? Known: blockpush, pointmass.
    """
    names = sorted(known)
    name = f"{name[:200]}..." if isinstance(name, str) and len(name) > 200 else name
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f" Known: {printable(', '.join(names))}." if 0 < len(names) <= 30 else ""
    return InputError(f"Unknown {kind} {name!r}.{hint}{listing}")


def require(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say in one line how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != module.partition(".")[0]:
            raise
        raise MissingExtraError(
            f'This needs {module}. In the wamprobe-jax checkout, run: pip install ".[{extra}]"'
        ) from error
