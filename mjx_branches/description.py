"""The `options` of a benchmark file that describe an MJCF scene.

docs/reference/mujoco.md has each key.
"""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.core.layout import Kind, Role

MAX_VARIANTS = 256
MAX_IMAGE_SIDE = 4096
MAX_LEAD_STEPS = 1000
SOURCES = ("body", "site", "orientation", "joints", "velocities", "activations", "values")
ADDED_VELOCITIES = "velocities"
NO_OP_REMEDY = (
    "Give each such axis its present value, as in `no_op: hand.x`, or `no_op: null` if no action "
    "holds still."
)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _ordered(bounds: tuple[Any, Any]) -> tuple[Any, Any]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"a range is [low, high], not {list(bounds)}")
    return bounds


def _identifier(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("formulas use this name, so it must be letters, digits and '_'")
    return name


Name = Annotated[str, AfterValidator(_identifier)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)]
Numbers = Annotated[tuple[float, ...], BeforeValidator(_listed), Field(min_length=1)]
Range = Annotated[tuple[float, float], AfterValidator(_ordered)]
Steps = Annotated[int, Field(ge=0, le=MAX_LEAD_STEPS)]
Side = Annotated[int, Field(ge=1, le=MAX_IMAGE_SIDE)]


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class FieldSource(Section):
    """Where a state field is read from. What is left out follows from the source."""

    body: str | None = None
    site: str | None = None
    orientation: str | None = None
    joints: Texts | None = None
    velocities: Texts | None = None
    activations: Texts | None = None
    values: Texts | None = None
    axes: Literal["x", "y", "z", "xy", "xz", "yz", "xyz"] = "xyz"
    role: Role | None = None
    kind: Kind | None = None
    unit: str | None = None
    scale: float | None = Field(None, ge=0)
    low: Numbers | None = None
    high: Numbers | None = None
    inert: bool = False

    @model_validator(mode="after")
    def _one_source(self) -> "FieldSource":
        if sum(getattr(self, key) is not None for key in SOURCES) != 1:
            raise ValueError(f"give exactly one of {', '.join(SOURCES)}")
        if self.axes != "xyz" and self.body is None and self.site is None:
            raise ValueError("axes is for a body or a site")
        return self


class Axis(Section):
    range: Range = (-1.0, 1.0)
    gripper: bool = False
    no_op: str | None = "0"
    expert: str | None = None

    @property
    def lacks_no_op(self) -> bool:
        return "no_op" not in self.model_fields_set


class Action(Section):
    axes: dict[Name, Axis] = Field(min_length=1)
    actuators: dict[str, Texts] = {}
    mocap: dict[str, Texts] = {}
    align_welds: bool | None = None
    name: str | None = None
    control: Literal["delta", "absolute", "unknown"] = "unknown"
    frame: str = "world"
    unit: str = "normalised"
    usual_range: float = Field(1.0, gt=0, le=1)

    @model_validator(mode="after")
    def _whole_expert(self) -> "Action":
        lacking = [name for name, axis in self.axes.items() if axis.expert is None]
        if 0 < len(lacking) < len(self.axes):
            raise ValueError(f"give every axis an expert, or none: {lacking[0]} lacks one")
        return self

    @model_validator(mode="after")
    def _drives_and_holds(self) -> "Action":
        if not self.actuators and not self.mocap:
            raise ValueError("give `actuators`, or `mocap` for a robot that follows a mocap body")
        lacking = [
            name for name, axis in self.axes.items() if axis.lacks_no_op and not axis.gripper
        ]
        if self.control == "absolute" and lacking:
            raise ValueError(
                f"control is absolute, so 0 would not hold {', '.join(lacking)} still. "
                f"{NO_OP_REMEDY}"
            )
        return self


class GeomChange(Section):
    """Formulas for the leading components of a geom's attributes."""

    size: Texts | None = None
    pos: Texts | None = None
    friction: Texts | None = None
    mass: Texts | None = None
    rgba: Texts | None = None


class Variants(Section):
    """Every combination of `values` is compiled, so that inertias and bounds follow the sizes."""

    values: dict[Name, Numbers] = {}
    ood_object: dict[Name, Numbers] = {}
    geoms: dict[str, GeomChange] = {}

    @model_validator(mode="after")
    def _bounded(self) -> "Variants":
        for name in self.ood_object.keys() - self.values.keys():
            raise unknown_name("value in ood_object", name, self.values)
        for choices in (self.values, self.values | self.ood_object):
            if (count := math.prod(map(len, choices.values()))) > MAX_VARIANTS:
                raise ValueError(f"a split may have {MAX_VARIANTS} combinations, not {count}")
        return self


class Start(Section):
    keyframe: str | None = None
    uniform: dict[Name, Range] = {}
    headings: dict[Name, Range] = {}
    ood_layout: dict[Name, Range] = {}
    joints: dict[str, Texts] = {}
    velocities: dict[str, Texts] = {}
    mocap: dict[str, Texts] = {}
    steps: Annotated[tuple[Steps, Steps], AfterValidator(_ordered)] = (0, 0)
    wander: float = Field(default=0.5, ge=0, le=1)

    @model_validator(mode="after")
    def _known_draws(self) -> "Start":
        drawn = self.uniform | self.headings
        for name in self.ood_layout.keys() - drawn.keys():
            raise unknown_name("draw in ood_layout", name, drawn)
        return self


class Motion(Section):
    field: str
    axes: Texts
    gain: float
    max_speed: float = Field(gt=0)
    max_acceleration: float = Field(gt=0)


class Touch(Section):
    object: str
    effector: str
    gap: str
    margin: float = Field(ge=0)
    grip: str | None = None


class Description(Section):
    scene_path: Path
    fields: dict[Name, FieldSource] = Field(min_length=1)
    action: Action
    task: str | None = Field(None, min_length=1)
    instruction: str = ""
    control_rate: float = Field(10.0, gt=0)
    history: int = Field(4, ge=1, le=MAX_LEAD_STEPS)
    terms: dict[Name, Texts] = {}
    reward: str | None = None
    success: dict[str, Any] | None = None
    tolerance: float = Field(1e-4, ge=0)
    kinematics: Motion | None = None
    contacts: tuple[Touch, ...] = ()
    phases: dict[str, str] = {}
    variants: Variants = Variants()
    start: Start = Start()
    cameras: dict[str, tuple[Side, Side]] = {}
    unstable_speed: float = Field(1000.0, gt=0)
    score_velocities: bool = False

    @property
    def adds_velocities(self) -> bool:
        """Whether velocities are to be scored, and no field reads any."""
        return self.score_velocities and not any(field.velocities for field in self.fields.values())

    @property
    def recorded(self) -> dict[str, Any]:
        """The description as plain data.

        Keys added since the release count only when used, so that identities last.
        """
        action = {key: True for key in ("mocap", "align_welds") if not getattr(self.action, key)}
        unused: Any = {"scene_path": True, "action": action}
        unused |= {} if self.score_velocities else {"score_velocities": True}
        unused["fields"] = {
            name: {"inert"} for name, field in self.fields.items() if not field.inert
        }
        return self.model_dump(mode="json", exclude=unused)

    @model_validator(mode="after")
    def _distinct_names(self) -> "Description":
        drawn = [*self.variants.values, *self.start.uniform, *self.start.headings]
        # A field that shows a drawn value may keep its name.
        fields = [name for name, field in self.fields.items() if field.values != (name,)]
        names = [*fields, *self.action.axes, *self.terms, *drawn]
        names += [ADDED_VELOCITIES] if self.adds_velocities else []
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"{name!r} names two of: field, action axis, term, drawn value")
        return self
