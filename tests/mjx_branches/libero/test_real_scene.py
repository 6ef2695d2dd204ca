"""A scene exported from the real LIBERO, beside LIBERO's own run."""

import os

import numpy as np
import pytest

from wamprobe_jax.bridges.libero.environment import PYTHON_VARIABLE
from wamprobe_jax.bridges.libero.simulator import simulators
from wamprobe_jax.mjx_branches.libero import engines, exported

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(not os.environ.get(PYTHON_VARIABLE), reason=f"{PYTHON_VARIABLE} is not set"),
]


@pytest.fixture(scope="module")
def free_space(tmp_path_factory):
    """The scene, [2, 6, 7] actions, and LIBERO's effector positions under them."""
    (simulator,) = simulators(tasks="soup-in-basket", processes=1)
    snapshot = simulator.workers.call(simulator.scene, "start", seed=0, initial_state=0, settle=15)
    path = tmp_path_factory.mktemp("export") / "scene.npz"
    simulator.export(snapshot, path)
    actions = np.random.default_rng(0).uniform(-1, 1, (2, 6, 7))
    actions[1, 2:, 3:6] = 0
    states = simulator.rollout(snapshot[None], actions[None]).states[0]
    simulator.workers.close()
    return exported.load(path), actions, states[..., simulator.task.layout.columns("effector")]


def test_the_controller_matches_robosuite_on_c_mujoco(free_space):
    scene, actions, expected = free_space
    assert "file=" not in scene.xml
    found = engines.CEngine(scene).rollout(scene.state, actions).effector
    # Stored states are float32, and so is robosuite's goal rotation.
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7)


def test_mjx_matches_libero_in_free_space(free_space):
    scene, actions, expected = free_space
    found = engines.MjxEngine(scene).rollout(scene.state, actions).effector
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
