"""Anti-aliased pictures of any toy state, drawn from its layout's fields.

The scenery is grey, the effector is blue and the object is vermilion. So they differ in lightness
as well as hue, and the tracker can tell each one's share of a pixel from its colour alone.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.suite import Resolution
from wamprobe_jax.toysim.plane import Scalar, Vector

CAMERAS: Mapping[str, Resolution] = {"front": (64, 64)}
VIEW_LOW, VIEW_HIGH = -0.1, 1.1
"""The metres that a frame spans on both axes, whatever its shape."""
EFFECTOR_RADIUS = 0.05
JAW_OPENING = 0.05
"""The width of the slot between an open gripper's jaws."""
GOAL_RADIUS, GOAL_LINE = 0.05, 0.018

BACKGROUND_COLOUR = (240, 240, 240)
GOAL_COLOUR = (30, 30, 30)
SCREEN_COLOUR = (175, 175, 175)
EFFECTOR_COLOUR = (45, 60, 235)
OBJECT_COLOUR = (240, 95, 25)


class Grid(NamedTuple):
    """The positions of pixel centres, and a pixel's size, in metres."""

    centres: Vector
    pixel: float


def axes(size: Resolution) -> tuple[np.ndarray, np.ndarray, float]:
    """The y of each row, the x of each column, and the longer side of a pixel."""
    span = VIEW_HIGH - VIEW_LOW
    down, across = ((np.arange(count, dtype=np.float32) + 0.5) * (span / count) for count in size)
    return VIEW_HIGH - down, VIEW_LOW + across, span / min(size)


def frame_grid(size: Resolution) -> Grid:
    """The pixels of a whole frame."""
    y, x, pixel = axes(size)
    return Grid(Vector(jnp.asarray(x[None]), jnp.asarray(y[:, None])), pixel)


def object_name(layout: Layout) -> str | None:
    """The field of the round object, whose radius is the field `<name>_radius`."""
    return next((f.name for f in layout.fields if (f.role, f.kind) == ("object", "position")), None)


def named_fields(layout: Layout, state: jax.Array) -> dict[str, jax.Array]:
    """Split a [D] state into its fields, by name."""
    return {field.name: state[layout.columns(field.name)] for field in layout.fields}


def _inside(depth: Scalar, grid: Grid) -> jax.Array:
    """The covered share of pixels whose centres lie `depth` inside an edge."""
    return jnp.clip(0.5 + depth * (1 / grid.pixel), 0, 1)


def _band(distance: Scalar, width: Scalar, grid: Grid) -> jax.Array:
    """The covered share of pixels at `distance` from the middle of a band of any width."""
    return _inside(distance + width / 2, grid) - _inside(distance - width / 2, grid)


def disc_cover(grid: Grid, centre: Vector, radius: Scalar) -> jax.Array:
    """The share of each pixel that a disc covers."""
    return _inside(radius - (grid.centres - centre).length, grid)


def screen_cover(grid: Grid, edges: jax.Array) -> jax.Array:
    """The share of each pixel that an upright screen between two x `edges` covers."""
    return _band(grid.centres.x - (edges[0] + edges[1]) / 2, edges[1] - edges[0], grid)


def effector_cover(grid: Grid, centre: Vector, closure: Scalar | None) -> jax.Array:
    """The share of each pixel that the effector covers: a disc, split if the gripper is open."""
    disc = disc_cover(grid, centre, EFFECTOR_RADIUS)
    if closure is None:
        return disc
    opening = JAW_OPENING * (1 - jnp.clip(closure, 0, 1))
    return disc * (1 - _band(grid.centres.x - centre.x, opening, grid))


def render(layout: Layout, state: jax.Array, size: Resolution) -> jax.Array:
    """A [D] state as [height, width, 3] uint8, with y upwards. What is not finite is not drawn.

    >>> from wamprobe_jax.toysim.pointmass import PointMass
    >>> frame = render(PointMass.task.layout, jnp.array([0.5, 0.5, 0.9, 0.9, 0.05]), (64, 64))
    >>> tuple(frame[32, 32].tolist()) == EFFECTOR_COLOUR
    True
    """
    if min(size) < 1:
        raise InputError(f"A frame needs at least one row and one column, not {size}.")
    grid = frame_grid(size)
    far_away = 1e3
    state = jnp.where(jnp.isfinite(state), state, -far_away).astype(jnp.float32)
    fields = named_fields(layout, jnp.clip(state, -far_away, far_away))

    layers = []
    if "goal" in fields:
        radius = fields["goal_radius"][0] if "goal_radius" in fields else GOAL_RADIUS
        distance = (grid.centres - Vector(*fields["goal"])).length - radius
        layers.append((GOAL_COLOUR, _band(distance, GOAL_LINE, grid)))
    if name := object_name(layout):
        cover = disc_cover(grid, Vector(*fields[name]), fields[f"{name}_radius"][0])
        layers.append((OBJECT_COLOUR, cover))
    if "screen" in fields:
        layers.append((SCREEN_COLOUR, screen_cover(grid, fields["screen"])))
    closure = fields["gripper"][0] if "gripper" in fields else None
    layers.append((EFFECTOR_COLOUR, effector_cover(grid, Vector(*fields["effector"]), closure)))

    def channel(index: int) -> jax.Array:
        value = jnp.float32(BACKGROUND_COLOUR[index])
        for colour, cover in layers:
            value += cover * (colour[index] - value)
        return (value + 0.5).astype(jnp.uint8)

    # A channel at a time: a last axis of 3 would waste the vector lanes.
    return jnp.stack([channel(index) for index in range(3)], axis=-1)
