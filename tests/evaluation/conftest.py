import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.toysim.base import KINEMATICS


class Integrator(wp.Model):
    """The point mass's true dynamics in NumPy. `alter(request, future)` may change or raise."""

    def __init__(self, alter=None, name="mine", **declared):
        self.capabilities = wp.Capabilities(name, **declared)
        self.alter, self.requests, self.closed = alter, [], 0

    def roll(self, request):
        state = np.repeat(request.observation.states[:, None, -1], request.actions.shape[1], 1)
        states = []
        for step in range(request.horizon):
            state = state.copy()
            state[..., :2] = np.clip(
                state[..., :2] + KINEMATICS.gain * request.actions[:, :, step], 0, 1
            )
            states.append(state)
        return np.repeat(np.stack(states, 2)[:, None], request.seeds.shape[1], 1)

    def predict_future(self, request):
        self.requests.append(request)
        future = self.roll(request)
        altered = self.alter(request, future) if self.alter else future
        if isinstance(altered, wp.Predictions):
            return altered
        return wp.Predictions(request.context_ids, request.branch_ids, altered)

    def close(self):
        self.closed += 1

    @property
    def contexts_seen(self):
        return sum(len(request.context_ids) for request in self.requests)


@pytest.fixture
def integrator():
    return Integrator


@pytest.fixture
def on_pointmass():
    """Evaluates one model, and gives the result with that model's part of the summary."""

    def evaluate(model, **options):
        result = wp.evaluate(
            model, "pointmass", **{"contexts": 32, "metrics": "ade,cda", **options}
        )
        return result, next(iter(result.summary["results"]["pointmass"].values()))

    return evaluate
