"""What a description means, apart from physics. All back ends share it.

Methods take any leading batch axes, and `xp` is `numpy` or `jax.numpy`.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import SPLITS, Array
from wamprobe_jax.mjx_branches.description import Description
from wamprobe_jax.mjx_branches.fields import joint_entries, make_task, read_fields
from wamprobe_jax.mjx_branches.models import (
    INTEGRATION,
    compile_variants,
    find,
    mocap_body,
    state_columns,
)
from wamprobe_jax.mjx_branches.terms import Scope, Terms, split

# Raise this with any change to how starts are drawn or steps are taken.
VERSION = 1
MAX_SUBSTEPS = 10_000
FREE_CAMERA = "free"

# A key of the description, its columns in the physics row, and formulas for the first of them.
Target = tuple[str, np.ndarray, Sequence[str]]


class State(NamedTuple):
    """All that the future depends on."""

    physics: Array
    """[..., P]: MuJoCo's mjSTATE_INTEGRATION row. NaN once the simulation has gone unstable."""
    drawn: Array
    """[..., R]: the named values, then the wander of each axis, the lead steps and the variant."""

    @property
    def variant(self) -> Array:
        return self.drawn[..., -1].astype(np.int32)

    @property
    def lead_steps(self) -> Array:
        """Steps from the reset to the oldest observed state."""
        return self.drawn[..., -2].astype(np.int32)


def uniforms(key: jax.Array, count: int) -> jax.Array:
    """Numbers in [0, 1). Asking for more does not change the first ones."""
    with jax.threefry_partitionable(True):
        return jax.random.uniform(key, (count,), jnp.float32)


