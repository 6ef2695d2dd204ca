"""Recovers toy states from frames.

Colour gives each pixel's share of effector and of object. A coarse search finds each, and the
moments of a window around it give its position. Blur leaves those moments as they are.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.suite import Array
from wamprobe_jax.core.task import Task
from wamprobe_jax.toysim import renderer
from wamprobe_jax.toysim.occluded_object import Screen
from wamprobe_jax.toysim.plane import Scalar, Vector, select
from wamprobe_jax.toysim.renderer import EFFECTOR_RADIUS, Grid

MIN_SIDE = 16
_LARGEST_RADIUS = 0.12
_BLUR_REACH = 0.07
"""Metres beyond an edge in which blurred colour still counts."""
_LEAST_AREA = 1e-3
"""Square metres that must show for a thing to be seen: an eighth of the effector."""
_SEARCH_POINTS = 20
_FIT_STEPS = 5
_PIXELS_PER_BLOCK = 128 * 64 * 64

# Row 0 turns a colour into the effector's share and row 1 into the object's. Grey gives 0.
_UNMIX = np.linalg.inv(
    np.array([renderer.EFFECTOR_COLOUR, renderer.OBJECT_COLOUR, (255, 255, 255)]).T / 255
)[:2].astype(np.float32)

_matmul = functools.partial(jnp.matmul, precision="highest")


class Window(NamedTuple):
    """One colour's area in each pixel of a square around `near`, as a share of the pixel."""

    grid: Grid
    share: jax.Array
    near: Vector
    pixel_area: float


class Sighting(NamedTuple):
    """What one frame shows."""

    effector: Vector
    closure: jax.Array
    effector_seen: jax.Array
    object: Vector
    object_seen: jax.Array


def _as_float(pixels: jax.Array) -> jax.Array:
    if pixels.dtype == jnp.uint8:
        return pixels.astype(jnp.float32) * (1 / 255)
    return jnp.where(jnp.isfinite(pixels), jnp.clip(pixels, 0, 1), 0).astype(jnp.float32)


def _windows(frame: jax.Array, radii: tuple[float, ...]) -> list[Window]:
    """A window on the largest patch of each colour, for things of at most these radii."""
    height, width = frame.shape[0], frame.shape[1] // 3
    y, x, pixel = renderer.axes((height, width))
    points, step = np.linspace(renderer.VIEW_LOW, renderer.VIEW_HIGH, _SEARCH_POINTS, retstep=True)

    def tents(centres: np.ndarray) -> np.ndarray:
        weights = np.maximum(0, 1.5 * step - np.abs(points[:, None] - centres[None]))
        return (weights / weights.sum(1, keepdims=True)).astype(np.float32)

    # Pooling and unmixing are both linear, so they are two small matrix products.
    by_row = _matmul(tents(y), _as_float(frame))
    windows = []
    for unmix, radius in zip(_UNMIX, radii, strict=False):
        pooled = _matmul(by_row, np.kron(tents(x), unmix).T)
        # A colour cast would add area everywhere, so take off the level of the empty scene.
        empty = pooled < pooled.mean() + 0.02
        cast = jnp.where(empty, pooled, 0).sum() / empty.sum()
        row, column = jnp.divmod(jnp.argmax(pooled), _SEARCH_POINTS)
        near = Vector(*(renderer.VIEW_LOW + index * float(step) for index in (column, row)))

        half_side = radius + _BLUR_REACH + float(step) / 2
        top, rows = _span(y, near.y, half_side)
        left, columns = _span(x, near.x, half_side)
        patch = jax.lax.dynamic_slice(frame, (top, 3 * left), (len(rows), 3 * len(columns)))
        share = _matmul(_as_float(patch), np.kron(np.eye(len(columns), dtype=np.float32), unmix).T)
        grid = Grid(Vector(columns[None], rows[:, None]), pixel)
        windows.append(Window(grid, share - cast, near, float((x[1] - x[0]) * (y[0] - y[1]))))
    return windows


def _span(centres: np.ndarray, middle: Scalar, half_side: float) -> tuple[jax.Array, jax.Array]:
    """The first index and the positions of the pixels around `middle`, kept inside the frame."""
    origin, spacing = float(centres[0]), float(centres[-1] - centres[0]) / (len(centres) - 1)
    count = math.ceil(2 * half_side / abs(spacing))
    first = jnp.clip(
        jnp.round((middle - origin) / spacing - (count - 1) / 2), 0, len(centres) - count
    )
    return first.astype(jnp.int32), origin + (
        first + jnp.arange(count, dtype=jnp.float32)
    ) * spacing


