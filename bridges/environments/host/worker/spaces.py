"""Between Gymnasium's spaces and our arrays: a state vector, frames, and a row of actions."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from wamprobe_jax.bridges.environments.host.frames import SMALLEST_IMAGE, as_frame
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import MAX_STATE_SIZE, check_range

MAX_CHOICES = 2**16


class Part(NamedTuple):
    """One array of an observation, and the keys that lead to it."""

    path: tuple[Any, ...]
    space: Any

    @property
    def name(self) -> str:
        is_named = self.path and isinstance(self.path[0], str)
        kind = [] if is_named else ["pixels" if self.is_image else "observation"]
        return "_".join(map(str, [*kind, *self.path]))

    @property
    def is_image(self) -> bool:
        space = self.space
        if not isinstance(space, spaces.Box) or not 2 <= len(space.shape) <= 4:
            return False
        is_large = sorted(space.shape)[-2] >= SMALLEST_IMAGE
        if space.dtype == np.uint8:
            return bool(is_large and space.high.max() == 255)
        has_colours = len(space.shape) > 2 and 3 in (space.shape[-1], space.shape[-3])
        is_unit = space.dtype.kind == "f" and space.low.min() == 0 and space.high.max() == 1
        return bool(is_large and has_colours and is_unit)

    @property
    def size(self) -> int:
        return int(spaces.flatdim(self.space))

    def of(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation

    @property
    def flatten(self) -> Callable[[Any], np.ndarray]:
        """As `gymnasium.spaces.flatten` has it, so a discrete value is one-hot."""
        if isinstance(self.space, (spaces.Box, spaces.MultiBinary)):
            return lambda value: np.asarray(value).ravel()
        return functools.partial(spaces.flatten, self.space)


def _parts(space: Any, path: tuple[Any, ...] = ()) -> Iterator[Part]:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        inner = space.spaces
        for key, child in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
            yield from _parts(child, (*path, key))
    elif isinstance(space, (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)):
        yield Part(path, space)
    else:
        where = "".join(f"[{key!r}]" for key in path)
        raise InputError(
            f"The observation{where} is a {type(space).__name__} space, which has no fixed array "
            "of numbers. Leave it out with gymnasium.wrappers.FilterObservation, or turn it into "
            "a Box with TransformObservation."
        )


class Observations:
    """An observation space as `vectors`, which make up the state, and `images`."""

    def __init__(self, space: Any) -> None:
        self.parts = [part for part in _parts(space) if part.size]
        self.form = describe_observations(space)
        self.images = [part for part in self.parts if part.is_image]
        self.vectors = [part for part in self.parts if not part.is_image]
        ends = np.cumsum([0, *(part.size for part in self.vectors)]).tolist()
        self.size, flattens = ends[-1], (part.flatten for part in self.vectors)
        self._writers = list(zip(self.vectors, flattens, ends, ends[1:], strict=False))
        check_range("The size of an observation", self.size, int(not self.images), MAX_STATE_SIZE)
        self.cameras = {p.name: as_frame(p.space.low).shape[:2] for p in self.images}

    def write(self, observation: Any, row: np.ndarray) -> None:
        """Write an observation's state into the first columns of `row`."""
        for part, flatten, start, stop in self._writers:
            numbers = flatten(part.of(observation))
            if len(numbers) != stop - start:
                raise InputError(
                    f"The environment gave {len(numbers)} numbers for {part.name}, and its "
                    f"observation_space says {stop - start}. Mend one of them."
                )
            row[start:stop] = numbers

    def frames(self, observation: Any) -> list[np.ndarray]:
        return [as_frame(part.of(observation)) for part in self.images]


def describe_observations(space: Any, path: tuple[Any, ...] = ()) -> tuple[Any, ...]:
    """The form of an observation as plain data, from which `observation_of` builds one again."""
    if isinstance(space, spaces.Dict):
        items = space.spaces.items()
        return "dict", [(key, describe_observations(child, (*path, key))) for key, child in items]
    if isinstance(space, spaces.Tuple):
        return "tuple", [describe_observations(child, (*path, n)) for n, child in enumerate(space)]
    part, array = Part(path, space), (space.shape, space.dtype.name)
    if part.is_image:
        return "image", *array, part.name
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        firsts = np.ravel(getattr(space, "start", 0 * counts))
        return "choices", *array, counts.tolist(), firsts.tolist()
    return "numbers", *array


def describe_actions(space: Any) -> dict[str, Any]:
    """The keywords of `Actions` for an action space."""
    if isinstance(space, spaces.Discrete):
        low, high = space.start, space.start + space.n - 1
    elif isinstance(space, spaces.MultiDiscrete):
        low = getattr(space, "start", 0 * space.nvec)
        high = low + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, spaces.Box):
        low, high = space.low, space.high
    else:
        raise InputError(
            f"The action is a {type(space).__name__} space. Box, Discrete, MultiDiscrete and "
            "MultiBinary are supported: turn it into one with gymnasium.wrappers.TransformAction."
        )
    low, high = np.ravel(low).astype(float), np.ravel(high).astype(float)
    if space.dtype.kind != "f" and (high - low).max() >= MAX_CHOICES:
        raise InputError(
            f"An axis of the action has more than {MAX_CHOICES:,} choices. Make it a Box of "
            "floats with gymnasium.wrappers.TransformAction."
        )
    return {"low": low, "high": high, "shape": space.shape, "dtype": space.dtype.name}
