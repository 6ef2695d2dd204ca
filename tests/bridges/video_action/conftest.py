import numpy as np
import pytest

from wamprobe_jax.bridges.libero.tasks import TASKS
from wamprobe_jax.core.model import Observation, Request


@pytest.fixture(scope="session")
def ranges():
    """Made-up minima and maxima of the training data, about as large as LIBERO's."""
    return {
        "state": ([-0.5, -0.5, 0, 1, -2, -2, 0, -0.04], [0.5, 0.5, 1.5, 4, 2, 2, 0.04, 0]),
        "action": ([-1, -1, -0.5, -0.25, -0.25, -0.25, 0], [1, 0.5, 1, 0.25, 0.25, 0.25, 1]),
    }


@pytest.fixture
def libero_request():
    """Makes a request with random frames, and a hand turned 200 degrees about x."""

    def make(side, seeds=((1, 2), (3, 4)), horizon=8, steps=2):
        task, seeds = TASKS["turn-on-stove"].task, np.uint32(seeds)
        count, layout, random = len(seeds), task.layout, np.random.default_rng(0)
        states, half = np.zeros((count, 1, layout.size), np.float32), np.radians(100)
        states[..., layout.columns("effector")] = 0.25, -0.5, 0.75
        states[..., layout.columns("effector_rotation")] = np.cos(half), np.sin(half), 0, 0
        states[..., layout.columns("fingers")] = 0.04, -0.02
        frames = {
            name: random.integers(0, 256, (count, 1, side, side, 3), np.uint8)
            for name in ("agentview", "wrist")
        }
        seen = Observation(states, None, None, frames, np.array([task.instruction] * count))
        ids, blank = np.arange(count).astype(str), np.zeros((count, 1, horizon, 7), np.float32)
        return Request(task, ids, np.arange(1), seen, blank, horizon, seeds, {"steps": steps})

    return make
