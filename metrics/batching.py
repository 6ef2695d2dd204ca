"""Turns a function of one context into a public kernel: checked, jitted, with any batch axes."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.stats.digits import keeping_digits

Function = TypeVar("Function", bound=Callable[..., Any])
_STATIC = ("rotations", "cutoff", "levels", "max_lag", "grid")
_LONGEST_SHORT_AXIS = 16


def kernel(*, batch_last: bool = False, **axes: str) -> Callable[[Function], Function]:
    """Declare each array argument's last axes, such as `predicted="K H D"`.

    Axes before those are batch axes, and broadcast. Arrays become at least float32, except
    `where` and arguments whose axes start with "?", which are boolean. A missing `where` is all
    true. A short one may mask the first axes, as for branches, or the last, as for steps, and is
    refused if it fits both. Float64 or integers that float32 would spoil are computed in float64.

    A `batch_last` function also accepts batch axes after the declared ones. It then gets them
    there, so that vector instructions run along the batch and not along a short axis.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        static = [name for name in _STATIC if name in signature.parameters]

        @functools.wraps(function)
        def batched(**arguments: Any) -> Any:
            arrays = {name: arguments.pop(name) for name in axes}
            batch, arrays = _prepare(function.__name__, axes, arrays)
            if not batch:
                return function(**arrays, **arguments)
            if batch_last and _is_narrow(axes, arrays):
                front = range(len(batch))
                back = [-1 - axis for axis in front]
                moved = {name: jnp.moveaxis(array, front, back) for name, array in arrays.items()}
                results = function(**moved, **arguments)
                return jax.tree.map(lambda result: jnp.moveaxis(result, back, front), results)
            flat = {
                name: array.reshape(math.prod(batch), *array.shape[len(batch) :])
                for name, array in arrays.items()
            }
            # Mapping a program that is already traced is quicker than tracing under `vmap`.
            results = jax.vmap(jax.jit(lambda one: function(**one, **arguments), inline=True))(flat)
            return jax.tree.map(lambda result: result.reshape(batch + result.shape[1:]), results)

        compiled = jax.jit(batched, static_argnames=static)

        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = {
                name: np.asarray(value) if name in axes and isinstance(value, list) else value
                for name, value in bound.arguments.items()
            }
            array_names = [name for name in axes if arguments[name] is not None]

            def compute(*arrays: Any) -> Any:
                return compiled(**arguments | dict(zip(array_names, arrays, strict=True)))

            return keeping_digits(compute, *(arguments[name] for name in array_names), axis=None)

        return cast(Function, public)

    return decorate


def _is_narrow(axes: dict[str, str], arrays: dict[str, jax.Array]) -> bool:
    """Whether the feature axis D is too short to fill a vector register by itself."""
    widths = [array.shape[-1] for name, array in arrays.items() if axes[name].endswith("D")]
    return max(widths, default=0) <= _LONGEST_SHORT_AXIS


def _prepare(
    caller: str, axes: dict[str, str], inputs: dict[str, Any]
) -> tuple[tuple[int, ...], dict[str, jax.Array]]:
    """The common batch shape, and the arrays broadcast to it."""
    names = {argument: spec.removeprefix("?").split() for argument, spec in axes.items()}
    arrays = {name: jnp.asarray(value) for name, value in inputs.items() if value is not None}
    mask = arrays.pop("where", None)
    sizes: dict[str, int] = {}
    batches = []

    def refuse(problem: str) -> ValueError:
        shapes = ", ".join(
            f"{name} [..., {', '.join(names[name])}] is {jnp.shape(value)}"
            for name, value in inputs.items()
            if value is not None
        )
        return ValueError(f"{caller}: {problem} ({shapes}).")

    for argument, array in arrays.items():
        split = array.ndim - len(names[argument])
        if split < 0:
            raise refuse(f"{argument} has too few axes")
        if array.size == 0:
            raise refuse(f"{argument} is empty")
        for axis, size in zip(names[argument], array.shape[split:], strict=True):
            if sizes.setdefault(axis, size) != size:
                raise refuse(f"the sizes of axis {axis} differ")
        batches.append(array.shape[:split])

    masks = {name for name, spec in axes.items() if name == "where" or spec.startswith("?")}
    dtype = jnp.result_type(jnp.float32, *(a for name, a in arrays.items() if name not in masks))
    try:
        batch = np.broadcast_shapes(*batches)
    except ValueError:
        raise refuse("the batch axes do not match") from None
    if "where" in axes:
        full = batch + tuple(sizes[axis] for axis in names["where"])
        mask = jnp.ones((), bool) if mask is None else mask
        spare = (1,) * (len(full) - mask.ndim)
        fitting_shapes = {
            shape
            for shape in (mask.shape + spare, spare + mask.shape)
            if len(shape) == len(full)
            and all(n in (1, size) for n, size in zip(shape, full, strict=True))
        }
        if len(fitting_shapes) != 1:
            problem = "could mask its first axes or its last" if fitting_shapes else "does not fit"
            raise refuse(f"where {problem}: give it all the axes of {full}, with 1 for shared ones")
        arrays["where"] = mask.reshape(*fitting_shapes)
    return batch, {
        name: jnp.broadcast_to(
            array.astype(bool if name in masks else dtype),
            batch + tuple(sizes[axis] for axis in names[name]),
        )
        for name, array in arrays.items()
    }
