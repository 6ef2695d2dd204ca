"""A traced world's state as plain arrays, and as bytes."""

import dataclasses
from typing import Any

import jax
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.simulation.simulator import State


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _PlainKey:
    words: jax.Array
    generator: Any = dataclasses.field(metadata={"static": True})


def with_plain_keys(state: State) -> State:
    """Typed PRNG keys as their words. NumPy cannot hold a typed key, so none leaves a program."""

    def plain(leaf: Any) -> Any:
        if not jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key):
            return leaf
        return _PlainKey(jax.random.key_data(leaf), jax.random.key_impl(leaf))

    return jax.tree.map(plain, state)


def with_typed_keys(state: State) -> State:
    """The inverse of `with_plain_keys`."""

    def is_key(node: Any) -> bool:
        return isinstance(node, _PlainKey)

    def typed(node: Any) -> Any:
        return jax.random.wrap_key_data(node.words, impl=node.generator) if is_key(node) else node

    return jax.tree.map(typed, state, is_leaf=is_key)


def to_bytes(state: State) -> np.ndarray:
    """N states as [N, bytes] uint8."""
    leaves = [np.ascontiguousarray(leaf) for leaf in jax.tree.leaves(state)]
    return np.concatenate([x.reshape(len(x), -1).view(np.uint8) for x in leaves], axis=1)


def from_bytes(snapshots: np.ndarray, shapes: State, name: str) -> State:
    """N states, each with the `shapes` and types of one, of the task called `name`."""
    leaves, structure = jax.tree.flatten(shapes)
    ends = np.cumsum([leaf.size * leaf.dtype.itemsize for leaf in leaves])
    if snapshots.dtype != np.uint8 or snapshots.shape[1:] != (ends[-1],):
        raise InputError(
            f"Snapshots of {name!r} are [N, {ends[-1]}] uint8, not "
            f"{list(snapshots.shape)} {snapshots.dtype}. Use those that this world made."
        )
    pieces = np.split(snapshots, ends[:-1], axis=1)
    restored = (
        np.ascontiguousarray(piece).view(leaf.dtype).reshape(len(snapshots), *leaf.shape)
        for piece, leaf in zip(pieces, leaves, strict=True)
    )
    return jax.tree.unflatten(structure, restored)
