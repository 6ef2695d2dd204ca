"""The Simulator of an MJCF scene, on any back end."""

import functools
import logging
from collections.abc import Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.suite import Array, Resolution
from wamprobe_jax.mjx_branches.agreement import UnfaithfulError
from wamprobe_jax.mjx_branches.c_engine import CEngine
from wamprobe_jax.mjx_branches.notes import scene_notes
from wamprobe_jax.mjx_branches.renderer import render
from wamprobe_jax.mjx_branches.scene import Scene, State, uniforms
from wamprobe_jax.placement import devices, is_traced, scan
from wamprobe_jax.simulation.outcomes import outcomes
from wamprobe_jax.simulation.rollout import as_key
from wamprobe_jax.simulation.simulator import Advanced, Rollout, Starts

log = logging.getLogger(__name__)

BACKENDS = {"c": "C MuJoCo", "mjx": "MJX", "warp": "MuJoCo Warp"}
# As many as a default suite has branches, so that MJX needs no further program.
SEARCHED_ACTIONS = 8


class Engine(Protocol):
    """Physics for a batch of states. An unstable state and its observation are NaN."""

    dtype: Any
    branches_per_batch: int
    recipe: Mapping[str, Any]

    def check(self) -> tuple[str, ...]:
        """Raise an UnfaithfulError unless it moves as C MuJoCo does. Returns any caveats."""
        ...

    def observe(self, state: State) -> Array: ...
    def advance(self, state: State, actions: Array, moving: Any = True) -> tuple[State, Array]: ...
    def rollout(self, state: State, actions: Array) -> Rollout: ...


def default_backend() -> str:
    """C MuJoCo on a CPU, where it is the fastest, and MJX on an accelerator."""
    return "c" if devices()[0].platform == "cpu" else "mjx"


def _engine(scene: Scene, backend: str) -> Engine:
    if backend not in BACKENDS:
        raise unknown_name("back end", backend, BACKENDS)
    if backend == "c":
        return CEngine(scene)
    # Importing MJX or Warp takes seconds.
    if backend == "warp":
        from wamprobe_jax.mjx_branches.warp_engine import WarpEngine

        return WarpEngine(scene)
    from wamprobe_jax.mjx_branches.world import MjxEngine

    return MjxEngine(scene)


def _checked_engine(scene: Scene, backend: str | None) -> tuple[Engine, tuple[str, ...]]:
    """An engine with C MuJoCo's physics, and notes. C replaces only one that nobody asked for."""
    chosen = backend or default_backend()
    try:
        engine = _engine(scene, chosen)
        return engine, engine.check()
    except UnfaithfulError as error:
        problem = f"{scene.description.scene_path.name} cannot run on {BACKENDS[chosen]}: {error}."
    if backend:
        raise InputError(f"{problem} Use --backend c, or change the MJCF.")
    note = f"{problem} It runs on C MuJoCo instead."
    log.warning(note)
    return CEngine(scene), (note,)


@functools.partial(jax.jit, static_argnames="count")
def _uniforms(keys: jax.Array, count: int) -> jax.Array:
    return jax.vmap(lambda words: uniforms(as_key(words), count))(keys)


