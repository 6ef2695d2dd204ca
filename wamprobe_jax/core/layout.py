"""What each number of a state and of an action means."""

import contextlib
import dataclasses
import itertools
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.formulas import formula
from wamprobe_jax.core.hashing import UNLESS_EMPTY
from wamprobe_jax.core.limits import MAX_STATE_SIZE, check_range

Role = Literal["effector", "gripper", "joint", "player", "object", "background", "setting", "other"]
Kind = Literal["position", "velocity", "angle", "quaternion", "scalar", "flag", "alive"]

PARTS: dict[str, tuple[Role, ...]] = {
    "robot": ("effector", "gripper", "joint"),
    "objects": ("object",),
    "background": ("background",),
}


@dataclass(frozen=True)
class Field:
    """A named run of a state's columns.

    A `setting` is constant within a context, like a goal or a size. Settings and flags are never
    scored, and rewards read settings from the true start, so a model cannot move the goal.
    An `inert` setting is one that the physics ignores, so no prediction should depend on it.
    `scale` turns the field's unit into the layout's, and 0 leaves the field out of distances.
    In distances each column is also divided by its `spread`, where the field has them.
    Quaternions are (w, x, y, z). An `alive` field named `cup_alive` belongs to the field `cup`.
    `low` and `high` are workspace or joint limits, one for each column.
    A position may be that of an entity, with an `entity_type` such as "brick", and an `extent`:
    its width along each axis. A game's `player` is the entity that the action steers.
    """

    name: str
    size: int = 1
    role: Role = "other"
    kind: Kind = "position"
    unit: str = "m"
    scale: float | None = None
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    spread: tuple[float, ...] = dataclasses.field(default=(), metadata=UNLESS_EMPTY)
    inert: bool = dataclasses.field(default=False, metadata=UNLESS_EMPTY)
    entity_type: str = dataclasses.field(default="", metadata=UNLESS_EMPTY)
    extent: tuple[float, ...] = dataclasses.field(default=(), metadata=UNLESS_EMPTY)

    def __post_init__(self) -> None:
        if not self.name.isidentifier():
            raise InputError(f"The field name {self.name!r} must be letters, digits and '_'.")
        if self.size < 1 or (self.kind == "quaternion" and self.size != 4):
            raise InputError(f"The {self.kind} field {self.name!r} cannot have size {self.size}.")
        if any(limit is not None and len(limit) != self.size for limit in (self.low, self.high)):
            raise InputError(f"The field {self.name!r} needs {self.size} values in each limit.")
        if self.spread and (len(self.spread) != self.size or not min(self.spread) > 0):
            raise InputError(f"The field {self.name!r} needs {self.size} spreads above 0.")
        if self.extent and (len(self.extent) != self.size or not min(self.extent) > 0):
            raise InputError(f"The field {self.name!r} needs {self.size} extents above 0.")
        if self.inert and self.role != "setting":
            raise InputError(f"The field {self.name!r} is inert, so its role must be 'setting'.")

    @property
    def weight(self) -> float:
        """The factor on this field in a distance."""
        if self.role == "setting" or self.kind in ("flag", "alive"):
            return 0.0
        return 1.0 if self.scale is None else self.scale

    @property
    def weights(self) -> np.ndarray:
        """[size]: the factor on each column in a distance."""
        return self.weight / np.array(self.spread or (1.0,) * self.size)


