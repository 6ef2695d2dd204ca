import os
import subprocess
import sys

import numpy as np
import pytest

from wamprobe_jax.core.errors import InputError, MissingExtraError
from wamprobe_jax.mjx_branches import renderer

# These need an OpenGL library.
draws = pytest.mark.integration


def red(frames):
    return frames[..., 0] > 2 * frames[..., 1:].max(-1).astype(int) + 20


@draws
@pytest.mark.parametrize("name", ["push", "grasp"])
def test_the_block_is_drawn_where_the_camera_projects_it(scene, name):
    simulator, suite = scene(name)
    suite, (height, width) = suite.take(np.s_[:8]), (96, 128)
    block = suite.futures[:, 1, -1, suite.task.layout.columns("block").start :][:, :3]
    for camera in simulator.cameras:
        mask = red(suite.future_frames(camera, (height, width), [12])[:, 1, 0])
        found = [np.argwhere(one).mean(0) + 0.5 for one in mask]
        view = simulator.scene.model.camera(camera)
        x, y, z = ((block - view.pos) @ view.mat0.reshape(3, 3)).T
        focal = height / 2 / np.tan(np.radians(view.fovy[0]) / 2)
        expected = np.stack([height / 2 + focal * y / z, width / 2 - focal * x / z], -1)
        # The robot may hide part of a block that is about 10 pixels wide.
        np.testing.assert_allclose(found, expected, atol=3)


@draws
def test_each_variant_has_its_size_and_an_unstable_pose_is_black(cart):
    variants = {"values": {"radius": [0.1, 0.2]}, "geoms": {"cart": {"size": "radius"}}}
    simulator = cart(variants=variants, cameras={"top": [64, 64], "free": [64, 64]})
    poses = np.array([[0, 0], [0, 1], [np.nan, 0]])
    small, large, lost = red(simulator.render(poses, "top", (700, 700))).sum((1, 2))
    assert large / small == pytest.approx(4, rel=0.1)
    assert lost == 0
    assert red(simulator.render(poses[0], "free", (64, 64))).any()


@draws
def test_an_unusable_mujoco_gl_gets_the_remedy():
    command = [sys.executable, "-c", "import wamprobe_jax.mjx_branches"]
    environment = {**os.environ, "MUJOCO_GL": "vulkan"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert "MUJOCO_GL=vulkan" in done.stderr
    assert "apt-get install libosmesa6" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the system provides OpenGL.")
def test_a_missing_library_gets_the_remedy(cart, monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(renderer.ctypes.util, "find_library", lambda name: None)
    renderer._context_type.cache_clear()
    with pytest.raises(MissingExtraError, match=r"neither OSMesa nor EGL.*apt-get install"):
        cart(cameras={"top": [8, 8]}).render(np.zeros(2), "top", (8, 8))


def test_a_wrong_camera_or_size_is_named(cart):
    with pytest.raises(InputError, match=r"Name one in options\.cameras"):
        cart().render(np.zeros(2), "top", (8, 8))
    simulator = cart(cameras={"top": [8, 8]})
    with pytest.raises(InputError, match="Did you mean 'top'"):
        simulator.render(np.zeros(2), "tip", (8, 8))
    with pytest.raises(InputError, match="from 1 to 4,096"):
        simulator.render(np.zeros(2), "top", (8, 10**6))
