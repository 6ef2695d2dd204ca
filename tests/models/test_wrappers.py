"""`from_jax` and `from_torch`, on a point mass whose dynamics are known exactly."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.toysim.base import KINEMATICS

GAIN = KINEMATICS.gain
needs_torch = pytest.mark.skipif(
    not importlib.util.find_spec("torch"), reason="needs the torch extra"
)


def exact(state, action):
    return state.at[:2].set(jnp.clip(state[:2] + GAIN * action, 0, 1))


def entry(model, benchmark="pointmass", metric="ade", **options):
    result = wp.evaluate(model, benchmark, contexts=32, metrics=metric, **options)
    return result.summary["results"][benchmark][model.capabilities.name]["metrics"][metric]


def test_the_true_step_function_has_no_error():
    assert entry(wp.from_jax(exact))["mean"] < 1e-6


def test_parameters_carry_and_key_arrive_in_that_order():
    def step(params, state, action, carry, key):
        noise = params["noise"] * jax.random.normal(key, (2,))
        return exact(state, action).at[:2].add(noise), carry + 1

    model = wp.from_jax(step, params={"noise": 0.01}, carry=jnp.zeros(()), key=True)
    found = entry(model)
    assert 0.01 < found["mean"] < 0.06
    assert len(set(found["seeds"]["means"])) == 3
    assert found == entry(model)
    # Branches share each sample's keys, so away from the walls the noise cancels between them.
    assert entry(model, metric="cda")["mean"] > 0.995


def test_a_carry_sees_the_history_that_the_last_frame_hides():
    layout = wp.suite("occluded-object", contexts=32).task.layout
    ball = layout.columns("ball")

    def step(state, action, carry):
        position, velocity, was_seen = carry
        is_seen = (state[ball] != 0).any()
        velocity = jnp.where(is_seen & was_seen, state[ball] - position, velocity)
        position = jnp.where(is_seen, state[ball], position + velocity)
        return state.at[ball].set(position + velocity), (position, velocity, is_seen)

    remembers = wp.from_jax(step, carry=(jnp.zeros(2), jnp.zeros(2), jnp.array(False)))
    forgets = wp.from_jax(lambda state, action: state, name="forgets")
    errors = [entry(m, "occluded-object", "ade_ball")["mean"] for m in (remembers, forgets)]
    assert errors[0] < errors[1] / 5


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s, a: a, r"of shape \(\d+,\), but returned \(2,\)"),
        (lambda s, a: s + a, "cannot be traced"),
    ],
)
def test_a_wrong_step_function_is_named_before_any_work(step, message):
    with pytest.raises(wp.InputError, match=message):
        entry(wp.from_jax(step))


def test_a_fingerprint_follows_constants_and_parameters():
    task = wp.suite("pointmass", contexts=1).task

    def fingerprint(table, params):
        return wp.from_jax(
            lambda p, s, a: s * jnp.asarray(table).sum() + p, params=params
        ).fingerprint(task)

    table, edited = np.ones(5000, np.float32), np.ones(5000, np.float32)
    edited[4321] += 1e-6
    assert fingerprint(table, 1.0) == fingerprint(table.copy(), 1.0)
    assert len({fingerprint(table, 1.0), fingerprint(edited, 1.0), fingerprint(table, 2.0)}) == 3
    calls_back = wp.from_jax(
        lambda s, a: jax.pure_callback(np.copy, s, s, vmap_method="sequential")
    )
    assert calls_back.fingerprint(task) is None


@needs_torch
class TestTorch:
    @pytest.fixture
    def module(self):
        import torch

        class Careless(torch.nn.Module):
            """Exact, but it writes into both inputs, and has dropout for training."""

            def __init__(self):
                super().__init__()
                self.gain = torch.nn.Parameter(torch.tensor(GAIN))
                self.dropout = torch.nn.Dropout(0.5)

            def forward(self, state, action):
                state[:, :2] = (state[:, :2] + self.gain * self.dropout(action)).clamp(0, 1)
                action.zero_()
                return state

        return Careless()

    def test_a_module_that_writes_into_its_inputs_cannot_change_the_suite(self, module):
        options = {"contexts": 32, "metrics": "ade,ads"}
        both = wp.evaluate([wp.from_torch(module, name="mine"), "oracle"], "pointmass", **options)
        alone = wp.evaluate("oracle", "pointmass", **options)
        found = both.summary["results"]["pointmass"]
        assert found["mine"]["metrics"]["ade"]["mean"] < 1e-6
        assert (
            found["oracle"]["metrics"] == alone.summary["results"]["pointmass"]["oracle"]["metrics"]
        )
        assert module.training

    @pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8", "bool"])
    def test_dlpack_keeps_values_and_types_and_copies_only_inwards(self, dtype):
        import torch

        from wamprobe_jax.bridges.pytorch import to_jax, to_torch

        array = jnp.arange(64).reshape(8, 8).astype(dtype)
        tensor = to_torch(array)
        assert tensor.dtype == getattr(torch, dtype)
        assert tensor.data_ptr() != array.unsafe_buffer_pointer()
        assert to_jax(tensor, borrow=True).unsafe_buffer_pointer() == tensor.data_ptr()
        np.testing.assert_array_equal(to_jax(tensor.T), array.T)

    def test_a_stochastic_module_is_seeded_and_leaves_the_callers_generator_alone(self):
        import torch

        model = wp.from_torch(
            lambda s, a: s + 0.01 * torch.randn_like(s), name="noisy", stochastic=True
        )
        before = torch.get_rng_state()
        assert entry(model) == entry(model, batch_size=8) != entry(model, seed=1)
        # Its branches share their noise, as those of a JAX model do.
        assert entry(model, metric="separation")["mean"] == 0
        assert torch.equal(before, torch.get_rng_state())
        with pytest.raises(wp.InputError, match="stochastic=True"):
            entry(wp.from_torch(lambda s, a: s + torch.randn_like(s)))

    def test_a_fingerprint_follows_weights_and_attributes(self, module):
        task, model = wp.suite("pointmass", contexts=1).task, wp.from_torch(module)
        prints = [model.fingerprint(task), model.fingerprint(task)]
        module.gain.data += 1e-6
        prints.append(model.fingerprint(task))
        for bounds in ((-5, 5), (-6, 5)):
            module.bounds = bounds
            prints.append(model.fingerprint(task))
        model.close()
        assert prints[0] == prints[1]
        assert len(set(prints)) == 4

    def test_a_wrong_output_shape_is_named(self):
        with pytest.raises(wp.InputError, match=r"must return the next states.*\(16, 2\)"):
            entry(wp.from_torch(lambda state, action: action))
