import jax

import wamprobe_jax as wp
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.predict.timeouts import within
from wamprobe_jax.evaluation.streaming import chunks_for
from wamprobe_jax.placement import chosen_device
from wamprobe_jax.runtime.config import resolve


def test_a_call_with_a_timeout_keeps_the_chosen_device():
    device = jax.devices()[-1]
    with jax.default_device(device):
        assert within(60, chosen_device) is device
    assert within(60, chosen_device) is None


def test_a_users_wrapper_of_our_model_gets_the_real_ids(on_pointmass):
    inner, seen = wp.from_jax(lambda state, action: state, name="still"), []

    class Logged:
        def __getattr__(self, name):
            return getattr(inner, name)

        def predict_future(self, request):
            seen.extend(request.context_ids)
            return inner.predict_future(request)

    on_pointmass(Logged())
    assert seen[:2] == ["pointmass-test-0", "pointmass-test-1"]


def test_the_contexts_that_lend_their_actions_do_not_grow_with_the_device():
    config = resolve(benchmark="pointmass", contexts=48, branches=64, horizon=100).benchmark[0]
    benchmark = load_benchmark(config)
    (chunk,) = chunks_for(benchmark, [range(48)], lambda task: 48, snapshots=False)
    assert (len(chunk.contexts), chunk.fixed) == (48, 1024 * 8 * 12 // (64 * 100))