class MujocoSimulator:
    """Draws starts along the expert's episodes, and branches from them."""

    tracker, has_plain_state = None, True

    def __init__(self, scene: Scene, backend: str | None = None) -> None:
        self.scene, (self.engine, caveats) = scene, _checked_engine(scene, backend)
        self.task, self.splits, self.phases = scene.task, scene.splits, scene.phases
        self.history, self.cameras = scene.description.history, scene.description.cameras
        self.notes = (*caveats, *scene_notes(scene))
        self.traceable = self.engine.recipe["backend"] == "mjx"
        variants, fields = scene.description.variants.values, scene.description.fields
        self.compiled_settings = tuple(
            name for name, field in fields.items() if variants.keys() & set(field.values or ())
        )
        self.has_expert = scene.has_expert
        if scene.has_expert:
            self.expert_actions = self._expert_actions
            self.expert_given = functools.partial(scene.expert, xp=jnp)

    @property
    def recipe(self) -> Mapping[str, Any]:
        return {**self.scene.recipe, **self.engine.recipe}

    def batch_size(self, branches: int, horizon: int) -> int:
        return max(1, self.engine.branches_per_batch // branches)

    def starts(self, keys: np.ndarray, split: str, indices: np.ndarray, horizon: int) -> Starts:
        """A start that went unstable has a history of zeros, and only unstable branches."""
        scene, size = self.scene, self.task.layout.action.size
        drawn = np.asarray(_uniforms(keys, scene.draw_count + SEARCHED_ACTIONS * size))
        with np.errstate(all="ignore"):
            first = scene.reset(drawn[:, : scene.draw_count].astype(np.float64), split, np)
            first = State(*(leaf.astype(self.engine.dtype) for leaf in first))
            state, history, poses, past_actions = self._lead_in(first)
            seen = history[:, -1]
            if scene.has_expert:
                expert = self._scripted(state, seen, horizon)
            else:
                shares = 2 * drawn[:, scene.draw_count :].reshape(len(keys), -1, size) - 1
                expert = self._searched(state, seen, shares, horizon)
            phases = scene.phase(state, seen, np)
        history, past_actions, expert = (
            np.nan_to_num(array).astype(np.float32) for array in (history, past_actions, expert)
        )
        visible, poses = np.ones(history.shape, bool), poses.astype(np.float32)
        return Starts(state, history, visible, past_actions, poses, expert, phases, indices)

    def _lead_in(self, state: State) -> tuple[State, np.ndarray, np.ndarray, np.ndarray]:
        """The starts, with their last observations and poses and the actions between those.

        Contexts with fewer lead steps set off later, so that all arrive together.
        """
        lead_steps, seen = state.lead_steps, np.asarray(self.engine.observe(state))
        observed, poses, actions = [], [], []
        for time in range(-int(lead_steps.max()), self.history):
            action = self.scene.lead_in(state, seen, np)
            if time >= 0:
                observed.append(seen)
                poses.append(self.scene.pose(state, np))
                actions.append(action)
            if time < self.history - 1:
                state, seen = jax.device_get(
                    self.engine.advance(state, action, time >= -lead_steps)
                )
        return state, np.stack(observed, 1), np.stack(poses, 1), np.stack(actions, 1)[:, :-1]

    def _scripted(self, state: State, seen: np.ndarray, horizon: int) -> np.ndarray:
        """The scripted expert's next [N, H, A] actions."""
        actions = [self.scene.expert(state, seen, np)]
        for _ in range(horizon - 1):
            state, seen = jax.device_get(self.engine.advance(state, actions[-1]))
            actions.append(self.scene.expert(state, seen, np))
        return np.stack(actions, 1)

    def _searched(
        self, state: State, seen: np.ndarray, shares: np.ndarray, horizon: int
    ) -> np.ndarray:
        """Of a few random actions, each held throughout, the one with the best true return."""
        spec, initial = self.task.layout.action, seen.astype(np.float32)
        held = self.scene.offset(self.task.layout.no_op(initial, np)[:, None], shares, np)
        grips = np.where(shares > 0, spec.high, spec.low)
        held = np.where(np.isin(range(spec.size), spec.gripper_axes), grips, held)
        tried = np.repeat(held[:, :, None].astype(np.float32), horizon, axis=2)
        if self.task.reward is None:
            return tried[:, 0]
        futures = self.rollout(state, tried).states
        valid, steps = np.ones(tried.shape[:3], bool), tuple(range(1, horizon + 1))
        returns = np.asarray(outcomes(self.task, futures, initial, valid, steps).returns)
        return tried[np.arange(len(tried)), np.nan_to_num(returns, nan=-np.inf).argmax(1)]

    def rollout(self, state: State, actions: Array) -> Rollout:
        """An unstable branch is flagged, and its states are NaN from the step that failed."""
        self._check_actions(state, actions, "N", "K", "H")
        return self.engine.rollout(state, actions)

    def advance(self, state: State, actions: Array) -> Advanced:
        """Run [N, H, A] actions, for closed-loop runs."""
        self._check_actions(state, actions, "N", "H")
        xp = jnp if self.traceable else np

        def step(now: State, action: Array) -> tuple[State, tuple[Array, Array]]:
            after, seen = self.engine.advance(now, action)
            return after, (seen, self.scene.pose(after, xp))

        state, shown = scan(step, state, actions.swapaxes(0, 1))
        states, poses = (array.swapaxes(0, 1).astype(np.float32) for array in shown)
        return Advanced(state, states, np.ones(states.shape, bool), poses)

    def _expert_actions(self, state: State, horizon: int) -> Array:
        seen = self.engine.observe(state)
        if not is_traced(state):
            with np.errstate(all="ignore"):
                state, seen = jax.device_get((state, seen))
                return self._scripted(state, seen, horizon).astype(np.float32)

        def step(now: tuple[State, Array], _: None) -> tuple[tuple[State, Array], Array]:
            action = self.scene.expert(*now, jnp)
            return self.engine.advance(now[0], action), action

        return jax.lax.scan(step, (state, seen), length=horizon)[1].swapaxes(0, 1)

    def observe(self, state: State) -> Array:
        """[N, D] in the task's layout."""
        return self.engine.observe(state).astype(np.float32)

    def _check_actions(self, state: State, actions: Array, *axes: str) -> None:
        count, size, shape = len(state.physics), self.task.layout.action.size, actions.shape
        if len(shape) != len(axes) + 1 or (shape[0], shape[-1]) != (count, size) or 0 in shape:
            raise InputError(
                f"{self.task.name} takes actions [{', '.join(axes)}, {size}] with N = {count}, "
                f"not {list(shape)}."
            )

    def snapshot(self, state: State) -> np.ndarray:
        """Little-endian float64, which holds any back end's state exactly."""
        return np.concatenate(jax.device_get(state), axis=1).astype("<f8").view(np.uint8)

    def restore(self, snapshots: np.ndarray) -> State:
        """Any back end's snapshots of this scene, rounded to this one's precision."""
        physics_size = len(self.scene.home)
        width = 8 * (physics_size + self.scene.drawn_size)
        if snapshots.dtype != np.uint8 or snapshots.shape[1:] != (width,):
            raise InputError(
                f"Snapshots of {self.task.name!r} are [N, {width}] uint8, not "
                f"{list(snapshots.shape)} {snapshots.dtype}. Use those that this scene made."
            )
        rows = np.ascontiguousarray(snapshots).view("<f8")
        if not np.isin(rows[:, -1], range(len(self.scene.compiled.models))).all():
            raise InputError(f"These snapshots are damaged, or not from {self.task.name!r}.")
        rows = rows.astype(self.engine.dtype)
        return State(rows[:, :physics_size], rows[:, physics_size:])

    def render(self, poses: Array, camera: str, size: Resolution) -> Array:
        return render(self.scene, poses, camera, size)