class Scene:
    """A compiled MJCF file with its task, starts, controls and expert."""

    def __init__(self, description: Description) -> None:
        self.description, self.terms = description, Terms(description.terms)
        self.compiled = compile_variants(description, self.terms)
        self.model = model = self.compiled.models[0]
        self.substeps = _substeps(model.opt.timestep, description.control_rate)
        start, action = description.start, description.action

        numbers = dict.fromkeys([*description.variants.values, *start.uniform], 1)
        self._drawn_sizes = numbers | dict.fromkeys(start.headings, 2)
        named = sum(self._drawn_sizes.values())
        self.drawn_size = named + len(action.axes) + 2
        drawn = split(np.arange(named), self._drawn_sizes)
        self.readings = read_fields(model, description, drawn)
        self.task = make_task(description, [r.field for r in self.readings], self.terms)
        self.phases = ("start",) if not description.phases else tuple(description.phases)
        self.has_expert = all(axis.expert for axis in action.axes.values())
        lacking = {
            "ood_object": not description.variants.ood_object,
            "ood_layout": not start.ood_layout,
            "ood_action_scale": action.usual_range == 1,
        }
        self.splits = tuple(name for name in SPLITS if not lacking.get(name))

        self.home = _home(model, start.keyframe)
        self._controls = _by_column(self._control_targets())
        self.control_columns = np.array(list(self._controls))
        self._velocity_columns = state_columns(model, "qvel")
        self.pose_columns = {
            n: state_columns(model, n) for n in ("qpos", "mocap_pos", "mocap_quat")
        }
        self._placements = _by_column(self._placement_targets())
        for camera in description.cameras.keys() - {FREE_CAMERA}:
            find(model, "camera", camera)
        self._try_formulas()

    def _placement_targets(self) -> Iterator[Target]:
        model, start = self.model, self.description.start
        for key, array in (("joints", "qpos"), ("velocities", "qvel")):
            for name, texts in getattr(start, key).items():
                columns = state_columns(model, array)[joint_entries(model, name, array)]
                yield f"start.{key}.{name}", columns, texts
        yield from self._mocap_targets("start.mocap", start.mocap)

    def _mocap_targets(self, key: str, bodies: Mapping[str, Sequence[str]]) -> Iterator[Target]:
        """Each body's position, and then its quaternion."""
        positions, turns = (state_columns(self.model, f"mocap_{part}") for part in ("pos", "quat"))
        poses = np.hstack([positions.reshape(-1, 3), turns.reshape(-1, 4)])
        for name, texts in bodies.items():
            yield f"{key}.{name}", poses[mocap_body(self.model, name, key).mocapid[0]], texts

    def _control_targets(self) -> Iterator[Target]:
        model = self.model
        for name, texts in self.description.action.actuators.items():
            index = find(model, "actuator", name).id
            inputs = model.actuator_ctrladr[index] + np.arange(model.actuator_ctrlnum[index])
            yield f"action.actuators.{name}", state_columns(model, "ctrl")[inputs], texts
        driven = self.description.action.mocap
        yield from self._mocap_targets("action.mocap", driven)
        for name, (array, indices, field) in itertools.product(driven, self.readings):
            is_of_body = array == "xpos" and indices[0] // 3 == find(model, "body", name).id
            if is_of_body and field.role == "setting" and indices[0] % 3 < len(driven[name]):
                raise InputError(
                    f"options.fields.{field.name}: the action moves {name!r}, so it is no setting. "
                    "Give it another role, with `scale: 0` to leave it unscored."
                )

    def _try_formulas(self) -> None:
        """Report a wrong formula now, rather than from inside a compiled program."""
        with np.errstate(all="ignore"):
            state = self.reset(np.full(self.draw_count, 0.5), "test", np)
            seen = np.ones(self.task.layout.size)
            self.controls(state, seen, self.lead_in(state, seen, np), np)
            self.phase(state, seen, np)

    @property
    def recipe(self) -> dict[str, Any]:
        """What decides the results. The MJCF counts by its compiled content, not by its path."""
        return {
            "world": "mjcf",
            "version": VERSION,
            "mujoco": mujoco.__version__,
            "scene": self.compiled.digest,
            "parameters": self.description.recorded,
            # A digest sorts keys, but the order of the draws and of the phases matters.
            "order": [*self._drawn_sizes, *self.phases],
        }

    @property
    def draw_count(self) -> int:
        start = self.description.start
        return len(start.uniform) + len(start.headings) + self.task.layout.action.size + 2

    def reset(self, draws: Array, split_name: str, xp: Any) -> State:
        """The scene as drawn, from [..., draw_count] uniform numbers, and in their dtype."""
        start, compiled, dtype = self.description.start, self.compiled, draws.dtype
        unused = (draws[..., index] for index in range(self.draw_count))
        changed = start.ood_layout if split_name == "ood_layout" else {}

        def between(low: float, high: float) -> Array:
            return low + (high - low) * next(unused)

        def whole(low: int, high: int) -> Array:
            return xp.minimum(xp.floor(between(low, high + 1)), high)

        other_objects = split_name == "ood_object"
        first, end = (
            (compiled.usual, len(compiled.models)) if other_objects else (0, compiled.usual)
        )
        variant, lead_steps = whole(first, end - 1), whole(*start.steps)
        wander = [between(-start.wander, start.wander) for _ in self.task.layout.action.axes]
        values = [xp.asarray(row, dtype)[variant.astype(np.int32)] for row in compiled.values.T]
        values += [between(*changed.get(name, span)) for name, span in start.uniform.items()]
        for name, span in start.headings.items():
            angle = between(*changed.get(name, span))
            values += [xp.cos(angle), xp.sin(angle)]
        drawn = xp.stack([*values, *wander, lead_steps, variant], -1)

        shape = drawn.shape[:-1]
        physics = xp.broadcast_to(xp.asarray(self.home, dtype), (*shape, len(self.home)))
        if self._placements:
            scope = Scope(self.terms, split(drawn, self._drawn_sizes), shape, xp)
            placed = scope.stack(list(self._placements.values()), dtype)
            order = np.arange(len(self.home))
            order[list(self._placements)] = len(self.home) + np.arange(len(self._placements))
            physics = xp.concatenate([physics, placed], -1)[..., order]
        return State(physics, drawn)

    def observe(self, state: State, read: Callable[[str], Array], xp: Any) -> Array:
        """[..., D], all NaN if unstable. `read` gives the MjData array of a name."""
        shape = state.drawn.shape[:-1]
        pieces = [
            (state.drawn if name == "drawn" else read(name).reshape(*shape, -1))[..., indices]
            for name, indices, _ in self.readings
        ]
        return xp.where(xp.isnan(state.physics[..., :1]), xp.nan, xp.concatenate(pieces, -1))

    def pose(self, state: State, xp: Any) -> Array:
        """qpos, the mocap poses and the variant: all that a picture needs."""
        columns = np.concatenate(list(self.pose_columns.values()))
        return xp.concatenate([state.physics[..., columns], state.drawn[..., -1:]], -1)

    def is_sound(self, physics: Array) -> Array:
        """[...] booleans: no number is beyond MuJoCo's own limit, and no joint too fast."""
        speeds = abs(physics[..., self._velocity_columns])
        bounded = (abs(physics) <= mujoco.mjMAXVAL).all(-1)
        return bounded & (speeds <= self.description.unstable_speed).all(-1)

    def _scope(
        self, state: State, seen: Array, xp: Any, more: Mapping[str, Any] | None = None
    ) -> Scope:
        fields = split(seen, {field.name: field.size for field in self.task.layout.fields})
        values = {**split(state.drawn, self._drawn_sizes), **fields, **(more or {})}
        return Scope(self.terms, values, seen.shape[:-1], xp)

    def _bounded(self, actions: Array, xp: Any) -> Array:
        spec = self.task.layout.action
        low, high = (_along(actions, limit, xp) for limit in (spec.low, spec.high))
        return xp.clip(actions, low, high)

    def controls(self, state: State, seen: Array, actions: Array, xp: Any) -> Array:
        """The values of `control_columns` for one step. Actions are cut to their bounds."""
        action = self.description.action
        axes = split(self._bounded(actions, xp), dict.fromkeys(action.axes, 1))
        scope = self._scope(state, seen, xp, axes)
        return scope.stack(list(self._controls.values()), state.physics.dtype)

    def expert(self, state: State, seen: Array, xp: Any) -> Array:
        """[..., A]: the scripted expert's action, or else the no-op, or else the middle."""
        axes = self.description.action.axes.values()
        texts = [axis.expert or axis.no_op or str(sum(axis.range) / 2) for axis in axes]
        return self._bounded(self._scope(state, seen, xp).stack(texts, np.float32), xp)

    def offset(self, actions: Array, shares: Array, xp: Any) -> Array:
        """Actions with each motion axis moved by a share of its usual range."""
        spec = self.task.layout.action
        usual = spec.usual_range * spec.half_range * np.isin(range(spec.size), spec.motion_axes)
        return self._bounded(actions + shares.astype(np.float32) * _along(shares, usual, xp), xp)

    def lead_in(self, state: State, seen: Array, xp: Any) -> Array:
        """[..., A]: the action before the start, which wanders off the expert's path."""
        wander = state.drawn[..., -2 - self.task.layout.action.size : -2]
        return self.offset(self.expert(state, seen, xp), wander, xp)

    def phase(self, state: State, seen: Array, xp: Any) -> Array:
        """[...]: the first phase whose condition holds, or else the last."""
        conditions = [*list(self.description.phases.values())[:-1], "1"]
        return self._scope(state, seen, xp).stack(conditions, bool).argmax(-1).astype(np.int32)