@dataclass(frozen=True)
class ActionSpec:
    """An action's axes, bounds and meaning. Axes that are not `gripper_axes` are motion.

    `no_op` has one formula per axis for the action that holds still: "0" for a displacement,
    and the present value, such as "gripper", for an absolute command. Empty means zeros, and None
    that no action holds still.
    In-distribution suites use the share `usual_range` of the motion bounds, which leaves the
    rest for the out-of-distribution action split.

    A discrete action has `choices`: for each axis, how many whole numbers from 0 it can take.
    """

    name: str
    axes: tuple[str, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    gripper_axes: tuple[int, ...] = ()
    no_op: tuple[str, ...] | None = ()
    control: Literal["delta", "absolute", "unknown"] = "delta"
    frame: str = "world"
    unit: str = "normalised"
    usual_range: float = 1.0
    choices: tuple[int, ...] = dataclasses.field(default=(), metadata=UNLESS_EMPTY)

    def __post_init__(self) -> None:
        sizes = {len(self.axes), len(self.low), len(self.high), len(self.no_op or self.axes)}
        if len(sizes) != 1:
            raise InputError(f"The action {self.name!r} needs one bound and no-op for each axis.")
        if any(not low < high for low, high in zip(self.low, self.high, strict=True)):
            raise InputError(f"The action {self.name!r} has a low bound at or above its high one.")
        if any(not 0 <= axis < self.size for axis in self.gripper_axes):
            raise InputError(f"The action {self.name!r} has no axis {self.gripper_axes}.")
        bounds = [(0, count - 1) for count in self.choices]
        if bounds and bounds != list(zip(self.low, self.high, strict=True)):
            raise InputError(
                f"The discrete action {self.name!r} needs a count of choices for each axis, with "
                "bounds from 0 to one less than that count."
            )

    @property
    def size(self) -> int:
        return len(self.axes)

    @property
    def motion_axes(self) -> tuple[int, ...]:
        """The axes that are not the gripper's."""
        return tuple(axis for axis in range(self.size) if axis not in self.gripper_axes)

    @property
    def half_range(self) -> np.ndarray:
        return (np.array(self.high, np.float32) - np.array(self.low, np.float32)) / 2

    @property
    def dtype(self) -> type[np.generic]:
        return np.int32 if self.choices else np.float32

    @property
    def centre(self) -> np.ndarray:
        """[A]: the middle of the bounds, or the first choice of a discrete action."""
        middle = (np.array(self.low) + np.array(self.high)) / 2
        return (0 * middle if self.choices else middle).astype(self.dtype)

    @property
    def span(self) -> np.ndarray:
        """[A]: how far an axis goes from rest. Half its range, unless a fixed no-op is off centre.

        >>> ActionSpec("a", ("throttle", "steering"), (0.0, -1.0), (1.0, 1.0)).span
        array([1., 1.], dtype=float32)
        """
        spans = self.half_range
        for axis, rest in self._fixed_no_ops().items():
            if axis in self.motion_axes:
                spans[axis] = max(self.high[axis] - rest, rest - self.low[axis])
        return spans

    def _fixed_no_ops(self) -> dict[int, float]:
        """The no-op of each axis for which it is a number. The others follow the state."""
        if self.no_op is None:
            return {}
        fixed = {}
        for axis in range(self.size):
            with contextlib.suppress(ValueError):
                fixed[axis] = float(self.no_op[axis]) if self.no_op else 0.0
        return fixed

    def cost(self, actions: Any) -> Any:
        """[...] sizes of [..., A] actions, from a fixed no-op or else from 0.

        Each axis adds its square in half ranges, or 1 for another choice.
        """
        fixed, shape = self._fixed_no_ops(), (*[1] * (actions.ndim - 1), -1)
        rest = np.array([fixed.get(axis, 0) for axis in range(self.size)], np.float32)
        moves = (actions - rest.reshape(shape)) / self.half_range.reshape(shape)
        return (moves != 0 if self.choices else moves**2).sum(-1).astype(np.float32)

    def features(self, actions: Any) -> Any:
        """[..., A] actions on one scale: over their usual size, or a column for each choice.

        >>> spec = ActionSpec("a", ("x", "y"), (0, 0), (2, 1), choices=(3, 2))
        >>> spec.features(np.array([2, 0])).tolist()
        [0.0, 0.0, 1.0, 1.0, 0.0]
        """
        shape = (*[1] * (actions.ndim - 1), -1)
        if not self.choices:
            return actions / self.usual_size.reshape(shape)
        axes = np.repeat(np.arange(self.size), self.choices)
        choices = np.concatenate([np.arange(count) for count in self.choices])
        return (actions[..., axes] == choices.reshape(shape)).astype(np.float32)

    @property
    def usual_size(self) -> np.ndarray:
        """Half of the range that each axis usually takes, which puts the axes on one scale."""
        is_motion = np.isin(np.arange(self.size), self.motion_axes)
        return self.half_range * np.where(is_motion, self.usual_range, 1).astype(np.float32)


@dataclass(frozen=True)
class Layout:
    """The fields of a state vector, in order, and the action. Distances are in `unit`."""

    fields: tuple[Field, ...]
    action: ActionSpec
    unit: str = "m"

    def __post_init__(self) -> None:
        check_range("The size of a state", self.size, 0, MAX_STATE_SIZE)
        names = [field.name for field in self.fields]
        for field in self.fields:
            if names.count(field.name) > 1:
                raise InputError(f"The layout has two fields named {field.name!r}.")
            is_scaled = field.scale is not None or field.spread
            if field.weight and not is_scaled and field.unit != self.unit:
                raise InputError(
                    f"The field {field.name!r} is in {field.unit!r} but distances are in "
                    f"{self.unit!r}. Give it a scale, or scale 0 to leave it out."
                )
        self.no_op(np.zeros(self.size), np)

    @property
    def size(self) -> int:
        """How many numbers a state has."""
        return sum(field.size for field in self.fields)

    def columns(self, name: str) -> slice:
        """Where a field lies in the state vector."""
        starts = itertools.accumulate((field.size for field in self.fields), initial=0)
        for field, start in zip(self.fields, starts, strict=False):
            if field.name == name:
                return slice(start, start + field.size)
        raise unknown_name("field", name, (field.name for field in self.fields))

    def column_mask(self, *roles: Role) -> np.ndarray:
        """[D] booleans that mark the fields with any of these roles."""
        return np.array([f.role in roles for f in self.fields for _ in range(f.size)], bool)

    def scored(self, part: str | None = None) -> tuple[Field, ...]:
        """The fields that count in distances: all, or those of one of `PARTS` or `field_groups`."""
        fields = tuple(field for field in self.fields if field.weight)
        if part is None:
            return fields
        if part in PARTS:
            return tuple(field for field in fields if field.role in PARTS[part])
        return tuple(field for field in fields if part in (field.name, field.entity_type))

    @property
    def field_groups(self) -> tuple[str, ...]:
        """What is scored apart: each field with a role, or each type of entity if there are any."""
        fields = [field for field in self.scored() if field.role != "other"]
        types = [field.entity_type for field in fields if field.entity_type]
        return tuple(dict.fromkeys(types or (field.name for field in fields)))

    def evaluate(self, text: str, states: Any, xp: Any) -> Any:
        """A formula's value on [..., D] states, as [...]."""
        fields = dict.fromkeys((field.name for field in self.fields), tuple[Any, ...]())
        # Slicing every column of a wide state would take seconds to trace.
        for name in (name for name in fields if name in text):
            fields[name] = tuple(states[..., i] for i in range(self.size)[self.columns(name)])
        return xp.broadcast_to(formula.evaluate(text, fields, xp), states.shape[:-1])

    def no_op(self, states: Any, xp: Any) -> Any:
        """The action [..., A] that holds [..., D] states still, or its `centre` if none does."""
        action = self.action
        dtype = action.dtype if action.choices else states.dtype
        if action.no_op is None or not action.size:
            return xp.broadcast_to(action.centre.astype(dtype), (*states.shape[:-1], action.size))
        texts = action.no_op or ("0",) * action.size
        return xp.stack([self.evaluate(text, states, xp) for text in texts], -1).astype(dtype)
