"""The keywords of `from_gymnasium` and `from_dm_control`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from wamprobe_jax.bridges.environments.base import Options
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.limits import MAX_EPISODE_STEPS, check_range
from wamprobe_jax.core.user_code import load_user_object

METHODS = ("copy", "setter", "deepcopy", "fork", "replay")
RENDER_SIZE, MAX_RENDER_SIZE = 128, 2048
MAX_FIRST_SEED = 2**30


@dataclasses.dataclass(frozen=True)
class HostOptions(Options):
    """The options of a host environment. docs/reference/environments.md describes each."""

    make: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    render: bool | int | Sequence[int] = False
    success: str | None = None
    episode_steps: int | None = None
    episodes_path: Any = None
    stored: Any = None
    columns: Mapping[str, Any] | None = None
    log_tolerance: float = 0.01
    processes: int | None = None
    python: str | Path | None = None
    restore: str | None = None
    restore_tolerance: float = 0.0
    get_state: Callable[[Any], Any] | None = None
    set_state: Callable[[Any, Any], Any] | None = None
    first_seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.make, Mapping):
            raise InputError("make must be a mapping of keywords, such as {'obs_type': 'pixels'}.")
        if not isinstance(self.render, bool):
            is_pair = isinstance(self.render, list | tuple) and len(self.render) == 2
            sides: Any = self.render if is_pair else [self.render]
            for side in sides:
                check_range("A side in render", side, 1, MAX_RENDER_SIZE)
        if self.episode_steps is not None:
            check_range("episode_steps", self.episode_steps, 1, MAX_EPISODE_STEPS)
        if self.first_seed is not None:
            check_range("first_seed", self.first_seed, 0, MAX_FIRST_SEED)
        for name in ("log_tolerance", "restore_tolerance"):
            if not isinstance(value := getattr(self, name), int | float) or not value >= 0:
                raise InputError(f"{name} must be a number from 0, not {value!r}.")
        if self.episodes_path is not None and self.stored is not None:
            raise InputError("Give episodes_path or stored, not both.")
        if self.restore not in (None, *METHODS):
            raise unknown_name("way to restore", self.restore, METHODS)
        if self.get_state and (self.restore or not self.set_state):
            raise InputError("get_state needs set_state, and together they replace restore.")
        if self.set_state and not self.get_state and self.log is None:
            raise InputError("set_state needs get_state, or stored states to set.")

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        given = dict(keywords)
        known = [field.name for field in dataclasses.fields(cls)]
        for key in given.keys() - known:
            hint = f"If it is for the environment itself, give make={{{key!r}: ...}}."
            raise InputError(f"{unknown_name('option of the environment', key, known)} {hint}")
        for key in ("get_state", "set_state"):
            if isinstance(given.get(key), str):
                given[key] = load_user_object(given[key])
        return super().of(given)

    @property
    def log(self) -> Any:
        """The logged episodes or the stored states, whichever was given."""
        return self.stored if self.episodes_path is None else self.episodes_path

    @property
    def render_size(self) -> Any:
        """None, the longer side, or the height and width."""
        return RENDER_SIZE if self.render is True else self.render or None
