"""A recurrent module's carry: its first value, its correction by a true state, and its arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from wamprobe_jax.bridges.pytorch.exchange import map_batch, to_numpy, torch
from wamprobe_jax.bridges.pytorch.runtime import Runtime
from wamprobe_jax.core.blame import model_code
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.model import Memory


def _leaves(carry: Any) -> list[Any]:
    leaves: list[Any] = []
    map_batch(leaves.append, carry)
    return leaves


def _in_order_of(like: Any, carry: Any) -> Any:
    """The carry with its dictionaries' keys in the order of `like`, which a module may change."""
    if isinstance(like, Mapping) and isinstance(carry, Mapping) and like.keys() == carry.keys():
        return {key: _in_order_of(part, carry[key]) for key, part in like.items()}
    if type(like) in (tuple, list) and type(carry) in (tuple, list) and len(like) == len(carry):
        return type(like)(map(_in_order_of, like, carry))
    return carry


def _shapes(carry: Any) -> Any:
    return map_batch(lambda x: list(x.shape) if torch.is_tensor(x) else type(x).__name__, carry)


class Recurrence:
    """Starts, corrects and stores a recurrent module's carry.

    `first` is the carry of one row: a tensor, or a tuple, list or dict of them.
    """

    def __init__(self, name: str, first: Any, observe: Callable[..., Any] | None) -> None:
        leaves = _leaves(first)
        if not leaves or not all(torch.is_tensor(x) or isinstance(x, np.ndarray) for x in leaves):
            raise InputError(
                "carry must be a tensor without a batch axis, such as torch.zeros(256), or a "
                f"tuple or dict of them, not {_shapes(first)}."
            )
        self._name, self.first, self.observe = name, first, observe

    def begin(self, runtime: Runtime, rows: int) -> Any:
        """[rows, ...] copies of the first carry."""
        return map_batch(lambda x: x.expand(rows, *x.shape).clone(), runtime.tensors(self.first))

    def checked(self, after: Any, before: Any, subject: str) -> Any:
        """A copy of the carry that the user's code returned, which may reuse its buffers."""
        after = _in_order_of(before, after)
        if _shapes(after) != _shapes(before):
            raise InputError(
                f"{subject} of {self._name!r} must return a carry with the shapes "
                f"{_shapes(before)}, where the batch comes first, but returned {_shapes(after)}."
            )
        return map_batch(torch.clone, after)

    def corrected(self, state: Any, carry: Any) -> Any:
        """The carry once it has seen the true [B, ...] `state`."""
        if self.observe is None:
            return carry
        with model_code():
            after = self.observe(state, carry)
        return self.checked(after, carry, "The observe function")

    def as_memory(self, samples: list[Any]) -> Memory:
        """[N, S, ...] arrays from each sample's [N, ...] carry."""
        by_leaf = zip(*map(_leaves, samples), strict=True)
        return tuple(to_numpy(torch.stack(tensors, 1)) for tensors in by_leaf)

    def as_carry(self, runtime: Runtime, memory: Memory, sample: int) -> Any:
        """One sample's [N, ...] carry from [N, S, ...] arrays."""
        arrays = iter(runtime.tensors([array[:, sample] for array in memory]))
        return map_batch(lambda _: next(arrays), self.first)
