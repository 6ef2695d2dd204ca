import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture(scope="session")
def toys():
    """The module toys.py. No worker can import it, as with a notebook's classes."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("toys.py"))))


@pytest.fixture(scope="session")
def plain():
    """Plays one episode in plain Gymnasium: its observations from the reset, rewards and flags."""
    from gymnasium import spaces

    def play(env, seed, actions):
        space, steps = env.action_space, []
        observations = [env.reset(seed=seed)[0]]
        for action in actions:
            action = np.asarray(action, space.dtype).reshape(space.shape)[()]
            observation, *step, _ = env.step(action)
            observations.append(observation)
            steps.append(step)
            if step[1] or step[2]:
                break
        flat = np.array([spaces.flatten(env.observation_space, own) for own in observations])
        rewards, terminated, truncated = np.reshape(steps, (-1, 3)).T
        return SimpleNamespace(
            observations=flat, rewards=rewards, terminated=terminated, truncated=truncated
        )

    return play


@pytest.fixture(scope="session")
def starts_of():
    """Draws an environment's test contexts under fixed keys, for a horizon of 8."""

    def draw_starts(env, count=6, *, first=0, at_reset=False):
        keys = np.random.default_rng(0).integers(2**32, size=(first + count, 2), dtype=np.uint32)
        draw = env.episode_starts if at_reset else env.starts
        return draw(keys[first:], "test", first + np.arange(count), 8)

    return draw_starts
