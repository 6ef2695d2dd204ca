"""Serves LIBERO scenes over standard input and output. It needs no JAX."""

import os
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.bridges.libero.environment import INSTALL_COMMAND, check_assets
from wamprobe_jax.bridges.libero.experts import OPEN, PHASES, expert
from wamprobe_jax.bridges.libero.scene import Scene
from wamprobe_jax.bridges.libero.tasks import SceneSpec
from wamprobe_jax.bridges.workers.serving import Pipes
from wamprobe_jax.core.errors import MissingExtraError, WamprobeError

Record = dict[str, Any]


def _stacked(rows: Sequence[Mapping[str, Any]]) -> Record:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def _record(scene: Scene) -> Record:
    return {**scene.observe(), "pose": scene.pose()}


def start(scene: Scene, seed: int, initial_state: int | None, settle: int) -> np.ndarray:
    """The snapshot of a new episode, once its objects have come to rest."""
    scene.reset(seed, initial_state)
    for _ in range(settle):
        scene.step(np.array([0.0] * 6 + [OPEN]))
    return scene.snapshot()


def episode(scene: Scene, task: str, seed: int, tail: int, **how_to_start: Any) -> Record:
    """The expert's run, with a snapshot before each action.

    `end` is the step of its first success, or of giving up. The run goes on for `tail` more.
    """
    start(scene, seed, **how_to_start)
    rows: list[Record] = []
    now, end = _record(scene), None
    for phase, action in expert(task, scene.observe, np.random.default_rng(seed)):
        if end is None and (now["libero_success"][0] or phase == "done"):
            end = len(rows)
        # Suites hold float32, and a stored expert branch must replay this very run.
        action = action.astype(np.float32)
        rows.append(
            {**now, "snapshot": scene.snapshot(), "action": action, "phase": PHASES.index(phase)}
        )
        if end is not None and len(rows) >= end + tail:
            break
        scene.step(action)
        now = _record(scene)
    return {**_stacked(rows), "end": end}


def rollout(scene: Scene, snapshot: np.ndarray, actions: np.ndarray) -> Record:
    """[H + 1] records from the snapshot on, and the snapshot after the last action."""
    scene.restore(snapshot)
    rows = [_record(scene)]
    for action in actions:
        scene.step(action)
        rows.append(_record(scene))
    return {**_stacked(rows), "snapshot": scene.snapshot(), "unstable": scene.unstable}


def render(scene: Scene, poses: np.ndarray, camera: str, size: tuple[int, int]) -> np.ndarray:
    """[N, height, width, 3] frames of N poses."""
    return np.stack([scene.render(pose, camera, size) for pose in poses])


def export(scene: Scene, snapshot: np.ndarray) -> Record:
    scene.restore(snapshot)
    return scene.export()


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "describe": lambda scene: scene.describe(),
    **{function.__name__: function for function in (start, episode, rollout, render, export)},
}


def import_libero(assets: str | None) -> None:
    """Import LIBERO, which downloads its assets unless a folder is given, or say what is amiss."""
    try:
        import libero.libero as package

        if assets is None:
            assets = package.get_assets_path()
        package._assets_path_cache = str(check_assets(Path(assets)))
        import libero.libero.envs  # noqa: F401
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{sys.executable} has no module {error.name}. To set LIBERO up, run: {INSTALL_COMMAND}"
        ) from error
    except (ImportError, AttributeError, OSError) as error:
        # PyOpenGL reports a missing library as an attribute that None lacks.
        if not any(word in traceback.format_exc() for word in ("OpenGL", "libGL", "libglib")):
            raise
        raise WamprobeError(
            f"LIBERO cannot load OpenGL with MUJOCO_GL={os.environ.get('MUJOCO_GL')} ({error}). "
            "On Debian or Ubuntu, run: apt-get install libosmesa6 libegl1 libgl1 libglib2.0-0"
        ) from error


def serve(open_scene: Callable[[SceneSpec], Scene]) -> None:
    """Answer requests until the client closes the pipe."""
    scenes: list[Scene] = []

    def handle(spec: Record, operation: str, arguments: Record) -> Any:
        wanted = SceneSpec(**spec)
        # One at a time, since a scene's textures take hundreds of megabytes.
        if scenes and scenes[0].spec != wanted:
            scenes.pop().close()
        if not scenes:
            scenes.append(open_scene(wanted))
        return _OPERATIONS[operation](scenes[0], **arguments)

    Pipes().serve(handle, "LIBERO")


def main(assets: str | None = None) -> None:
    def open_scene(spec: SceneSpec) -> Scene:
        import_libero(assets)
        return Scene(spec)

    serve(open_scene)
    os._exit(0)  # robosuite's destructors fail noisily while the interpreter shuts down
