import numpy as np

import wamprobe_jax as wp
from wamprobe_jax.bridges.remote.client import connect
from wamprobe_jax.toysim.pointmass import PointMass


class Counter(wp.Model):
    capabilities = wp.Capabilities("counter", recurrent=True)

    def remember(self, request):
        [count] = request.memory or [np.zeros(request.seeds.shape)]
        return (count + request.observation.past_actions.shape[1],)


def test_a_served_model_gets_its_memory_back(host):
    served, memory = connect(f"http://127.0.0.1:{host(Counter()).port}"), ()
    seen, ids = wp.Observation(past_actions=np.zeros((1, 3, 2))), np.arange(1)
    inputs = (ids, ids, seen, np.zeros((1, 1, 1, 2)), 1, np.zeros((1, 1), np.uint32))
    for _ in range(2):
        memory = served.remember(wp.Request(PointMass.task, *inputs, memory=memory))
    assert served.capabilities.recurrent
    assert [own.tolist() for own in memory] == [[[6]]]
