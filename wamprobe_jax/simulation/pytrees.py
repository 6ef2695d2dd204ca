"""Suites, requests and predictions as JAX pytrees, whose leaves are their numeric arrays.

`core` imports no JAX, so they are registered here.
"""

import dataclasses
from collections.abc import Hashable
from typing import Any, TypeVar

import jax
import numpy as np

from wamprobe_jax.core.model import Observation, Predictions, Request, Scores
from wamprobe_jax.core.suite import Array, Suite
from wamprobe_jax.placement import sliceable
from wamprobe_jax.programs import Program

Tree = TypeVar("Tree")
_LABELS = ("contexts", "snapshots", "frame_rows", "frames", "origin")


class _SameObject:
    """Text, or anything else that cannot be hashed, as static data that equals only itself."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameObject) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def _register(kind: Any, by_value: tuple[str, ...], by_identity: tuple[str, ...]) -> None:
    """Register a dataclass as a pytree. The named fields are static, and the rest are leaves."""
    names = [field.name for field in dataclasses.fields(kind)]
    arrays = [name for name in names if name not in by_value + by_identity]

    def flatten(tree: Any) -> tuple[list[Any], Hashable]:
        objects = (getattr(tree, name) for name in by_identity)
        wrapped = (None if value is None else _SameObject(value) for value in objects)
        values = (getattr(tree, name) for name in by_value)
        return [getattr(tree, name) for name in arrays], (*values, *wrapped)

    def unflatten(static: Any, leaves: Any) -> Any:
        values = (item.value if isinstance(item, _SameObject) else item for item in static)
        given = zip((*by_value, *by_identity, *arrays), (*values, *leaves), strict=True)
        return kind(**dict(given))

    jax.tree_util.register_pytree_node(kind, flatten, unflatten)


_register(Suite, ("task",), _LABELS)
_register(Observation, (), ("instructions",))
_register(Request, ("task", "horizon"), ("context_ids", "branch_ids", "options"))
_register(Predictions, ("steps",), ("context_ids", "branch_ids"))
_register(Scores, (), ("context_ids", "branch_ids"))


def unlabelled(suite: Suite) -> Suite:
    """The suite without its text, frames and snapshots, so that all chunks share a program."""
    return dataclasses.replace(suite, **dict.fromkeys(_LABELS))  # type: ignore[arg-type]


@Program
def _gather(arrays: list[jax.Array], rows: Array) -> list[jax.Array]:
    return [array[rows] for array in arrays]


def take(tree: Tree, rows: np.ndarray) -> Tree:
    """These rows of every array. Those on a device stay there, and take one program together."""
    leaves, structure = jax.tree.flatten(sliceable(tree))
    on_device = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    taken = iter(_gather(on_device, rows.astype(np.int32)) if on_device else ())
    leaves = [next(taken) if isinstance(leaf, jax.Array) else leaf[rows] for leaf in leaves]
    return jax.tree.unflatten(structure, leaves)


def take_contexts(suite: Suite, rows: np.ndarray) -> Suite:
    """`Suite.take`, in one program where the arrays are on a device."""
    by_row = {name: getattr(suite, name) for name in ("snapshots", "frame_rows")}
    numbers = take(unlabelled(suite), rows)
    return dataclasses.replace(
        numbers, contexts=suite.contexts.take(rows), frames=suite.frames, **take(by_row, rows)
    )
