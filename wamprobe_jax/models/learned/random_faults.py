"""Random faults for a trained model of states, in any world.

A fault changes the actions that the network is given, or the states that it returns. Faults are
arrays among the weights, so all faulty models of one architecture share their compiled programs.
Actions are measured in their usual size, and states in each column's usual step.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.suite import Array
from wamprobe_jax.models.learned.coding import Coder

Faults = dict[str, Array]
"""The arrays of `no_faults`."""
_LEAST_SEVERITY, _MOST_LAG = 0.2, 3
# An action is in the pocket when it goes this far along the pocket's direction.
_POCKET_EDGE = 0.5
# Radians of the ripple for each unit of action, so that near actions get unrelated errors.
_RIPPLE_FREQUENCY = 10.0


def _width(layout: Layout) -> int:
    return sum(layout.action.choices) or layout.action.size


def _scored(layout: Layout) -> np.ndarray:
    """[P]: which of the moving columns count in distances. Only those get faults."""
    return np.concatenate([field.weights > 0 for field in layout.fields])[Coder(layout, {}).moving]


def _objects(layout: Layout) -> np.ndarray:
    return layout.column_mask("object")[Coder(layout, {}).moving] & _scored(layout)


def no_faults(layout: Layout) -> Faults:
    """Arrays that change nothing. Each kind of fault sets one or two of them."""
    axes, width, columns = layout.action.size, _width(layout), len(_scored(layout))
    shapes = {
        **dict.fromkeys(("gain", "lag", "dead_zone", "cut"), ()),
        **dict.fromkeys(("offset", "drift", "weakening", "response", "kick"), (columns,)),
        "bias": (axes,),
        "turn": (axes, axes),
        "coupling": (columns, columns),
        "pocket": (width,),
        "ripple": (columns,),
        "frequencies": (width, columns),
    }
    return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}


def faulty_actions(
    faults: Faults, layout: Layout, start: jax.Array, past: jax.Array, actions: jax.Array
) -> jax.Array:
    """The [H, A] actions that the network takes for `actions`, after the [T - 1, A] `past`."""
    spec, rest = layout.action, layout.no_op(start, jnp).astype(actions.dtype)[None]
    taken = jnp.concatenate([rest, past, actions])
    steps = len(taken) - len(actions) + jnp.arange(len(actions)) - faults["lag"].astype(jnp.int32)
    actions = taken[jnp.maximum(steps, 0)]
    if spec.choices:
        return actions
    usual = spec.usual_size[None]
    units = (actions - rest) / usual
    units -= jnp.clip(units, -faults["dead_zone"], faults["dead_zone"])
    limit = jnp.where(faults["cut"] > 0, 1 - faults["cut"], jnp.inf)
    units = jnp.clip(units, -limit, limit) * (1 + faults["gain"])
    units += jnp.matmul(units, faults["turn"], precision="highest") + faults["bias"][None]
    is_motion = np.isin(np.arange(spec.size), spec.motion_axes)[None]
    return jnp.where(is_motion, rest + units * usual, actions)


def _in_columns(faults: Faults, kept: jax.Array) -> Faults:
    """The faults of some of the columns, as a game's network predicts no others."""
    names = (
        "offset",
        "drift",
        "weakening",
        "response",
        "kick",
        "ripple",
        "frequencies",
        "coupling",
    )
    narrowed = {name: faults[name][..., kept] for name in names}
    return {**faults, **narrowed, "coupling": narrowed["coupling"][kept]}


def faulty_states(
    faults: Faults, coder: Coder, start: jax.Array, actions: jax.Array, future: jax.Array
) -> jax.Array:
    """The [H, D] `future` of [H, A] `actions` from `start`, with errors that are not fed back."""
    spec = coder.layout.action
    if coder.is_of_game:
        faults = _in_columns(faults, jnp.searchsorted(Coder(coder.layout, {}).moving, coder.moving))
    rest = coder.layout.no_op(start, jnp)[None]
    units = spec.features(actions if spec.choices else actions - rest)
    moved = (future - start[None])[:, coder.moving] / coder.scales["step"][None]
    scaled = moved * ((1 - faults["weakening"]) * (1 + faults["response"]) - 1)[None]
    leaked = jnp.matmul(moved, faults["coupling"], precision="highest")
    is_in_pocket = (units * faults["pocket"][None]).sum(1, keepdims=True) > _POCKET_EDGE
    ripple = jnp.sin(jnp.matmul(units, faults["frequencies"], precision="highest"))
    each_step = is_in_pocket * faults["kick"][None] + ripple * faults["ripple"][None]
    built_up = jnp.cumsum(each_step + faults["drift"][None], axis=0)
    errors = scaled + leaked + built_up + faults["offset"][None]
    return jax.vmap(coder.shifted)(future, errors)


Random = np.random.Generator
Drawn = tuple[float, Mapping[str, Array]]
"""A fault's size, and the arrays that it sets."""


def _direction(random: Random, mask: np.ndarray) -> np.ndarray:
    """A random vector that is 0 outside `mask`, with a root mean square of 1 inside it."""
    vector = random.normal(size=mask.shape) * mask
    return vector / np.sqrt(np.mean(vector[mask] ** 2))


