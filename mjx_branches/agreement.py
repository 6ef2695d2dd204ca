"""Whether a back end gives a scene the physics that C MuJoCo gives it.

Features that MJX is known to ignore are refused by name. No such list stays complete, so the two
are also compared in free motion, where they must agree: contact amplifies rounding.
"""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.mjx_branches.c_engine import CEngine
from wamprobe_jax.mjx_branches.fields import joint_entries
from wamprobe_jax.mjx_branches.models import find, label, state_columns
from wamprobe_jax.mjx_branches.scene import Scene, State

EPISODES, STEPS = 16, 12
TOLERANCE = 1e-3
"""A step differs if its error is this share of the joint's usual change in a step."""
DIFFERING_SHARE = 0.25
"""Fewer steps than this may differ by chance, as when one back end meets a joint limit first."""
_LEAST_STEPS = 8
_ROUNDING = 1e-5
_FREE, _SLIDE = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_SLIDE)


class UnfaithfulError(InputError):
    """A back end cannot give this scene the physics of C MuJoCo. The message holds no remedy."""


def _moved_mocaps(scene: Scene) -> np.ndarray:
    """[nmocap]: which mocap bodies the action, the start or its keyframe moves."""
    model, description = scene.model, scene.description
    bodies = np.flatnonzero(model.body_mocapid >= 0)
    named = [*description.action.mocap, *description.start.mocap]
    is_moved = np.isin(bodies, [find(model, "body", name).id for name in named])
    for part, written in (("mocap_pos", model.body_pos), ("mocap_quat", model.body_quat)):
        home = scene.home[scene.pose_columns[part]].reshape(written[bodies].shape)
        is_moved |= (home != written[bodies]).any(1)
    return is_moved


def ignored_by_mjx(scene: Scene) -> list[str]:
    """The scene's features that MJX's JAX implementation accepts, and then does not simulate."""
    model, option = scene.model, scene.model.opt
    groups = model.actuator_group[(model.actuator_group >= 0) & (model.actuator_group <= 30)]
    is_in_fluid = option.density > 0 or option.viscosity > 0
    carriers = np.flatnonzero(model.body_mocapid >= 0)
    carriers = carriers[np.isin(carriers, model.body_parentid) & _moved_mocaps(scene)]
    used = {
        "the noslip solver (noslip_iterations)": [option.noslip_iterations],
        "the ellipsoid fluid model (fluidshape)": [model.geom_fluid[:, 0] * is_in_fluid],
        "moving surfaces (surfacevel)": [model.geom_surfacevel],
        "adhesive contacts (adhesion)": [model.geom_adhesion, model.pair_adhesion],
        "polynomial stiffness": [model.jnt_stiffnesspoly, model.tendon_stiffnesspoly],
        "polynomial damping": [model.dof_dampingpoly, model.tendon_dampingpoly],
        "an actuator's damping": [model.actuator_damping, model.actuator_dampingpoly],
        "an actuator's armature": [model.actuator_armature],
        "an actuator's delay": [model.actuator_delay],
        "early activation (actearly)": [model.actuator_actearly * model.actuator_actnum],
        "disabled actuators (actuatorgroupdisable)": [option.disableactuator >> groups & 1],
        "a body inside a mocap body that moves": [carriers],
    }
    return [name for name, arrays in used.items() if any(map(np.any, arrays))]


class _Steps(NamedTuple):
    """Single control steps, each from its own state, so that no error grows over time."""

    state: State
    actions: np.ndarray


def _rounded(state: State) -> State:
    """The state as float32 holds it, so that both back ends set out from the same numbers."""
    return State(*(leaf.astype(np.float32).astype(np.float64) for leaf in state))


def _toss(scene: Scene, physics: np.ndarray, rng: np.random.Generator) -> None:
    """Lift what can leave the ground clear of all else, in place, and set it moving."""
    model = scene.model
    qpos, qvel = state_columns(model, "qpos"), state_columns(model, "qvel")
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    fall = np.linalg.norm(model.opt.gravity) / scene.description.control_rate**2
    for joint in np.flatnonzero(model.jnt_limited == 0):
        first, dof = model.jnt_qposadr[joint], model.jnt_dofadr[joint]
        height = (model.stat.extent + fall) * (1 + model.dof_treeid[dof])
        if model.jnt_type[joint] == _FREE:
            physics[:, qpos[first + 2]] += height
            physics[:, qvel[dof : dof + 6]] += rng.uniform(-1, 1, (len(physics), 6))
        elif model.jnt_type[joint] == _SLIDE and abs(upward := data.xaxis[joint, 2]) > 0.5:
            physics[:, qpos[first]] += height / upward


def _sample(scene: Scene, reference: CEngine) -> _Steps:
    """The steps of some episodes under random actions. In every other episode, all is tossed."""
    rng, spec = np.random.default_rng(0), scene.task.layout.action
    state = scene.reset(rng.random((EPISODES, scene.draw_count)), "test", np)
    # Half of an action is held, since fresh draws alone never build up speed.
    shares = rng.random((EPISODES, spec.size)) / 2 + rng.random((STEPS, EPISODES, spec.size)) / 2
    actions = (spec.low + shares * np.subtract(spec.high, spec.low)).astype(np.float32)
    states = [state]
    for action in actions[:-1]:
        states.append(reference.advance(states[-1], action)[0])
    state = State(*map(np.concatenate, zip(*states, strict=True)))
    _toss(scene, state.physics[::2], rng)
    return _Steps(_rounded(state), actions.reshape(-1, spec.size))


