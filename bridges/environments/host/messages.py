"""What the caller and its workers tell each other. On the wire each is a plain tuple."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

FLAGS = 4
"""After the state, a step's row has its reward, and whether it terminated, truncated, succeeded."""


class Setup(NamedTuple):
    """What a worker needs before anything else."""

    code: bytes
    """The caller's own pickle of what to make, and of `get_state` and `set_state`."""
    python_version: Sequence[int] | None
    """That of the pickled functions, if there are any."""
    folders: Sequence[str]
    render: int | Sequence[int] | None
    success_keys: Sequence[str]
    tolerance: float


class Plan(NamedTuple):
    """How an environment is brought back to a state, as the tests on it have found."""

    method: str = "replay"
    replay_below: float = 0
    """So early in an episode, replay is quicker than a fork."""
    repeats: bool = True
    """The same seed and actions give the same episode."""
    remake: bool = False
    """They do so only in a new object."""
    alone: bool = False
    """Its objects share state, so a worker can hold only one episode at a time."""
    always_renders: bool = False
    """Rendering changes it, as LunarLander's exhaust fades, so no step may go unrendered."""
    is_noisy: bool = False
    """Its steps draw random numbers that change what follows."""


class Origin(NamedTuple):
    """Where an episode begins: at a reset, or in the state that a log has for one of its steps."""

    seed: int
    episode: int = -1
    step: int = 0
    state: Mapping[str, np.ndarray] | None = None
    """Each part has a leading axis of 1."""

    @property
    def key(self) -> tuple[int, int, int]:
        return self.seed, self.episode, self.step

    def stored_state(self) -> Any:
        """A copy of `state`: the array if it has one part, and otherwise the mapping."""
        parts = {name: np.array(own[0]) for name, own in (self.state or {}).items()}
        return next(iter(parts.values())) if len(parts) == 1 else parts


class Address(NamedTuple):
    """A state, as the way to it."""

    origin: Origin
    actions: np.ndarray
    """[T, A]"""
    mark: int | None = None
    """The checksum of what is observed there."""

    @classmethod
    def of(cls, sent: Sequence[Any]) -> "Address":
        return cls(Origin(*sent[0]), *sent[1:])


class Trace(NamedTuple):
    """The steps of a run, up to the end of the episode."""

    rows: np.ndarray
    """[T, D + FLAGS] float64"""
    frames: np.ndarray | None = None
    """[T, P] uint8"""

    def then(self, later: "Trace") -> "Trace":
        frames = [own for own in (self.frames, later.frames) if own is not None]
        return Trace(np.vstack([self.rows, later.rows]), np.vstack(frames) if frames else None)

    def gap(self, other: "Trace") -> float:
        """The largest difference. A run that ends sooner differs in a flag.

        A reward's last bits are left out. PushT adds up areas in the order of memory addresses.
        """
        gaps = [0.0]
        for ours, theirs in zip(self, other, strict=True):
            if ours is not None and theirs is not None and not np.array_equal(ours, theirs):
                a, b = ours[: len(theirs)], theirs[: len(ours)]
                differs = (a != b) & ~((a != a) & (b != b))
                if ours is self.rows:
                    differs[:, -FLAGS] &= ~np.isclose(a[:, -FLAGS], b[:, -FLAGS], 1e-12, 1e-12)
                gaps.extend(np.nan_to_num(abs(a[differs].astype(float) - b[differs]), nan=np.inf))
        return float(max(gaps)) or float(len(self.rows) != len(other.rows))


def encoded(observation: Any) -> Any:
    """An observation in a form whose types survive the wire."""
    if isinstance(observation, Mapping):
        return "dict", [(encoded(key), encoded(own)) for key, own in observation.items()]
    if isinstance(observation, (tuple, list)):
        return "tuple", [encoded(own) for own in observation]
    if isinstance(observation, (np.ndarray, np.generic)) or hasattr(observation, "__array__"):
        return "array", np.asarray(observation)[None]
    return "plain", observation


def decoded(sent: Any) -> Any:
    """The inverse of `encoded`.

    >>> decoded(encoded({"cards": (14, True), "height": np.float32(2)}))
    {'cards': (14, True), 'height': np.float32(2.0)}
    """
    kind, value = sent
    if kind == "dict":
        return {decoded(key): decoded(own) for key, own in value}
    if kind == "tuple":
        return tuple(map(decoded, value))
    return value[0].copy() if kind == "array" else value