def _centroid(window: Window, radius: Scalar) -> tuple[Vector, jax.Array, jax.Array]:
    """The middle of what shows, its area, and whether that is enough to count as seen."""
    # Squares weigh the thing above the noise, but are biased, so they only place the mask.
    rough = _mean_position(window, jnp.maximum(window.share, 0) ** 2)[0]
    mask = renderer.disc_cover(window.grid, rough, radius + _BLUR_REACH)
    # A wide mask gathers enough noise to pass for a sliver, so a narrow one decides.
    core = window.share * renderer.disc_cover(window.grid, rough, _BLUR_REACH)
    seen = core.sum() * window.pixel_area > _LEAST_AREA
    return *_mean_position(window, window.share * mask), seen


def _mean_position(window: Window, weights: jax.Array) -> tuple[Vector, jax.Array]:
    """The weighted mean of the window's pixel positions, and the area that the weights cover."""
    offset, total = window.grid.centres - window.near, weights.sum()
    moment = Vector((weights * offset.x).sum(), (weights * offset.y).sum())
    return window.near + moment * (1 / jnp.maximum(total, 1e-3)), total * window.pixel_area


def _fit_disc(window: Window, guess: Vector, radius: jax.Array, uncovered: jax.Array) -> Vector:
    """The disc whose `uncovered` part has the window's first moments, by Newton's method."""
    pixel = window.grid.pixel

    def improve(_: int, centre: Vector) -> Vector:
        offset = window.grid.centres - centre
        distance = offset.length
        shown = renderer.disc_cover(window.grid, centre, radius) * uncovered
        excess = jnp.where(distance < radius + _BLUR_REACH, window.share - shown, 0)
        # Moving the disc changes only the pixels on its rim.
        rim = uncovered * jnp.maximum(0, 1 - jnp.abs(distance - radius) / pixel) / (radius * pixel)
        terms = (excess * offset.x, excess * offset.y, rim * offset.x**2, rim * offset.y**2)
        x, y, xx, yy, xy = (term.sum() for term in (*terms, rim * offset.x * offset.y))
        # Damping holds still what a sliver leaves undecided.
        damping = 0.02 * (radius / pixel) ** 2
        xx, yy = xx + damping, yy + damping
        move = Vector(yy * x - xy * y, xx * y - xy * x) * (1 / (xx * yy - xy**2))
        return centre + move * jnp.minimum(1, 0.5 * radius / move.length)

    return jax.lax.fori_loop(0, _FIT_STEPS, improve, guess)


def _closure(window: Window, centre: Vector, area: jax.Array) -> jax.Array:
    """The closure at which the jaws have this area, from the parabola through three closures."""
    opened, half, closed = (
        renderer.effector_cover(window.grid, centre, closure).sum() * window.pixel_area
        for closure in (0.0, 0.5, 1.0)
    )
    gained, to_half, to_closed = area - opened, half - opened, closed - opened
    bend = (0.5 / (to_closed - to_half) - 0.5 / to_half) / to_closed
    closure = gained * (0.5 / to_half + bend * (gained - to_half))
    return jnp.clip(jnp.nan_to_num(closure), 0, 1)


def _sight(layout: Layout, frame: jax.Array, initial: jax.Array) -> Sighting:
    """Locate the effector and the object in one [height, 3 * width] frame."""
    fields, name = renderer.named_fields(layout, initial), renderer.object_name(layout)
    windows = _windows(frame, (EFFECTOR_RADIUS, _LARGEST_RADIUS) if name else (EFFECTOR_RADIUS,))
    effector, area, seen = _centroid(windows[0], EFFECTOR_RADIUS)
    closure = _closure(windows[0], effector, area) if "gripper" in fields else jnp.float32(1)
    if name is None:
        return Sighting(effector, closure, seen, effector, seen)

    window, radius = windows[1], fields[f"{name}_radius"][0]
    uncovered = 1 - seen * renderer.effector_cover(window.grid, effector, closure)
    if "screen" in fields:
        uncovered *= 1 - renderer.screen_cover(window.grid, fields["screen"])
    guess, _, object_seen = _centroid(window, radius)
    centre = _fit_disc(window, guess, radius, uncovered)
    return Sighting(effector, closure, seen, centre, object_seen)


