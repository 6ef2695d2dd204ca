"""Camera frames of a scene, drawn on the host by MuJoCo's renderer."""

import contextlib
import copy
import ctypes.util
import functools
import importlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError, MissingExtraError, unknown_name
from wamprobe_jax.core.suite import Array, Resolution
from wamprobe_jax.mjx_branches import OPENGL_REMEDY
from wamprobe_jax.mjx_branches.description import MAX_IMAGE_SIDE
from wamprobe_jax.mjx_branches.models import find
from wamprobe_jax.mjx_branches.scene import FREE_CAMERA, Scene

_HEADLESS_LIBRARIES = {"osmesa": "OSMesa", "egl": "EGL"}


@functools.cache
def _context_type() -> Any:
    """The class of OpenGL context. Without MUJOCO_GL on Linux, one that needs no display."""
    if os.environ.get("MUJOCO_GL") or sys.platform != "linux":
        return mujoco.GLContext
    chosen = os.environ.get("PYOPENGL_PLATFORM", "").lower()
    for name, library in _HEADLESS_LIBRARIES.items():
        if chosen in ("", name) and ctypes.util.find_library(library):
            return importlib.import_module(f"mujoco.{name}").GLContext
    raise OSError("found neither OSMesa nor EGL")


@contextlib.contextmanager
def _canvas(model: mujoco.MjModel, size: Resolution) -> Iterator[Any]:
    """Open an offscreen context. One belongs to a thread, so each call to `render` has its own."""
    height, width = size
    model = copy.copy(model)
    model.vis.global_.offheight, model.vis.global_.offwidth = size
    with contextlib.ExitStack() as opened:
        try:
            gl = _context_type()(width, height)
            opened.callback(gl.free)
            gl.make_current()
            canvas = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        except Exception as error:
            # Each OpenGL loader fails with an exception of its own.
            raise MissingExtraError(
                f"Camera frames need OpenGL, which did not start ({error}). {OPENGL_REMEDY}"
            ) from error
        opened.callback(canvas.free)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, canvas)
        yield canvas


def _viewpoint(model: mujoco.MjModel, name: str) -> mujoco.MjvCamera:
    view = mujoco.MjvCamera()
    if name == FREE_CAMERA and mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, name) < 0:
        mujoco.mjv_defaultFreeCamera(model, view)
    else:
        view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, find(model, "camera", name).id
    return view


def render(scene: Scene, poses: Array, camera: str, size: Resolution) -> np.ndarray:
    """[..., P] poses as upright [..., height, width, 3] uint8. An unstable pose is black."""
    if not scene.description.cameras:
        raise InputError(f"{scene.task.name} has no camera. Name one in options.cameras.")
    if camera not in scene.description.cameras:
        raise unknown_name("camera", camera, scene.description.cameras)
    for side in size:
        limits.check_range("An image's side", side, 1, MAX_IMAGE_SIDE)
    flat = np.asarray(poses, np.float64).reshape(-1, poses.shape[-1])
    frames = np.zeros((len(flat), *size, 3), np.uint8)
    data, view = mujoco.MjData(scene.model), _viewpoint(scene.model, camera)
    ends = np.cumsum([len(columns) for columns in scene.pose_columns.values()])
    shapes = mujoco.MjvScene(scene.model, maxgeom=scene.model.ngeom + scene.model.nsite + 1000)
    shown, area = mujoco.MjvOption(), mujoco.MjrRect(0, 0, size[1], size[0])
    with _canvas(scene.model, size) as canvas:
        for index in np.flatnonzero(np.isfinite(flat).all(1)):
            *parts, variant = np.split(flat[index], ends)
            for name, part in zip(scene.pose_columns, parts, strict=True):
                getattr(data, name).reshape(-1)[:] = part
            model = scene.compiled.models[int(variant[0])]
            mujoco.mj_fwdKinematics(model, data)
            mujoco.mjv_updateScene(
                model, data, shown, None, view, mujoco.mjtCatBit.mjCAT_ALL, shapes
            )
            mujoco.mjr_render(area, shapes, canvas)
            mujoco.mjr_readPixels(frames[index], None, area, canvas)
            frames[index] = frames[index, ::-1]
    return frames.reshape(*poses.shape[:-1], *size, 3)
