"""A stand-in for LIBERO: the effector follows its command, and the soup sticks to it."""

import numpy as np

from wamprobe_jax.bridges.libero import worker
from wamprobe_jax.bridges.libero.tasks import layout_of

BASKET = np.array([0.0, 0.26, 0.0])


class FakeScene:
    unstable = False

    def __init__(self, spec):
        print("LIBERO prints to standard output too", flush=True)
        self.spec, self.fields = spec, layout_of(spec).fields

    def describe(self):
        return {"versions": {"fake": "1"}}

    def reset(self, seed, initial_state):
        soup = np.random.default_rng(seed).normal([-0.1, -0.2, 0.04], 0.01)
        self.state = np.array([-0.15, 0.0, 0.26, *soup, -1.0])

    def _is_near(self):
        return np.linalg.norm(self.state[:3] - self.state[3:6]) < 0.03

    def step(self, action):
        move = 0.012 * np.asarray(action[:3], np.float64)
        carried = move * (self._is_near() and action[6] > 0)
        self.state = np.array([*(self.state[:6] + np.append(move, carried)), np.sign(action[6])])
        self.unstable |= bool(np.abs(action).max() > 100)

    def observe(self):
        effector, soup, grip = np.split(self.state, [3, 6])
        return {field.name: np.zeros(field.size) for field in self.fields} | {
            "effector": effector,
            "libero_effector": effector,
            "effector_rotation": np.array([0.0, 1.0, 0.0, 0.0]),
            "soup": soup,
            "basket": BASKET,
            "grip_command": grip,
            "touching": np.array([self._is_near()], float),
            "libero_success": np.array([np.linalg.norm(soup - BASKET) < 0.14], float),
        }

    def snapshot(self):
        return self.state

    pose = snapshot

    def restore(self, snapshot):
        self.state, self.unstable = snapshot.reshape(7), False

    def render(self, pose, camera, size):
        return np.full((*size, 3), round(200 * pose[2]), np.uint8)

    def close(self):
        pass


if __name__ == "__main__":
    worker.serve(FakeScene)