def _sight_all(layout: Layout, frames: jax.Array, initial: jax.Array) -> Sighting:
    """Sightings [N, K, F], a block of frames at a time so that memory stays small."""
    *batch, height, width, _ = frames.shape
    flat = frames.reshape(-1, height, 3 * width)
    count = len(flat)
    block = min(count, max(1, _PIXELS_PER_BLOCK // (height * width)))
    # The last block overlaps the one before it, which saves a padded copy of the frames.
    firsts = np.minimum(np.arange(0, count, block), count - block)

    def sight_block(first: jax.Array) -> Sighting:
        contexts = (first + jnp.arange(block)) // (count // len(initial))
        block_frames = jax.lax.dynamic_slice_in_dim(flat, first, block)
        return jax.vmap(functools.partial(_sight, layout))(block_frames, initial[contexts])

    repeated = len(firsts) * block - count
    return jax.tree.map(
        lambda x: jnp.concatenate([x[:-1].ravel(), x[-1, repeated:]]).reshape(batch),
        jax.lax.map(sight_block, firsts),
    )


def _nearest_seen(seen: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each of [F] frames, the last seen frame up to it, and the next from it (or F)."""
    frames = jnp.arange(len(seen))
    following = jax.lax.cummin(jnp.where(seen, frames, len(seen)), reverse=True)
    return jax.lax.cummax(jnp.where(seen, frames, 0)), following


def _fill_gaps(track: jax.Array, seen: jax.Array, start: jax.Array, *, coast: bool) -> jax.Array:
    """An [F, C] track, with straight lines across the frames that do not show it.

    After its last sighting it stays, or with `coast` keeps the velocity of its last two.
    """
    track = jnp.concatenate([start[None], jnp.where(seen[:, None], track, 0)])
    last, following = _nearest_seen(jnp.concatenate([jnp.array([True]), seen]))
    afterwards = last[jnp.maximum(last - 1, 0)] if coast else last
    other = jnp.where(following < len(track), following, afterwards)
    progress = (jnp.arange(len(track)) - last) / jnp.where(other == last, 1, other - last)
    return (track[last] + (track[other] - track[last]) * progress[:, None].astype(track.dtype))[1:]


def _states(layout: Layout, sightings: Sighting, initial: jax.Array) -> jax.Array:
    """[F, D] states of one branch."""
    start, name = renderer.named_fields(layout, initial), renderer.object_name(layout)
    effector = jnp.stack([sightings.effector.x, sightings.effector.y, sightings.closure], axis=1)
    first = jnp.concatenate([start["effector"], start.get("gripper", jnp.ones(1, jnp.float32))])
    effector = _fill_gaps(effector, sightings.effector_seen, first, coast=False)
    tracked = {"effector": effector[:, :2], "gripper": effector[:, 2:]}
    if name is not None:
        track = jnp.stack([sightings.object.x, sightings.object.y], axis=1)
        tracked[name] = _fill_gaps(
            track, sightings.object_seen, start[name], coast="screen" in start
        )
    if name is not None and "screen" in start:
        screen, ball = Screen(*start["screen"]), Vector(*tracked[name].T)
        # A ball that does not show cannot have left the screen, or the arena.
        unseen = Vector(jnp.clip(ball.x, *screen), jnp.clip(ball.y, 0, 1))
        ball = select(sightings.object_seen, ball, unseen)
        tracked[name] = jnp.stack([ball.x, ball.y], axis=1)
        tracked[f"{name}_hidden"] = screen.hides(ball)[:, None]
    constant = {key: jnp.tile(value[None], (len(effector), 1)) for key, value in start.items()}
    return jnp.concatenate([tracked.get(key, value) for key, value in constant.items()], axis=1)


@functools.partial(jax.jit, static_argnames="layout")
def _track(layout: Layout, frames: jax.Array, initial: jax.Array) -> jax.Array:
    if frames.ndim != 6 or frames.shape[-1] != 3 or initial.shape != (len(frames), layout.size):
        raise InputError(
            "The tracker takes frames [N, K, F, height, width, 3] and starts "
            f"[N, {layout.size}], not {frames.shape} and {initial.shape}."
        )
    if frames.dtype != jnp.uint8 and not jnp.issubdtype(frames.dtype, jnp.floating):
        raise InputError(f"Frames must be uint8, or floats from 0 to 1, not {frames.dtype}.")
    if min(frames.shape[3:5]) < MIN_SIDE:
        raise InputError(f"The tracker needs {MIN_SIDE} pixels a side, not {frames.shape[3:5]}.")
    if not frames.size:
        return jnp.zeros((*frames.shape[:3], layout.size), jnp.float32)
    initial = initial.astype(jnp.float32)
    branches = jax.vmap(functools.partial(_states, layout), in_axes=(0, None))
    return jax.vmap(branches)(_sight_all(layout, frames, initial), initial)


def make_tracker(task: Task) -> Callable[[Array, Array], jax.Array]:
    """The jitted `tracker(frames, initial) -> states` of a toy world's task.

    Frames are [N, K, F, height, width, 3], uint8 or floats from 0 to 1, evenly spaced in time.
    `initial` is the [N, D] true start, and states are [N, K, F, D]. Settings and velocities are
    copied from the start. Whatever a frame does not show is interpolated from those that do.

    >>> from wamprobe_jax.toysim.pointmass import PointMass
    >>> start, moved = jnp.array([[0.5, 0.5, 0.9, 0.9, 0.05], [0.31, 0.72, 0.9, 0.9, 0.05]])
    >>> frame = PointMass().render(moved, "front", (64, 64))
    >>> states = make_tracker(PointMass.task)(frame[None, None, None], start[None])
    >>> [round(value, 2) for value in states[0, 0, 0, :2].tolist()]
    [0.31, 0.72]
    """
    return functools.partial(_track, task.layout)
