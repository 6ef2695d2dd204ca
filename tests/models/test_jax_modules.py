"""Equinox and NNX modules, parameters that are not arrays, and outputs that are not arrays."""

import functools
import types
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import wamprobe_jax as wp
from wamprobe_jax.toysim.pointmass import PointMass

TASK = PointMass().task
RANDOM = np.random.default_rng(0)
STATES = RANDOM.random((2, 1, 5), np.float32)
ACTIONS = RANDOM.uniform(-1, 1, (2, 2, 3, 2)).astype(np.float32)
WEIGHT = RANDOM.random((2, 5), np.float32)
LINEAR = STATES[:, None] + np.cumsum(ACTIONS @ WEIGHT, axis=2)


def predictions(model):
    assert model.fingerprint(TASK)
    seen = wp.Observation(STATES, past_actions=np.zeros((2, 0, 2), np.float32))
    seeds = np.arange(4, dtype=np.uint32).reshape(2, 2)
    return model.predict_future(
        wp.Request(TASK, np.arange(2), np.arange(2), seen, ACTIONS, 3, seeds)
    )


def assert_predicts(model, expected):
    # Three float32 sums of numbers near 1.
    np.testing.assert_allclose(predictions(model).future[:, 0], expected, atol=1e-5)


def assert_noise_is_new_at_each_step_and_shared_by_branches(model):
    noise = np.diff(predictions(model).future - LINEAR[:, None], axis=3, prepend=0)
    np.testing.assert_allclose(noise[:, :, 0], noise[:, :, 1], atol=1e-5)
    assert len(np.unique(noise[:, :, 0].round(4))) == noise[:, :, 0].size


class Nnx(nnx.Module):
    """Linear in evaluation mode, as its batch norm then has a mean of 0 and a variance of 1."""

    def __init__(self, noise=0.0):
        self.weight, self.noise, self.rngs = nnx.Param(jnp.asarray(WEIGHT)), noise, nnx.Rngs(0)
        self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(1))
        self.norm = nnx.BatchNorm(5, epsilon=0, rngs=nnx.Rngs(2))

    def __call__(self, state, action):
        change = self.norm(self.dropout(action @ self.weight[...]))
        return state + change + (self.noise and jax.random.normal(self.rngs(), (5,)))

    def step(self, state, action):
        return self(state, action)


class Eqx(eqx.Module):
    weight: jax.Array
    dropout: eqx.nn.Dropout
    activation: object = jnp.positive
    scale: float = 1.0

    def __call__(self, state, action, *, key=None):
        change = self.dropout(self.activation(action @ self.weight), key=key)
        noise = 0 if key is None else jax.random.normal(key, (5,))
        return state + (change if self.scale > 0 else -change) + noise

    def step(self, state, action):
        return self(state, action)


def equinox_module():
    return Eqx(jnp.asarray(WEIGHT), eqx.nn.Dropout(0.5))


def applied(net, state, action):
    return net(state, action)


def naming_a_global(net):
    return eval("lambda state, action: [net(state, action) for _ in 'x'][0]", {"net": net})


