"""Compiled programs that carry their own compiler options, and whose traces outlast the process."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")
Kind = TypeVar("Kind", bound=type)


def storable(kind: Kind) -> Kind:
    """Let a named tuple be the result of a program whose trace is stored."""
    name = f"{kind.__module__}.{kind.__qualname__}"
    return jax.export.register_namedtuple_serialization(kind, serialized_name=name)


class Program(Generic[Arguments, Output]):
    """`jax.jit` for one stage of a run. Its keyword-only arguments are static."""

    def __init__(self, function: Callable[Arguments, Output]) -> None:
        parameters = inspect.signature(function).parameters.values()
        static = [own.name for own in parameters if own.kind is own.KEYWORD_ONLY]
        self._jitted: Any = jax.jit(function, static_argnames=static)
        functools.update_wrapper(self, function)

    def __call__(self, *arrays: Arguments.args, **static: Arguments.kwargs) -> Output:
        return self._jitted(*arrays, **static)
