"""Where arrays live between compiled programs."""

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
        on_cpu = isinstance(leaf, jax.Array) and next(iter(leaf.devices())).platform == "cpu"
        return np.asarray(leaf) if on_cpu else leaf

    return jax.tree.map(view, tree)


def array_module() -> Any:
    """NumPy on a CPU and `jax.numpy` elsewhere, for small steps between compiled programs."""
    return np if jax.default_backend() == "cpu" else jax.numpy
