"""What the client and the server say to each other. docs/reference/protocol.md describes it."""

import dataclasses
import functools
import typing
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from wamprobe_jax.bridges.remote import wire
from wamprobe_jax.core import errors, model
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError, WamprobeError
from wamprobe_jax.core.hashing import UNLESS_EMPTY
from wamprobe_jax.core.limits import MAX_NESTING, check_range
from wamprobe_jax.core.suite import Suite
from wamprobe_jax.core.task import Task

VERSION = 1
CONTENT_TYPE = "application/msgpack"
INSTANCE_HEADER = "Wamprobe-Instance"
METHODS: dict[str, type] = {
    "predict_future": model.Request,
    "score_actions": model.Request,
    "predict_action": model.Request,
    "features": model.Request,
    "remember": model.Request,
    "encode": model.Observation,
    "fingerprint": Task,
    "step_outputs": Task,
}
"""Each method that crosses, with the type of its one argument."""
# msgpack cannot hold an array of 4 GiB.
_MAX_MEGABYTES = 4000
_MAX_ERROR_LENGTH = 4000
_OUR_ERRORS = (InputError, errors.MissingExtraError, UnsupportedCapabilityError, WamprobeError)
_BUILT_IN_ERRORS = (
    *(MemoryError, NotImplementedError, RuntimeError, ValueError, TypeError, KeyError),
    *(IndexError, AttributeError, ArithmeticError, AssertionError, OSError, Exception),
)
_ERRORS = {kind.__name__: kind for kind in (*_OUR_ERRORS, *_BUILT_IN_ERRORS)}


@dataclasses.dataclass(frozen=True)
class Description:
    """The answer to `describe`. `instance` is new each time that a server starts."""

    capabilities: model.Capabilities
    methods: tuple[str, ...]
    instance: str
    max_bytes: int


@dataclasses.dataclass(frozen=True)
class Raised:
    """An exception: its class's name, the nearest class that both ends know, and its text."""

    name: str
    kind: str
    message: str

    @classmethod
    def of(cls, error: Exception) -> "Raised":
        kind = next(name for name, known in _ERRORS.items() if isinstance(error, known))
        text = str(error)[:_MAX_ERROR_LENGTH].encode(errors="backslashreplace").decode()
        return cls(type(error).__name__, kind, text)

    def exception(self) -> Exception:
        """One that is caught, named and printed as the original was.

        >>> error = Raised.of(ZeroDivisionError("no mass")).exception()
        >>> error, isinstance(error, ArithmeticError)
        (ZeroDivisionError('no mass'), True)
        """
        # KeyError's own `__str__` would quote the text a second time.
        members = {"__str__": BaseException.__str__}
        return type(self.name, (_ERRORS.get(self.kind, Exception),), members)(self.message)


def byte_limit(megabytes: int) -> int:
    check_range("max_megabytes", megabytes, 1, _MAX_MEGABYTES)
    return megabytes * 1_000_000


def refuse_privileged(capabilities: model.Capabilities) -> None:
    """Raise if the model reads the true futures, which are never sent."""
    if capabilities.privileged:
        raise UnsupportedCapabilityError(
            f"The model {capabilities.name!r} is privileged: it reads the true futures, and those "
            "never leave the evaluator. Give it to `run` directly."
        )


def _reachable(hint: Any, seen: set[type]) -> Iterator[type]:
    """The dataclasses within a type hint that are not yet `seen`."""
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and hint not in seen:
        seen.add(hint)
        yield hint
        inner = tuple(typing.get_type_hints(hint).values())
    else:
        inner = typing.get_args(hint)
    for part in inner:
        yield from _reachable(part, seen)


@functools.cache
def _records() -> dict[str, type]:
    """The only classes that a message can build: those that a model's interface reaches."""
    seen: set[type] = {Suite}
    roots = [value for value in vars(model).values() if isinstance(value, type)]
    return {k.__name__: k for root in (*roots, Description, Raised) for k in _reachable(root, seen)}


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"it nests deeper than {MAX_NESTING} levels")


def _tagged(value: Any, depth: int) -> Any:
    """Each container as (tag, contents), so that it comes back as the type that it was."""
    _check_depth(depth)
    below = functools.partial(_tagged, depth=depth + 1)
    if dataclasses.is_dataclass(value):
        for name, kind in _records().items():
            if isinstance(value, kind):
                given = {f: getattr(value, f.name) for f in dataclasses.fields(kind) if f.init}
                # An end with an earlier release does not know the later fields.
                sent = {f: v for f, v in given.items() if f.metadata != UNLESS_EMPTY or v}
                return name, {field.name: below(item) for field, item in sent.items()}
    if isinstance(value, Mapping):
        return "dict", [(below(key), below(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return "list" if isinstance(value, list) else "tuple", [below(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
        items = value.ravel().tolist()
        if all(isinstance(item, str) for item in items):
            return np.array(items, np.str_).reshape(value.shape)
    if isinstance(value, str | bytes | int | float | None) or hasattr(value, "__array__"):
        return value
    raise TypeError(
        f"a {type(value).__name__} is not a number, text, an array, a list or a mapping"
    )


def _built(value: Any, depth: int) -> Any:
    """The inverse of `_tagged`."""
    _check_depth(depth)
    below = functools.partial(_built, depth=depth + 1)
    match value:
        case np.ndarray():
            # A model may write into its inputs.
            return value.copy()
        case str() | bytes() | int() | float() | None:
            return value
        case ("dict", tuple(pairs)):
            return {below(key): below(item) for key, item in pairs}
        case ("list" | "tuple" as tag, tuple(items)):
            return (list if tag == "list" else tuple)(map(below, items))
        case (str(name), dict(fields)) if name in _records():
            return _records()[name](**{field: below(item) for field, item in fields.items()})
    raise ValueError("it holds a value of an unknown type")


def dumps(value: Any, what: str) -> bytes:
    """Pack plain data, arrays and the dataclasses of a model's interface.

    `what` names the value in errors.
    """
    try:
        return wire.pack(_tagged(value, 0))
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"{what} cannot be sent: {str(error).rstrip('.')}.") from None


def loads(data: bytes, what: str) -> Any:
    """The value that `dumps` was given, with any array as a NumPy array.

    >>> loads(dumps({"sizes": [1, (2, 3)]}, "Options"), "Options")
    {'sizes': [1, (2, 3)]}
    """
    try:
        return _built(wire.unpack(data), 0)
    except Exception as error:  # A dataclass's own checks may raise anything on a wrong type.
        raise InputError(
            f"{what} cannot be read: {str(error)[:300].rstrip('.')}. Check that both ends have "
            "the same release of wamprobe-jax."
        ) from None
