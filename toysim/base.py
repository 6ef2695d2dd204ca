"""What the toy worlds share: a square metre, and a round effector moved by displacements."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.layout import ActionSpec, Field
from wamprobe_jax.core.suite import Resolution
from wamprobe_jax.core.task import Kinematics, Task
from wamprobe_jax.simulation.draws import uniform
from wamprobe_jax.stats.draws import key_words
from wamprobe_jax.toysim import renderer
from wamprobe_jax.toysim.plane import Scalar, Vector

GAIN = 0.075
"""Metres moved in one step, along one axis, by an action of 1."""
USUAL_RANGE = 2 / 3
TOUCH_MARGIN = 0.01
GUST = 0.25 * GAIN
"""Metres by which a noise of 1 blows a free ball off its course in one step."""

EFFECTOR = Field("effector", 2, "effector", low=(0.0, 0.0), high=(1.0, 1.0))
PLANAR = ActionSpec("planar-delta", ("x", "y"), (-1.0, -1.0), (1.0, 1.0), usual_range=USUAL_RANGE)
GRIPPER = Field("gripper", 1, "gripper", "scalar", "closure", 0.1, (0.0,), (1.0,))
PLANAR_WITH_GRIPPER = ActionSpec(
    "planar-delta-gripper",
    ("x", "y", "gripper"),
    low=(-1.0, -1.0, 0.0),
    high=(1.0, 1.0, 1.0),
    gripper_axes=(2,),
    no_op=("0", "0", "gripper"),
    usual_range=USUAL_RANGE,
)
# A diagonal step at full speed is 0.106 m, and reversing it changes the speed by twice that.
KINEMATICS = Kinematics("effector", (0, 1), GAIN, max_speed=0.11, max_acceleration=0.22)


class Draws:
    """Uniform numbers from one call to the generator, since each call is compiled anew."""

    def __init__(self, key: jax.Array, count: int, stream: int = 0) -> None:
        # A loop stops XLA from copying the cipher into every use of a draw, as no barrier does.
        def draw(row: jax.Array) -> jax.Array:
            return uniform(key_words(key), row[None], count)[0]

        self._unused = list(jax.lax.map(draw, jnp.array([stream, stream + 1]))[0])

    def between(self, low: Scalar, high: Scalar) -> jax.Array:
        """The next draw, uniform from `low` to `high`."""
        return low + (high - low) * self._unused.pop()

    def either_side(self, low: float, high: float) -> jax.Array:
        """A size between `low` and `high`, with a random sign."""
        signed = self.between(low - high, high - low)
        return signed + jnp.where(signed < 0, -low, low)

    def point(self, low: float, high: float) -> Vector:
        """A point whose coordinates are each uniform from `low` to `high`."""
        return Vector(self.between(low, high), self.between(low, high))


def steer(displacement: Vector, *others: Scalar) -> jax.Array:
    """The action for a displacement, shortened to the usual range, followed by `others`."""
    longest = jnp.maximum(jnp.abs(displacement.x), jnp.abs(displacement.y))
    action = displacement * (1 / jnp.maximum(GAIN, longest / USUAL_RANGE))
    return jnp.array([action.x, action.y, *others], jnp.float32)


@dataclass(frozen=True)
class ToyWorld:
    """A world whose state starts with the layout's fields, in order, and has a `drift`.

    The effector moves by `drift` in each step before the start. `noise` is the standard deviation
    of the error in each motion command, in action units.
    """

    noise: float = 0.0

    task: ClassVar[Task]
    version: ClassVar[int] = 1
    history: ClassVar[int] = 4
    noise_sources: ClassVar[int] = 2
    phases: ClassVar[tuple[str, ...]] = ("free",)
    cameras: ClassVar[Mapping[str, Resolution]] = renderer.CAMERAS
    tracker: ClassVar[str | None] = "wamprobe_jax.toysim.tracker:make_tracker"

    def __post_init__(self) -> None:
        is_number = isinstance(self.noise, int | float) and not isinstance(self.noise, bool)
        if not is_number or not 0 <= self.noise < math.inf:
            raise InputError(f"noise must be a number from 0 up, such as 0.1, not {self.noise!r}.")
        # 0 and 0.0 must give one recipe.
        object.__setattr__(self, "noise", float(self.noise))

    @property
    def noise_size(self) -> int:
        return self.noise_sources if self.noise else 0

    def observe(self, state: Any) -> jax.Array:
        """The [D] observation: the state's first leaves, in the layout's order."""
        return jnp.array(jax.tree.leaves(state)[: self.task.layout.size], jnp.float32)

    pose = observe

    def as_observed(self, state: Any, observation: jax.Array) -> Any:
        """The state with this [D] observation in place of its own."""
        leaves, structure = jax.tree.flatten(state)
        return jax.tree.unflatten(structure, [*observation, *leaves[len(observation) :]])

    def render(self, pose: jax.Array, camera: str, size: Resolution) -> jax.Array:
        if camera not in self.cameras:
            raise unknown_name("camera", camera, self.cameras)
        return renderer.render(self.task.layout, pose, size)

    def visible(self, state: Any) -> jax.Array:
        return jnp.ones(self.task.layout.size, bool)

    def lead_in(self, state: Any) -> jax.Array:
        return steer(state.drift)

    def phase(self, state: Any) -> jax.Array:
        return jnp.int32(0)

    def moved(self, effector: Vector, action: jax.Array, noise: jax.Array) -> Vector:
        """The effector after one step, within the action's bounds and its own limits."""
        field = self.task.layout.fields[0]

        def along(axis: int, position: Scalar) -> jax.Array:
            assert field.low is not None
            assert field.high is not None
            command = action[axis] + self.noise * noise[axis] if self.noise else action[axis]
            step = GAIN * jnp.clip(command, -1, 1).astype(jnp.float32)
            return jnp.clip(position + step, field.low[axis], field.high[axis])

        return Vector(along(0, effector.x), along(1, effector.y))

    def blown(self, motion: Vector, noise: jax.Array) -> Vector:
        """A free ball's motion in one step, with the gust that the last two draws give."""
        return motion + Vector(noise[2], noise[3]) * (GUST * self.noise) if self.noise else motion