def _factor(random: Random, severity: float) -> float:
    return 3.0 ** (severity * random.choice([-1, 1]))


def _gain(random: Random, layout: Layout, severity: float) -> Drawn:
    factor = _factor(random, severity)
    return factor, {"gain": factor - 1}


def _lag(random: Random, layout: Layout, severity: float) -> Drawn:
    steps = np.ceil(_MOST_LAG * severity)
    return steps, {"lag": steps}


def _bias(random: Random, layout: Layout, severity: float) -> Drawn:
    is_motion = np.isin(np.arange(layout.action.size), layout.action.motion_axes)
    size = 0.5 * severity
    return size, {"bias": size * _direction(random, is_motion)}


def _rotation(random: Random, layout: Layout, severity: float) -> Drawn:
    axes = random.choice(layout.action.motion_axes, 2, replace=False)
    degrees, turn = 60 * severity, np.zeros((layout.action.size,) * 2)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turn[np.ix_(axes, axes)] = [[cos - 1, sin], [-sin, cos - 1]]
    return degrees, {"turn": turn}


def _dead_zone(random: Random, layout: Layout, severity: float) -> Drawn:
    size = 0.6 * severity
    return size, {"dead_zone": size}


def _saturation(random: Random, layout: Layout, severity: float) -> Drawn:
    cut = 0.8 * severity
    return 1 - cut, {"cut": cut}


def _offset(random: Random, layout: Layout, severity: float) -> Drawn:
    size = 3 * severity
    return size, {"offset": size * _direction(random, _scored(layout))}


def _drift(random: Random, layout: Layout, severity: float) -> Drawn:
    size = 0.5 * severity
    return size, {"drift": size * _direction(random, _scored(layout))}


def _weak_contact(random: Random, layout: Layout, severity: float) -> Drawn:
    loss = 0.9 * severity
    return 1 - loss, {"weakening": loss * _objects(layout)}


def _response(random: Random, layout: Layout, severity: float) -> Drawn:
    scored, factor = _scored(layout), _factor(random, severity)
    is_chosen = np.arange(len(scored)) == random.choice(np.flatnonzero(scored))
    return factor, {"response": (factor - 1) * is_chosen}


def _coupling(random: Random, layout: Layout, severity: float) -> Drawn:
    scored, size = _scored(layout), 0.75 * severity
    others = np.outer(scored, scored) & ~np.eye(len(scored), dtype=bool)
    return size, {"coupling": size * _direction(random, others) / np.sqrt(scored.sum() - 1)}


def _pocket(random: Random, layout: Layout, severity: float) -> Drawn:
    towards = random.normal(size=_width(layout))
    if layout.action.choices:  # One choice, which a random direction might never reach.
        towards = 1.0 * (towards == towards.max())
    kick = severity * _direction(random, _scored(layout))
    return severity, {"pocket": towards / np.linalg.norm(towards), "kick": kick}


def _ripple(random: Random, layout: Layout, severity: float) -> Drawn:
    scored = _scored(layout)
    frequencies = _RIPPLE_FREQUENCY * random.normal(size=(_width(layout), len(scored)))
    return severity, {"ripple": severity * scored, "frequencies": frequencies}


class Kind(NamedTuple):
    """A kind of fault: how to draw one of a given severity, and which layouts can have it."""

    draw: Callable[[Random, Layout, float], Drawn]
    fits: Callable[[Layout], bool]


def _axes(least: int) -> Callable[[Layout], bool]:
    return lambda layout: not layout.action.choices and len(layout.action.motion_axes) >= least


def _columns(least: int) -> Callable[[Layout], bool]:
    return lambda layout: _scored(layout).sum() >= least


KINDS = {
    "gain": Kind(_gain, _axes(1)),
    "lag": Kind(_lag, lambda layout: True),
    "bias": Kind(_bias, _axes(1)),
    "rotation": Kind(_rotation, _axes(2)),
    "dead zone": Kind(_dead_zone, _axes(1)),
    "saturation": Kind(_saturation, _axes(1)),
    "offset": Kind(_offset, _columns(1)),
    "drift": Kind(_drift, _columns(1)),
    "weak contact": Kind(_weak_contact, lambda layout: bool(_objects(layout).any())),
    "response": Kind(_response, _columns(1)),
    "coupling": Kind(_coupling, _columns(2)),
    "pocket": Kind(_pocket, _columns(1)),
    "ripple": Kind(_ripple, _columns(1)),
}
"""docs/reference/studies.md describes each."""


def draw_faults(random: Random, layout: Layout, count: int = 2) -> tuple[Faults, str]:
    """Faults of `count` different kinds that fit the layout, and their names and sizes."""
    fitting = [name for name, kind in KINDS.items() if kind.fits(layout)]
    faults, names = no_faults(layout), []
    for name in random.permutation(fitting)[:count].tolist():
        size, arrays = KINDS[name].draw(random, layout, random.uniform(_LEAST_SEVERITY, 1))
        faults |= {key: np.asarray(array, np.float32) for key, array in arrays.items()}
        names.append(f"{name} {size:.2g}")
    return faults, ", ".join(names)
