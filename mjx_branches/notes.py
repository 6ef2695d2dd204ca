"""What the results of a scene should say about its description."""

import logging
from collections.abc import Iterator, Sequence

import mujoco
import numpy as np

from wamprobe_jax.core.formulas import formula
from wamprobe_jax.mjx_branches.description import NO_OP_REMEDY
from wamprobe_jax.mjx_branches.models import ALIGNED_WELD, driving_welds, find, label
from wamprobe_jax.mjx_branches.scene import Scene

log = logging.getLogger(__name__)

_INTEGRATOR, _AFFINE = int(mujoco.mjtDyn.mjDYN_INTEGRATOR), int(mujoco.mjtBias.mjBIAS_AFFINE)


def scene_notes(scene: Scene) -> tuple[str, ...]:
    """Sentences for the results. Those about a likely mistake are also logged at once."""
    mistakes = [*_fixed_targets(scene), *_offset_welds(scene)]
    for mistake in mistakes:
        log.warning(mistake)
    return (*mistakes, *_unscored_velocities(scene))


def _unscored_velocities(scene: Scene) -> Iterator[str]:
    fields = [reading.field for reading in scene.readings if reading.array == "qvel"]
    remedy = "`score_velocities: true` in the scene's options"
    if unscored := ", ".join(f"`{field.name}`" for field in fields if not field.weight):
        yield (
            f"The velocities in {unscored} are not scored, so a model may get them wrong at no "
            f"cost. {remedy} scores those that have no `scale` of their own."
        )
    elif not fields and scene.model.nv:
        yield f"Velocities are not scored, since the state holds none. {remedy} adds them."


def _is_position_servo(model: mujoco.MjModel, index: int) -> bool:
    """Whether its control is a place to go to. That of an `intvelocity` is the place's speed."""
    is_spring = model.actuator_biastype[index] == _AFFINE and model.actuator_biasprm[index, 1] < 0
    holds_orientation = model.actuator_gaintype[index] == int(mujoco.mjtGain.mjGAIN_SO3)
    return bool((is_spring or holds_orientation) and model.actuator_dyntype[index] != _INTEGRATOR)


def _names_read(scene: Scene, texts: Sequence[str]) -> set[str]:
    """The names in these formulas, and in the terms that they use."""
    names = {name for text in texts for name in formula.field_names(text)}
    # A term uses only those above it.
    for term, text in reversed(scene.terms.formulas.items()):
        names |= set(formula.field_names(text) if term in names else ())
    return names


def _fixed_targets(scene: Scene) -> Iterator[str]:
    """A note on positions that are commanded regardless of the state, with no no-op given."""
    model, action = scene.model, scene.description.action
    servos = {
        name: texts
        for name, texts in action.actuators.items()
        if _is_position_servo(model, find(model, "actuator", name).id)
    }
    changing = {field.name for field in scene.task.layout.fields if field.role != "setting"}
    without_no_op = {name for name, axis in action.axes.items() if axis.lacks_no_op}
    reads = (
        _names_read(scene, [t]) for ts in (*servos.values(), *action.mocap.values()) for t in ts
    )
    axes = {axis for names in reads if not names & changing for axis in names & without_no_op}
    if axes and scene.task.layout.action.no_op is not None:
        yield (
            f"The no-op does not hold still: a position is commanded by {', '.join(sorted(axes))}, "
            f"so the default of 0 drives to a fixed place. {NO_OP_REMEDY}"
        )


def _offset_welds(scene: Scene) -> Iterator[str]:
    """A note for each weld that holds the robot away from its mocap body."""
    model, description = scene.model, scene.description
    for weld in driving_welds(model, description) if description.action.align_welds is None else ():
        first, second, turn = np.split(model.eq_data[weld, :10], [3, 6])
        if not np.allclose([*(first - second), *abs(turn)], ALIGNED_WELD[3:], atol=1e-4):
            bodies = (label(model, "body", ids[weld]) for ids in (model.eq_obj1id, model.eq_obj2id))
            yield (
                f"The weld of {' and '.join(bodies)} keeps them as far apart as the MJCF has them, "
                "so the robot does not go to the commanded pose. Set `action.align_welds` to true "
                "to join them, or to false if the formulas allow for that."
            )
