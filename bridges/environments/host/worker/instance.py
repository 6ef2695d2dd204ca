"""One environment object, which is reset, stepped and watched."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import gymnasium
import numpy as np
from gymnasium.utils import seeding

from wamprobe_jax.bridges.environments.host.actions import Actions
from wamprobe_jax.bridges.environments.host.messages import FLAGS, Origin, Setup, Trace
from wamprobe_jax.bridges.environments.host.randomness import seed_globals
from wamprobe_jax.bridges.environments.host.worker import graphics, setters
from wamprobe_jax.bridges.environments.host.worker.spaces import Observations, describe_actions
from wamprobe_jax.bridges.resizing import resized
from wamprobe_jax.core.errors import InputError

RENDERED = "render"


class Code(NamedTuple):
    """The user's functions."""

    make: Callable[[], Any]
    get_state: Callable[[Any], Any] | None = None
    set_state: Callable[[Any, Any], Any] | None = None
    given: Any = None
    """The function or dm_control's task, where there is no id, and the keywords."""


def _made_alike(make: Callable[[], Any]) -> Any:
    """Make the environment under a fixed seed.

    Some wrappers reset with no seed as they are made, and aim the camera at what they find.
    """
    seeded = seeding.np_random
    seed_globals(0)
    with mock.patch.object(seeding, "np_random", lambda seed=None: seeded(seed or 0)):
        return make()


