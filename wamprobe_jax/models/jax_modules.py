"""Equinox and Flax NNX modules in evaluation mode, and parameters that are not all arrays.

Neither library is imported here: a user who has a module has imported its library.
"""

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from wamprobe_jax.core.errors import InputError


def _is_equinox(value: Any) -> bool:
    return "equinox" in sys.modules and isinstance(value, sys.modules["equinox"].Module)


def _is_nnx(value: Any) -> bool:
    return "flax.nnx" in sys.modules and isinstance(value, sys.modules["flax.nnx"].Module)


def is_module(value: Any) -> bool:
    """Whether this is a module of Equinox or of Flax NNX."""
    return _is_equinox(value) or _is_nnx(value)


def split_params(params: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """The leaves to trace, and a function that puts their tracers back into the tree.

    Functions, text, integers and flags stay as they are, as do an Equinox module's floats, so
    that Python may branch on them.
    """
    kept, arrays, places = list[Any](), [], []
    for node in jax.tree.leaves(params, is_leaf=_is_equinox):
        for leaf in jax.tree.leaves(node):
            is_array = isinstance(leaf, jax.Array | np.ndarray | np.number | np.bool_)
            if is_array or isinstance(node, float):
                places.append(len(kept))
                arrays.append(leaf)
            # `~` negates NumPy's boolean as it does a traced one, but makes -2 of Python's.
            kept.append(np.bool_(leaf) if isinstance(node, bool) else leaf)
    structure = jax.tree.structure(params)

    def join(traced: list[Any]) -> Any:
        given = dict(zip(places, traced, strict=True))
        return jax.tree.unflatten(structure, [given.get(n, leaf) for n, leaf in enumerate(kept)])

    return arrays, join


def _same(old: list[Any], new: list[Any]) -> bool:
    return all(a is b for a, b in zip(old, new, strict=True))


class EvaluationCopies:
    """Copies of the modules for one traced step. Those of NNX draw their noise from `key`."""

    def __init__(self, key: jax.Array) -> None:
        self._key, self._streams = key, 0
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._variables: list[tuple[Any, Any, list[Any]]] = []

    @property
    def has_generators(self) -> bool:
        return self._streams > 0

    def of_params(self, params: Any) -> Any:
        """The pytree with a copy in place of each module."""
        leaves, structure = jax.tree.flatten(params, is_leaf=is_module)
        return jax.tree.unflatten(structure, [self.of(leaf) for leaf in leaves])

    def of(self, value: Any) -> Any:
        """A module's copy, or a function that uses copies. Anything else is returned as it is."""
        if not {"equinox", "flax.nnx"} & sys.modules.keys():
            return value
        if id(value) not in self._copies:
            # A function may name itself. Holding the value keeps its id from being reused.
            self._copies[id(value)] = value, value
            self._copies[id(value)] = value, self._copy(value)
        return self._copies[id(value)][1]

    def _copy(self, value: Any) -> Any:
        if callable(value) and hasattr(value, "lower") and hasattr(value, "__wrapped__"):
            # A jitted function is traced into our own program anyway.
            inner = value.__wrapped__
            return value if (copy := self.of(inner)) is inner else copy
        if _is_equinox(value):
            return sys.modules["equinox"].nn.inference_mode(value)
        if _is_nnx(value):
            return self._nnx_copy(value)
        if inspect.isfunction(value):
            return self._function(value)
        if inspect.ismethod(value):
            owner = self.of(value.__self__)
            return value if owner is value.__self__ else types.MethodType(value.__func__, owner)
        if isinstance(value, functools.partial):
            old = [value.func, value.args, value.keywords]
            function, arguments, keywords = new = list(map(self.of, old))
            return value if _same(old, new) else functools.partial(function, *arguments, **keywords)
        if type(value) in (dict, list, tuple):
            old = list(value.values() if isinstance(value, dict) else value)
            if not _same(old, new := list(map(self.of, old))):
                is_dict = isinstance(value, dict)
                return dict(zip(value, new, strict=True)) if is_dict else type(value)(new)
        return value

    def _function(self, function: types.FunctionType) -> Any:
        """The function with copies of the modules in its closure, its globals and its defaults."""
        code, cells = function.__code__, function.__closure__ or ()
        is_library = "site-packages" in code.co_filename or "dist-packages" in code.co_filename
        names = () if is_library else _global_names(code) & function.__globals__.keys()
        named = {name: function.__globals__[name] for name in sorted(names)}
        old = [named, function.__defaults__, function.__kwdefaults__]
        new, new_cells = list(map(self.of, old)), list(map(self._cell, cells))
        if _same([*old, *cells], [*new, *new_cells]):
            return function
        scope = function.__globals__ if new[0] is named else {**function.__globals__, **new[0]}
        copy = types.FunctionType(code, scope, function.__name__, new[1], tuple(new_cells))
        copy.__kwdefaults__ = new[2]
        return copy

    def _cell(self, cell: types.CellType) -> types.CellType:
        try:
            value = cell.cell_contents
        except ValueError:  # The variable has no value yet.
            return cell
        return cell if (copy := self.of(value)) is value else types.CellType(copy)

    def _nnx_copy(self, module: Any) -> Any:
        nnx = sys.modules["flax.nnx"]
        copy = nnx.clone(module)
        copy.eval()
        unwatched = (nnx.Param, nnx.BatchStat, nnx.RngState, nnx.Intermediate)
        for path, node in nnx.iter_graph(copy):
            if isinstance(node, nnx.RngKey):
                self._streams += 1
                key = jax.random.fold_in(self._key, self._streams)
                node[...] = jax.random.split(key, node.shape)
            elif isinstance(node, nnx.Variable) and not isinstance(node, unwatched):
                self._variables.append((path, node, jax.tree.leaves(node)))
        return copy

    def refuse_lost_state(self, name: str) -> None:
        """Raise if the step wrote to a variable of an NNX module.

        Call it after the step. The next step gets new copies, which would forget any change.
        """
        for path, variable, before in self._variables:
            after = jax.tree.leaves(variable)
            if len(after) != len(before) or not _same(before, after):
                raise InputError(
                    f"The module of {name!r} writes to its variable {'.'.join(map(str, path))}, "
                    "which the next step would not see. Pass a recurrent state as carry=, and "
                    "make a constant an nnx.Param."
                )


def _global_names(code: types.CodeType) -> set[str]:
    """The names in a function, and in its comprehensions and inner functions."""
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*map(_global_names, inner))
