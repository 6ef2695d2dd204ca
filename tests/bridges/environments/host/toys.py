"""Small Gymnasium environments, each of which keeps its state in another awkward place."""

import os
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LIMIT = 30


class Drift(gym.Env):
    """A point in a random wind, with an action that is off centre. It ends past 12."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), float)

    def __init__(self):
        self.action_space = spaces.Box(0.0, 1.0, (1, 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.uniform(-9, 3), 0.0])
        return self.state.copy(), {}

    def wind(self, action):
        return self.np_random.normal(0, 0.1)

    def step(self, action):
        assert self.action_space.contains(action)
        assert "jax" not in sys.modules or "pytest" in sys.modules
        self.state[1] = action.item() + self.wind(action)
        self.state[0] += self.state[1]
        x = self.state[0]
        return self.state.copy(), x - action.item() ** 2, x > 12, False, {"success": x > 5}


class Hidden(Drift):
    """Its wind is in a running generator, which nothing can copy."""

    def reset(self, *, seed=None, options=None):
        self.gusts = (np.sin(step) for step in range(10**6))
        return super().reset(seed=seed)

    def wind(self, action):
        return next(self.gusts)


class RarelyHidden(Hidden):
    def wind(self, action):
        return next(self.gusts) if action.item() == 0.5 else 0.0


class Unseeded(Drift):
    def reset(self, *, seed=None, options=None):
        self.np_random = np.random.default_rng()
        return super().reset()


class UnseededAndHidden(Hidden, Unseeded):
    pass


class GlobalWind(Drift):
    def wind(self, action):
        return np.random.normal(0, 0.1)  # noqa: NPY002


class Ageing(Drift):
    """Each reset changes it."""

    age = 0

    def reset(self, *, seed=None, options=None):
        self.age += 1
        return super().reset(seed=seed)

    def wind(self, action):
        return 0.01 * self.age


class AgeingLate(Ageing):
    """That shows only after some steps, later than a short test of resets looks."""

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=seed)

    def wind(self, action):
        self.steps += 1
        return super().wind(action) * (self.steps > 22)


class OnDisk(Drift):
    """Part of its state is in a file, which all of a process's objects and forks share."""

    def __init__(self, folder):
        super().__init__()
        self.file = Path(folder, str(os.getpid()))

    def reset(self, *, seed=None, options=None):
        self.file.write_text("0")
        return super().reset(seed=seed)

    def wind(self, action):
        total = float(self.file.read_text()) + action.item()
        self.file.write_text(repr(total))
        return 0.01 * total


class Entropic(Drift):
    def wind(self, action):
        return os.urandom(1)[0] / 255


class Fragile(Drift):
    def wind(self, action):
        if action.item() == 0.25:
            raise ZeroDivisionError("the wind dropped")
        if action.item() == 0.75:
            print("farewell", flush=True)
            os._exit(7)
        return 0.0


class Echo(gym.Env):
    """Shows its last action, in every kind of observation."""

    def __init__(self, action_space, extra=None):
        self.action_space = action_space
        self.observation_space = spaces.Dict(
            {
                "action": spaces.Box(-9, 9, action_space.shape, float),
                "image": spaces.Box(0, 255, (3, 16, 20), np.uint8),
                "pair": spaces.Tuple([spaces.Discrete(3, start=1), extra or spaces.MultiBinary(2)]),
            }
        )

    def observe(self, action):
        image = np.zeros((3, 16, 20), np.uint8)
        image[1] = self.steps
        pair = (1 + self.steps % 3, np.array([1, 0], np.int8))
        return {"action": np.array(action, float), "image": image, "pair": pair}

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observe(np.zeros(self.action_space.shape)), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action))
        self.steps += 1
        return self.observe(action), 0.0, False, self.steps == LIMIT, {}


def limited(kind, *arguments):
    return lambda: gym.wrappers.TimeLimit(kind(*arguments), LIMIT)


def stacked():
    return gym.wrappers.FrameStackObservation(limited(Drift)(), 3)


def get_file(env):
    return env.unwrapped.state, env.unwrapped.file.read_text()


def set_file(env, state):
    env.unwrapped.state = state[0]
    env.unwrapped.file.write_text(state[1])
