"""A scene on C MuJoCo, in float64, on MuJoCo's own thread pool.

`mujoco.batch` takes the same steps as `mujoco.rollout`, and also allows what a scene needs:
controls that depend on the state, a model for each context, and a warning count for each branch.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import mujoco
import numpy as np

from wamprobe_jax.core.errors import require
from wamprobe_jax.core.suite import Array
from wamprobe_jax.mjx_branches.scene import Scene, State
from wamprobe_jax.placement import usable_cores
from wamprobe_jax.simulation.simulator import Rollout

# An older MuJoCo, such as LIBERO's, lacks this module.
mujoco_batch = require("mujoco.batch", extra="mjx")
_POSITIONS = int(mujoco.mjtStage.mjSTAGE_POS)


@contextlib.contextmanager
def _no_log() -> Iterator[None]:
    """Keep MuJoCo from leaving a MUJOCO_LOG.TXT, as unstable branches are reported by name."""
    before, quiet = mujoco.MjLogConfig.get(), mujoco.MjLogConfig.get()
    quiet.logto_console = quiet.logto_file = False
    quiet.set()
    try:
        yield
    finally:
        before.set()


class _Running:
    """B simulations in flight. One that goes unstable holds NaN and is stepped no further."""

    def __init__(self, scene: Scene, state: State, threads: int) -> None:
        self._scene, count = scene, len(state.physics)
        self._batch = batch = mujoco_batch.Batch(scene.model, count, min(threads, count))
        if len(scene.compiled.models) > 1:
            batch.set_models([scene.compiled.models[index] for index in state.variant.tolist()])
        batch.state[:] = state.physics
        self.state = State(batch.state, np.asarray(state.drawn))
        self._arrays = {r.array: batch.bind(r.array) for r in scene.readings if r.array != "drawn"}
        self._sound = scene.is_sound(batch.state)
        self._call(batch.forward, self._sound)

    def step(self, actions: np.ndarray, moving: np.ndarray | bool = True) -> None:
        scene, moving = self._scene, self._sound & moving
        with np.errstate(all="ignore"):
            controls = scene.controls(self.state, self.seen, actions.astype(np.float64), np)
        rows = np.flatnonzero(moving)
        self._batch.state[np.ix_(rows, scene.control_columns)] = controls[rows]
        self._call(self._batch.step, moving, nstep=scene.substeps)

    def _call(self, method: Callable[..., object], rows: np.ndarray, **options: Any) -> None:
        batch = self._batch
        with _no_log(), contextlib.suppress(mujoco_batch.SimulationError):
            method(rows, stage=_POSITIONS, **options)
        # MuJoCo resets a diverged state and carries on. Only its warning count shows that.
        warned = batch.warning[:, :, 1].any(1)
        self._sound &= ~warned & (batch.status == 0) & self._scene.is_sound(batch.state)
        batch.state[~self._sound] = np.nan
        self.seen = self._scene.observe(self.state, self._arrays.__getitem__, np)


class CEngine:
    """Steps batches on C MuJoCo. Results depend on neither the batch nor the number of threads."""

    def __init__(self, scene: Scene, threads: int | None = None) -> None:
        self.scene, self.threads = scene, threads or usable_cores()
        self.dtype: Any = np.float64
        self.branches_per_batch = max(256, 32 * self.threads)
        self.recipe: Mapping[str, Any] = {"backend": "c", "precision": "float64"}

    def check(self) -> tuple[str, ...]:
        """No caveats: it is the reference for the others."""
        return ()

    def observe(self, state: State) -> Array:
        return _Running(self.scene, state, self.threads).seen

    def advance(self, state: State, actions: Array, moving: Any = True) -> tuple[State, Array]:
        running = _Running(self.scene, state, self.threads)
        running.step(np.asarray(actions), moving)
        return State(running.state.physics.copy(), state.drawn), running.seen

    def rollout(self, state: State, actions: Array) -> Rollout:
        contexts, branches, horizon, _ = actions.shape
        copies = State(*(np.repeat(leaf, branches, axis=0) for leaf in state))
        running = _Running(self.scene, copies, self.threads)
        flat = np.asarray(actions).reshape(contexts * branches, horizon, -1)
        states, poses = (
            np.empty((len(flat), horizon, sample.shape[-1]), np.float32)
            for sample in (running.seen, self.scene.pose(copies, np))
        )
        for step in range(horizon):
            running.step(flat[:, step])
            states[:, step], poses[:, step] = running.seen, self.scene.pose(running.state, np)
        states, poses = (x.reshape(contexts, branches, horizon, -1) for x in (states, poses))
        return Rollout(states, poses, ~np.isfinite(states).all((2, 3)))