def _by_column(targets: Iterable[Target]) -> dict[int, str]:
    """The formula for each column of the physics row, of which none may be set twice."""
    formulas: dict[int, str] = {}
    keys: dict[int, str] = {}
    for key, columns, texts in targets:
        if len(texts) > len(columns):
            raise InputError(
                f"options.{key} takes at most {len(columns)} formula(s), not {len(texts)}."
            )
        if (first := keys.setdefault(columns[0], key)) != key:
            raise InputError(f"options.{first} and {key} are the same part of the scene. Keep one.")
        formulas.update(zip(columns.tolist(), texts, strict=False))
    return formulas


def _along(array: Array, values: Any, xp: Any) -> Array:
    """One value for each of the last axis's entries, with the array's rank."""
    return xp.asarray(values, np.float32).reshape((1,) * (array.ndim - 1) + (-1,))


def _substeps(timestep: float, control_rate: float) -> int:
    """How many of the scene's timesteps make one control step."""
    exact = 1 / (control_rate * timestep) if timestep > 0 else np.inf
    count = int(np.clip(np.round(exact), 1, MAX_SUBSTEPS))
    if abs(exact - count) > 1e-4 * count:
        raise InputError(
            f"options.control_rate: {control_rate:g} Hz is {exact:g} of the scene's {timestep:g} s "
            f"timesteps. It must be a whole number of them, from 1 to {MAX_SUBSTEPS:,}"
            + (f", as {1 / (count * timestep):g} Hz is." if timestep > 0 else ".")
        )
    return count


def _home(model: mujoco.MjModel, keyframe: str | None) -> np.ndarray:
    """The physics row of the keyframe, or of the scene as it is written."""
    data = mujoco.MjData(model)
    if keyframe is not None:
        mujoco.mj_resetDataKeyframe(model, data, find(model, "keyframe", keyframe).id)
    row = np.empty(mujoco.mj_stateSize(model, INTEGRATION))
    mujoco.mj_getState(model, data, row, INTEGRATION)
    return row