FORMS = {
    "itself": wp.from_jax,
    "params": lambda net: wp.from_jax(applied, params=net),
    "nested": lambda net: wp.from_jax(lambda p, s, a: p["nets"][0](s, a), params={"nets": [net]}),
    "method": lambda net: wp.from_jax(net.step),
    "partial": lambda net: wp.from_jax(functools.partial(applied, net)),
    "closure": lambda net: wp.from_jax(lambda state, action: net(state, action)),
    "global": lambda net: wp.from_jax(naming_a_global(net)),
    "jitted": lambda net: wp.from_jax(jax.jit(lambda state, action: net(state, action))),
    "filter_jit": lambda net: wp.from_jax(eqx.filter_jit(net)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("make", [Nnx, equinox_module])
def test_a_module_left_in_training_mode_runs_in_evaluation_mode_and_is_unchanged(make, form):
    net = make()
    before = repr(net)
    assert_predicts(FORMS[form](net), LINEAR)
    assert repr(net) == before


@pytest.mark.parametrize("form", ["itself", "params"])
def test_a_module_that_trains_on_is_seen_with_its_new_weights(form):
    net = Nnx()
    model = FORMS[form](net)
    first = model.fingerprint(TASK)
    assert_predicts(model, LINEAR)
    model.close()
    net.weight[...] *= 2
    assert model.fingerprint(TASK) != first
    assert_predicts(model, 2 * LINEAR - STATES[:, None])


def test_a_module_that_samples_is_seeded_or_else_refused():
    assert_noise_is_new_at_each_step_and_shared_by_branches(wp.from_jax(Nnx(1), stochastic=True))
    assert_noise_is_new_at_each_step_and_shared_by_branches(wp.from_jax(equinox_module(), key=True))
    with pytest.raises(wp.InputError, match=r"draws random numbers.*stochastic=True"):
        predictions(wp.from_jax(Nnx(1)))


def test_a_state_that_the_next_step_would_lose_is_refused():
    class Remembers(nnx.Module):
        def __init__(self):
            self.hidden = nnx.Variable(jnp.zeros(5))

        def __call__(self, state, action):
            self.hidden[...] += state
            return self.hidden[...]

    with pytest.raises(wp.InputError, match=r"writes to its variable hidden.*carry="):
        predictions(wp.from_jax(Remembers()))


def test_params_may_hold_functions_text_and_settings_and_the_fingerprint_follows_them():
    def step(params, state, action):
        for _ in range(params["depth"]):
            if params["kind"] == "add" and params["moves"]:
                state += params["activation"](action) @ params["weight"] * ~params["frozen"]
        return state

    params = {"weight": WEIGHT / 2, "activation": jnp.positive, "depth": 2, "kind": "add"}
    params |= {"moves": True, "frozen": False}
    assert_predicts(wp.from_jax(step, params=params), LINEAR)
    changes = [{}, {"activation": jnp.tanh}, {"depth": 3}, {"kind": "still"}, {"frozen": True}]
    prints = {wp.from_jax(step, params=params | own).fingerprint(TASK) for own in changes}
    assert len(prints) == len(changes)


class Normal:
    """As Distrax's."""

    def __init__(self, centre):
        self._centre = centre

    def mean(self):
        return self._centre

    def sample(self, *, seed, sample_shape=()):
        return self._centre + jax.random.normal(seed, self._centre.shape)


class Pair(NamedTuple):
    loss: float
    after: jax.Array


def returning(pack, **keywords):
    return wp.from_jax(lambda state, action: pack(state + action @ WEIGHT), **keywords)


@pytest.mark.parametrize(
    ("pack", "output"),
    [
        (lambda x: {"loss": -x, "next.state": x}, "next.state"),
        (lambda x: (x, -x), 0),
        (lambda x: Pair(0.0, x), "after"),
        (lambda x: types.SimpleNamespace(after=x), "after"),
        (Normal, "mean"),
        (lambda x: {"heads": [None, Normal(x)]}, ("heads", -1, "mean")),
        (lambda x: wp.Transition(Normal(x)), "mean"),
    ],
)
def test_the_next_state_is_picked_by_its_key_and_never_guessed(pack, output):
    assert_predicts(returning(pack, output=output), LINEAR)
    with pytest.raises(wp.InputError, match="Say which part is the prediction, as in output="):
        predictions(returning(pack))


def test_keys_name_a_reward_and_a_draw_too():
    keys = wp.Transition("next", reward="r")
    given = predictions(returning(lambda x: {"next": x, "r": x[0]}, output=keys))
    np.testing.assert_allclose(given.rewards[:, 0], LINEAR[..., 0], atol=1e-5)
    drawing = returning(Normal, output="sample")
    assert drawing.capabilities.stochastic
    assert_noise_is_new_at_each_step_and_shared_by_branches(drawing)


@pytest.mark.parametrize(
    ("pack", "output", "message"),
    [
        (lambda x: {"next": x}, "nxt", "Did you mean 'next'"),
        (lambda x: (x, x), 2, "Known: 0, 1"),
        (lambda x: x, "mean", "that part is a plain"),
        (lambda x: x, 1.5, "output must be a key"),
        (lambda x: x > 0, None, "real numbers, not bool"),
        (lambda x: x * 1j, None, "real numbers, not complex64"),
    ],
)
def test_a_wrong_key_or_type_is_named(pack, output, message):
    with pytest.raises(wp.InputError, match=message):
        predictions(returning(pack, output=output))
