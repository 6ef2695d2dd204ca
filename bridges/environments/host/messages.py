"""What the caller and its workers tell each other. On the wire each is a plain tuple."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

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
        parts = {name: np.array(array[0]) for name, array in (self.state or {}).items()}
        return next(iter(parts.values())) if len(parts) == 1 else parts


class Address(NamedTuple):
    """A state, given as the way to reach it."""

    origin: Origin
    actions: np.ndarray
    """[T, A]"""
    checksum: int | None = None
    """The checksum of what is observed there."""

    @classmethod
    def of(cls, sent: Sequence[Any]) -> "Address":
        """The address from the plain tuple that crossed the wire."""
        return cls(Origin(*sent[0]), *sent[1:])


class Trace(NamedTuple):
    """The steps of a run, up to the end of the episode."""

    rows: np.ndarray
    """[T, D + FLAGS] float64"""
    frames: np.ndarray | None = None
    """[T, P] uint8"""

    def then(self, later: "Trace") -> "Trace":
        """This trace, followed by a later one."""
        frames = [part for part in (self.frames, later.frames) if part is not None]
        return Trace(np.vstack([self.rows, later.rows]), np.vstack(frames) if frames else None)

    def gap(self, other: "Trace") -> float:
        """The largest difference. A run that ends sooner differs in a flag.

        A reward's last bits are left out. PushT adds up areas in the order of memory addresses.
        """
        gaps = [0.0]
        for first, second in zip(self, other, strict=True):
            if first is not None and second is not None and not np.array_equal(first, second):
                a, b = first[: len(second)], second[: len(first)]
                differs = (a != b) & ~((a != a) & (b != b))
                if first is self.rows:
                    differs[:, -FLAGS] &= ~np.isclose(a[:, -FLAGS], b[:, -FLAGS], 1e-12, 1e-12)
                gaps.extend(np.nan_to_num(abs(a[differs].astype(float) - b[differs]), nan=np.inf))
        return float(max(gaps)) or float(len(self.rows) != len(other.rows))


class Spaces(TypedDict):
    """What a worker reads off a new environment."""

    name: str
    parts: Sequence[tuple[str, int]]
    """The name and size of each part of the state."""
    cameras: dict[str, tuple[int, int]]
    observed_cameras: Sequence[str]
    observation_form: tuple[Any, ...]
    actions: tuple[Any, ...]
    """The fields of `Actions`."""
    time_limit: int | None
    control_rate: float | None


class Surveyed(TypedDict):
    """One worker's share of the survey."""

    episodes: Sequence[Sequence[Any]]
    """The `Address` of each episode's end."""
    rows: np.ndarray
    info_keys: Sequence[str]


class Trial(TypedDict, total=False):
    """How a way to restore did in its test. One that raised has only a `failure`."""

    failure: str
    gap: float
    """The largest difference from the uninterrupted episodes."""
    restore_seconds: float
    step_seconds: float
    reset_seconds: float


class Context(TypedDict, total=False):
    """A step of an episode, to branch from. If the episode ended first, it has only an address."""

    address: Sequence[Any]
    """An `Address`."""
    past: Sequence[Any]
    """The `Trace` of its history."""
    ahead: np.ndarray
    """The behaviour's next [H, A] actions."""
    refusal: str
    """In place of all else, why a stored state could not be set."""


def encoded(observation: Any) -> Any:
    """An observation in a form whose types survive the wire."""
    if isinstance(observation, Mapping):
        return "dict", [(encoded(key), encoded(part)) for key, part in observation.items()]
    if isinstance(observation, (tuple, list)):
        return "tuple", [encoded(part) for part in observation]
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
        return {decoded(key): decoded(part) for key, part in value}
    if kind == "tuple":
        return tuple(map(decoded, value))
    return value[0].copy() if kind == "array" else value
