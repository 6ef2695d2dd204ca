import jax

from wamprobe_jax.evaluation.predict.predictor import _within
from wamprobe_jax.placement import chosen_device


def test_a_call_with_a_timeout_keeps_the_chosen_device():
    device = jax.devices()[-1]
    with jax.default_device(device):
        assert _within(60, chosen_device) is device
    assert _within(60, chosen_device) is None
