"""Pytrees of arrays whose first axis is episodes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

BATCH = 128
"""Episodes in each compiled call. It is fixed, so that no number of episodes compiles anew."""
Tree = TypeVar("Tree")


def take(tree: Tree, rows: Any) -> Tree:
    return jax.tree.map(lambda array: array[rows], tree)


def put(tree: Tree, rows: Any, values: Tree) -> None:
    for array, new in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        array[rows] = new


def joined(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def in_batches(function: Callable[[Tree, np.ndarray], Any], tree: Tree) -> Any:
    """Call `function(batch, is_real)` on batches padded with repeats. The result is in NumPy."""
    count = len(jax.tree.leaves(tree)[0])
    batches = np.arange(math.ceil(count / BATCH) * BATCH).reshape(-1, BATCH)
    parts = [function(take(tree, np.minimum(rows, count - 1)), rows < count) for rows in batches]
    return take(joined(parts), slice(count))
