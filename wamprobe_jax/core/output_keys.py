"""Picks a prediction out of the dictionary, tuple or distribution that a model returns."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.model import Capabilities, Transition

Key = str | int | tuple[str | int, ...]
"""A dictionary's key, a position, or an attribute. A tuple of them is a path."""
_DRAWS = ("sample", "rsample")
_OF_DISTRIBUTIONS = ("mean", "mode", "sample")


def _path(key: Any, keyword: str) -> tuple[str | int, ...]:
    if key is None:
        return ()
    path = tuple(key) if isinstance(key, tuple | list) else (key,)
    if any(isinstance(part, bool) or not isinstance(part, str | int) for part in path):
        raise InputError(
            f"{keyword} must be a key such as 'next_state', a position such as 0, or a path such "
            f"as ('state', 'mean'), not {key!r}."
        )
    return path


def _keys_of(value: Any) -> list[Any]:
    """What can be picked out of a value. An array has nothing, though it has a `mean`."""
    if isinstance(value, Mapping):
        return list(value.keys())
    if isinstance(value, tuple | list):
        return list(getattr(value, "_fields", range(len(value))))
    if hasattr(type(value), "sample"):
        return [name for name in _OF_DISTRIBUTIONS if hasattr(type(value), name)]
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    names = () if hasattr(value, "ndim") else getattr(value, "__dict__", ())
    return [name for name in names if not name.startswith("_")]


def choosing_hint(value: Any, keyword: str = "output") -> str:
    """How to pick the prediction out of this value, as a sentence to append.

    >>> choosing_hint({"next": 0, "loss": 1})
    " Say which part is the prediction, as in output='next'. It has 'next', 'loss'."
    """
    if not (keys := _keys_of(value)):
        return ""
    listed = ", ".join(map(repr, keys[:12]))
    return f" Say which part is the prediction, as in {keyword}={keys[0]!r}. It has {listed}."


@dataclasses.dataclass(frozen=True)
class OutputKeys:
    """Where a model's answer holds its next state, and any reward and end."""

    paths: Transition
    keyword: str

    @classmethod
    def of(cls, output: "Key | Transition | None", keyword: str = "output") -> "OutputKeys":
        """From a wrapper's keyword: one key, or a Transition of keys."""
        keys = output if isinstance(output, Transition) else Transition(output)
        return cls(Transition._make(_path(key, keyword) for key in keys), keyword)

    @property
    def samples(self) -> bool:
        """Whether it draws from a distribution, which makes the model stochastic."""
        return any(path and path[-1] in _DRAWS for path in self.paths)

    def recorded_in(self, model: Capabilities) -> Capabilities:
        """The manifest, with these keys in its provenance."""
        named = {name: list(path) for name, path in self.paths._asdict().items() if path}
        steps = {**model.provenance.preprocessing, self.keyword: named}
        provenance = dataclasses.replace(model.provenance, preprocessing=steps)
        return dataclasses.replace(model, provenance=provenance) if named else model

    def pick(self, answer: Any, draw: Callable[[Any], Any] = lambda method: method()) -> Transition:
        """The parts that the keys name. `draw` calls a distribution's `sample` method.

        >>> OutputKeys.of(Transition(("next", 0), reward="r")).pick({"next": [5, 6], "r": 1})
        Transition(next_state=5, reward=1, terminated=None)
        """
        given = answer if isinstance(answer, Transition) else Transition(answer)
        sources = given if isinstance(answer, Transition) else (answer,) * len(given)
        parts = []
        for part, source, path in zip(given, sources, self.paths, strict=True):
            for key in path:
                part = source = self._part(source, key, draw)
            parts.append(part)
        return Transition._make(parts)

    def _part(self, value: Any, key: str | int, draw: Callable[[Any], Any]) -> Any:
        kind, keys = type(value).__name__, _keys_of(value)
        if isinstance(value, Mapping):
            if key in keys:
                return value[key]
        elif isinstance(key, int):
            if isinstance(value, tuple | list) and -len(value) <= key < len(value):
                return value[key]
        elif not hasattr(value, "ndim") and hasattr(value, key):
            part = getattr(value, key)
            # PyTorch's distributions have `mean` as a property, and Distrax's as a method.
            if not callable(part):
                return part
            return draw(part) if key in _DRAWS else part()
        if not keys:
            raise InputError(f"{self.keyword} names {key!r}, but that part is a plain {kind}.")
        raise unknown_name(f"{self.keyword} key of the returned {kind}", key, map(str, keys))
