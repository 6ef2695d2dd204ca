"""The states of a host environment, and their snapshots: a reset seed, and the actions since."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from wamprobe_jax.bridges.environments.host.actions import Actions
from wamprobe_jax.bridges.environments.host.messages import Address, Origin
from wamprobe_jax.core.errors import InputError

_VERSION, _HEADER_BYTES = 1, 64


@dataclass(frozen=True, eq=False)
class Position:
    """A state that any worker can reach. The one that `number` picks is likely to have kept it."""

    address: Address
    number: int
    has_ended: bool = False


def batch(positions: Iterable[Position]) -> np.ndarray:
    """The positions as an array, so that a batch of states can be indexed like any other."""
    return np.array(list(positions), object)


def snapshots_of(state: np.ndarray, actions: Actions, steps: int) -> np.ndarray:
    """[N, bytes] snapshots, with room for `steps`, so that a benchmark's are equally long."""
    steps = max([steps, *(len(position.address.actions) for position in state)])
    headers, paths = np.zeros((len(state), 8), "<u8"), actions.empty(len(state), steps)
    for header, path, position in zip(headers, paths, state, strict=True):
        origin, taken, checksum = position.address
        start = (origin.seed, origin.episode + 1, origin.step)
        header[:] = _VERSION, *start, len(taken), checksum, position.number, position.has_ended
        path[: len(taken)] = taken
    paths = paths.astype(paths.dtype.newbyteorder("<")).reshape(len(state), -1)
    return np.hstack([headers.view(np.uint8), paths.view(np.uint8)])


def positions_of(
    snapshots: np.ndarray, actions: Actions, stored: Callable[[int, int, int], Origin]
) -> np.ndarray:
    """The inverse of `snapshots_of`.

    `stored(episode, step, seed)` is where a logged episode was entered.
    """
    empty, positions = actions.empty(), []
    wrong = InputError("These snapshots are not this environment's, or they are damaged.")
    for snapshot in np.ascontiguousarray(snapshots, np.uint8):
        if len(snapshot) < _HEADER_BYTES or (len(snapshot) - _HEADER_BYTES) % empty.nbytes:
            raise wrong
        header, path = np.split(snapshot, [_HEADER_BYTES])
        version, seed, episode, step, count, checksum, number, ended = header.view("<u8").tolist()
        path = path.view(empty.dtype.newbyteorder("<")).reshape(-1, len(empty))
        if version != _VERSION or count > len(path):
            raise wrong
        taken = actions.checked(path[:count], "A snapshot")
        try:
            origin = stored(episode - 1, step, seed) if episode else Origin(seed, step=step)
        except IndexError:
            raise wrong from None
        positions.append(Position(Address(origin, taken, checksum), number, bool(ended)))
    return batch(positions)
