"""Where arrays live between compiled programs."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

Tree = TypeVar("Tree")


def sliceable(tree: Tree) -> Tree:
    """CPU arrays as NumPy views, and accelerator arrays as they are.

    The view is free, and slicing it compiles nothing, whereas every new slice of a JAX array
    compiles a program. Small runs would spend most of their time on those.
    """

    def view(leaf: object) -> object:
        if not isinstance(leaf, jax.Array) or isinstance(leaf, jax.core.Tracer):
            return leaf
        on_cpu = next(iter(leaf.devices())).platform == "cpu"
        return np.asarray(leaf) if on_cpu else leaf

    return jax.tree.map(view, tree)


def array_module() -> Any:
    """NumPy on a CPU and `jax.numpy` elsewhere, for small steps between compiled programs."""
    return np if jax.default_backend() == "cpu" else jax.numpy


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def scan(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, inputs: Any) -> tuple[Any, Any]:
    """`jax.lax.scan` inside a trace. Elsewhere it is a loop, whose steps may leave JAX.

    >>> scan(lambda total, x: (total + x, total), 0, np.arange(4))[1].tolist()
    [0, 0, 1, 3]
    """
    if is_traced((carry, inputs)):
        return jax.lax.scan(step, carry, inputs)
    outputs = []
    for row in range(len(jax.tree.leaves(inputs)[0])):
        carry, output = step(carry, jax.tree.map(lambda x, row=row: x[row], inputs))
        outputs.append(sliceable(output))
    return carry, jax.tree.map(lambda *rows: array_module().stack(rows), *outputs)