@contextlib.contextmanager
def no_contacts(scene: Scene) -> Iterator[Scene]:
    """The scene with contacts off, under another identity. It borrows the same models."""
    flags, free = scene.model.opt.disableflags, copy.copy(scene)
    free.compiled = scene.compiled._replace(digest=f"{scene.compiled.digest} without contacts")
    try:
        for model in scene.compiled.models:
            model.opt.disableflags = flags | int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        yield free
    finally:
        for model in scene.compiled.models:
            model.opt.disableflags = flags


def _advance(engine: Any, steps: _Steps, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The physics and the observations after each step, from batches of exactly `rows`."""
    count, results = len(steps.actions), []
    for first in range(0, count, rows):
        batch = np.arange(first, first + rows) % count
        state = State(*(leaf[batch].astype(engine.dtype) for leaf in steps.state))
        results.append(jax.device_get(engine.advance(state, steps.actions[batch])))
    physics, seen = zip(*((state.physics, seen) for state, seen in results), strict=True)
    return np.concatenate(physics)[:count].astype(np.float64), np.concatenate(seen)[:count]


def _errors(
    scene: Scene, before: np.ndarray, expected: np.ndarray, actual: np.ndarray
) -> np.ndarray:
    """[steps, joints] errors of position or velocity, in multiples of what is allowed."""
    model = scene.model
    errors = np.zeros((len(before), model.njnt))
    for joint in range(model.njnt):
        qpos, qvel = (
            state_columns(model, array)[joint_entries(model, joint, array)]
            for array in ("qpos", "qvel")
        )
        rounding = _ROUNDING * (1 + abs(expected[:, qpos]).max(1))
        for columns, floor in ((qpos, rounding), (qvel, rounding * scene.description.control_rate)):
            change, error = (
                np.linalg.norm(expected[:, columns] - other[:, columns], axis=1)
                for other in (before, actual)
            )
            allowed = TOLERANCE * np.maximum(change, np.median(change)) + floor
            errors[:, joint] = np.maximum(errors[:, joint], error / allowed)
    return errors


def _uncompared(model: mujoco.MjModel, joints: np.ndarray) -> tuple[str, ...]:
    """A note that names the joints which could not be compared, if there are any."""
    names = ", ".join(label(model, "joint", joint) for joint in joints)
    note = (
        f"The joints {names} could not be compared with C MuJoCo, since they were always in "
        "contact or unstable."
    )
    return (note,) if names else ()


def compare(scene: Scene, engine: Any, rows: int) -> tuple[str, ...]:
    """Raise an UnfaithfulError if `engine` and C MuJoCo part in free motion.

    The engine steps `rows` states at a time. Returns a note if some joints went uncompared.
    """
    reference, model = CEngine(scene), scene.model
    with np.errstate(all="ignore"):
        steps = _sample(scene, reference)
    expected = reference.advance(*steps)[0].physics
    with no_contacts(scene) as free:
        untouched = CEngine(free).advance(*steps)[0].physics
    actual, seen = _advance(engine, steps, rows)
    # An unstable step is never silent: its branch is flagged.
    kept = np.isfinite([expected, untouched, actual]).all((0, 2))
    if not kept.any():
        return _uncompared(model, np.arange(model.njnt))
    before, expected, untouched, actual, seen, drawn = (
        array[kept]
        for array in (steps.state.physics, expected, untouched, actual, seen, steps.state.drawn)
    )
    trees = model.dof_treeid[model.jnt_dofadr]
    is_touched = _errors(scene, before, expected, untouched) > 0.01
    is_free = ~(is_touched @ (trees[:, None] == trees))
    errors, counts = _errors(scene, before, expected, actual), is_free.sum(0)
    differing = (is_free & (errors > 1)).sum(0)
    shares = np.where(counts >= _LEAST_STEPS, differing / np.maximum(counts, 1), 0)
    if shares.max(initial=0) >= DIFFERING_SHARE:
        joint = int(shares.argmax())
        raise UnfaithfulError(
            f"in free motion the joint {label(model, 'joint', joint)} differs from C MuJoCo in "
            f"{differing[joint]} of {counts[joint]} steps, by up to "
            f"{TOLERANCE * errors[is_free[:, joint], joint].max():.1%} of a step's change"
        )
    is_misread = ~np.isclose(seen, reference.observe(State(actual, drawn)), rtol=1e-4, atol=1e-4)
    for field in scene.task.layout.fields:
        if is_misread[:, scene.task.layout.columns(field.name)].any(1).mean() >= DIFFERING_SHARE:
            raise UnfaithfulError(f"in the same state, its field {field.name} is not C MuJoCo's")
    return _uncompared(model, np.flatnonzero(counts < _LEAST_STEPS))