class Instance:
    """An environment, with its latest observation.

    `steps` counts from the reset, and `success_keys` are looked up in each step's info.
    """

    def __init__(self, code: Code, setup: Setup) -> None:
        self.code, self.env = code, _made_alike(code.make)
        if not isinstance(self.env, gymnasium.Env):
            raise InputError(
                f"The function must return one gymnasium.Env, not a {type(self.env).__name__}. "
                "Workers take the place of a vector environment, and the package shimmy converts "
                "those of other libraries."
            )
        self.space = Observations(self.env.observation_space)
        self.actions = Actions(**describe_actions(self.env.action_space))
        self.success_keys: Sequence[str] = setup.success_keys
        self.observation: Any = None
        self.info: dict[str, Any] = {}
        self.steps, self.has_ended = 0, False
        self.always_renders, self._picture = False, None
        self.first_frame: int | None = None  # A checksum.
        self.cameras = dict(self.space.cameras)
        self._rendered_size = self._first_render(setup.render) if setup.render else None
        if self._rendered_size:
            self.cameras[RENDERED] = self._rendered_size

    def __del__(self) -> None:
        if hasattr(self, "cameras"):
            graphics.release(self.env)

    def _first_render(self, wanted: Any) -> tuple[int, int]:
        """Render a first frame, and give the size that frames will have.

        It is always of the same state, since a renderer may aim its camera at what it first sees.
        """
        self.reset(Origin(0))
        frame: Any = self.env.render() if self.env.render_mode == "rgb_array" else None
        if np.ndim(frame) != 3:
            raise InputError('To render, make the environment with render_mode="rgb_array".')
        self.first_frame = zlib.crc32(np.asarray(frame).tobytes())
        if isinstance(wanted, int):
            shape = np.shape(frame)[:2]
            wanted = [max(1, round(side * wanted / max(shape))) for side in shape]
        return wanted[0], wanted[1]

    def layers(self) -> Iterator[Any]:
        """Its wrappers from the outside in, and then the environment itself."""
        layer = self.env
        while isinstance(layer, gymnasium.Wrapper):
            yield layer
            layer = layer.env
        yield layer

    def reset(self, origin: Origin) -> None:
        """Reset to an origin, and seed the generators that some environments use instead."""
        seed, inner = origin.seed, self.env.unwrapped
        graphics.make_current(self.env)
        seed_globals(seed)
        inner.np_random = np.random.default_rng(seed)
        for space in {
            id(layer.action_space): layer.action_space for layer in self.layers()
        }.values():
            space.seed(seed)
        reset = self.env.reset if origin.state is None else lambda seed: self._reset_to(origin)
        outcome = reset(seed=seed)
        if not isinstance(outcome, tuple) or len(outcome) != 2:
            raise InputError("The environment's reset must return (observation, info).")
        (self.observation, self.info), self.steps, self.has_ended = outcome, 0, False
        self._picture = self.env.render() if self.always_renders else None

    def _reset_to(self, origin: Origin) -> Any:
        """Set the state inside the reset, so that wrappers take its observation as the first."""
        inner, state = self.env.unwrapped, origin.stored_state()
        plain_reset = inner.reset

        def reset(**keywords: Any) -> Any:
            observation, info = plain_reset(**keywords)
            observe, given = setters.observer(inner, observation), None
            if self.code.set_state:
                given = self.code.set_state(self.env, state)
            else:
                setters.set_stored(inner, state)
            if given is None and observe is None:
                raise InputError(
                    f"{type(inner).__name__} has no _get_obs to observe a stored state with. Give "
                    "a set_state that returns the unwrapped environment's observation."
                )
            return (observe() if observe and given is None else given), info

        inner.reset = reset
        try:
            outcome = self.env.reset(seed=origin.seed)
        finally:
            del inner.reset
        for layer in (wrapper for wrapper in self.layers() if hasattr(wrapper, "_elapsed_steps")):
            layer._elapsed_steps = origin.step
        return outcome

    def _step(self, move: Any) -> tuple[float, bool, bool]:
        self.observation, reward, terminated, truncated, self.info = self.env.step(move)
        self.steps += 1
        if self.always_renders:
            self._picture = self.env.render()
        self.has_ended = bool(terminated or truncated)
        return reward, terminated, truncated

    def play(self, moves: Iterable[Any]) -> None:
        """Take the environment's own actions, until they or the episode end."""
        graphics.make_current(self.env)
        for move in () if self.has_ended else moves:
            self._step(move)
            if self.has_ended:
                break

    def record(self, moves: Iterable[Any], steps: int, *, frames: bool = False) -> Trace:
        """`play` for at most so many steps, and keep what each showed."""
        rows, flags, pictures = np.empty((steps, self.space.size + FLAGS)), list[Any](), []
        graphics.make_current(self.env)
        for row, move in zip(() if self.has_ended else rows, moves, strict=False):
            reward, terminated, truncated = self._step(move)
            self.space.write(self.observation, row)
            reward = reward if isinstance(reward, float) else np.asarray(reward).item()
            succeeded = any(map(self.info.get, self.success_keys))
            flags.append((reward, bool(terminated), bool(truncated), succeeded))
            if frames and self.cameras:
                pictures.append(self.frames())
            if self.has_ended:
                break
        rows = rows[: len(flags)]
        rows[:, -FLAGS:] = flags or 0
        return Trace(rows, np.stack(pictures) if pictures else None)

    def present(self, *, frames: bool = True) -> Trace:
        """What it shows now, as one step with no reward."""
        row = np.zeros(self.space.size + FLAGS)
        self.space.write(self.observation, row)
        return Trace(row[None], self.frames()[None] if frames and self.cameras else None)

    def frames(self) -> np.ndarray:
        """Every camera's frame, flat and joined."""
        frames = self.space.frames(self.observation)
        if self._rendered_size:
            graphics.make_current(self.env)
            picture = self._picture if self.always_renders else self.env.render()
            frames.append(resized(np.asarray(picture)[..., :3], self._rendered_size))
        return np.concatenate([frame.ravel() for frame in frames])

    def checksum(self) -> int:
        """A checksum of the present observation, by which a state is known again."""
        checksum = 0
        for part in self.space.parts:
            checksum = zlib.crc32(np.asarray(part.of(self.observation), float).tobytes(), checksum)
        return checksum
