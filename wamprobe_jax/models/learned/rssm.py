"""A recurrent state-space model, after PlaNet (Hafner et al., 2019)."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field

from wamprobe_jax.models.learned.base import MAX_WIDTH, Params, StateArchitecture
from wamprobe_jax.models.learned.coding import Belief, Branch, Coder, at, smooth_l1
from wamprobe_jax.models.learned.layers import Mlp, dense
from wamprobe_jax.simulation.draws import normal

Gaussian = tuple[jax.Array, jax.Array]
_KL_WEIGHT = 0.1
_PRIOR_SHARE = 0.8
"""Of the KL's gradient, which moves the prior more than the posterior."""


def _gaussian(outputs: jax.Array) -> Gaussian:
    mean, spread = jnp.split(outputs, 2)
    return mean, nn.softplus(spread) + 0.05


def divergence(first: Gaussian, second: Gaussian) -> jax.Array:
    """KL(first || second) of diagonal Gaussians, each a mean and a standard deviation."""
    ratio, shift = first[1] / second[1], (first[0] - second[0]) / second[1]
    return (0.5 * (ratio**2 + shift**2 - 1) - jnp.log(ratio)).sum()


class _Network(nn.Module):
    width: int
    latent: int
    moving: int
    features: int

    def setup(self) -> None:
        self.first = Mlp(self.width, 1, self.width)
        self.mix = dense(self.width)
        weights = nn.initializers.lecun_uniform()
        self.cell = nn.GRUCell(self.width, kernel_init=weights, recurrent_kernel_init=weights)
        self.prior = dense(2 * self.latent)
        self.posterior = Mlp(self.width, 1, 2 * self.latent)
        self.decoder = Mlp(self.width, 1, self.moving + self.features, quiet=True)

    def begin(self, features: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.tanh(self.first(features)), jnp.zeros(self.latent)

    def recur(
        self, memory: jax.Array, latent: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, Gaussian]:
        memory, _ = self.cell(memory, nn.silu(self.mix(jnp.concatenate([latent, action]))))
        return memory, _gaussian(self.prior(memory))

    def infer(self, memory: jax.Array, features: jax.Array) -> Gaussian:
        return _gaussian(self.posterior(jnp.concatenate([memory, features])))

    def decode(self, memory: jax.Array, latent: jax.Array) -> list[jax.Array]:
        """The change of state, and the features of the new state."""
        return jnp.split(self.decoder(jnp.concatenate([memory, latent])), [self.moving])

    def __call__(self, features: jax.Array, action: jax.Array) -> list[jax.Array]:
        memory, _ = self.recur(*self.begin(features), action)
        return self.decode(memory, self.infer(memory, features)[0])


class Rssm(StateArchitecture):
    """A GRU's memory and a Gaussian latent. It imagines from its prior, never from its outputs."""

    name: ClassVar[str] = "rssm"
    summary: ClassVar[str] = "A recurrent state-space model"

    width: int = Field(64, ge=1, le=MAX_WIDTH)
    latent: int = Field(8, ge=1, le=MAX_WIDTH)

    @property
    def stochastic(self) -> bool:
        return True

    def _network(self, coder: Coder) -> Any:
        return _Network(self.width, self.latent, len(coder.moving), len(coder.scales["centre"]))

    def init(self, coder: Coder, key: jax.Array) -> Params:
        features, action = jnp.zeros_like(coder.scales["centre"]), coder.action_width
        return self._network(coder).init(key, features, jnp.zeros(action))

    def step_losses(
        self, params: Params, coder: Coder, example: Branch, key: jax.Array
    ) -> jax.Array:
        """The variational bound for half of the examples. The rest overshoot from the prior."""
        network, (before, actions, after) = self._network(coder), example.transitions()
        features = jax.vmap(coder.features)(after)
        noise = jax.random.normal(key, (len(actions) + 1, self.latent), jnp.float32)
        filters = noise[-1, 0] > 0

        def step(carry: tuple, given: tuple) -> tuple[tuple, tuple]:
            action, observed, draw = given
            memory, prior = network.apply(params, *carry, action, method="recur")
            posterior = network.apply(params, memory, observed, method="infer")
            mean, spread = (
                jnp.where(filters, *pair) for pair in zip(posterior, prior, strict=True)
            )
            carry = memory, mean + spread * draw
            held_prior, held_posterior = jax.lax.stop_gradient((prior, posterior))
            to_prior = _PRIOR_SHARE * divergence(held_posterior, prior)
            return carry, (carry, to_prior + (1 - _PRIOR_SHARE) * divergence(posterior, held_prior))

        first = network.apply(params, coder.features(at(before, 0)), method="begin")
        given = coder.scaled_actions(actions), features, noise[:-1]
        states, divergences = jax.lax.scan(step, first, given)[1]
        changes, decoded = jax.vmap(lambda *s: network.apply(params, *s, method="decode"))(*states)
        errors = changes - jax.vmap(coder.change)(before, after)
        drift = errors.cumsum(0) / jnp.arange(1, len(errors) + 1)[:, None] ** 0.5
        reconstruction = smooth_l1(errors) + smooth_l1(drift) + smooth_l1(decoded - features)
        return reconstruction + _KL_WEIGHT * filters * divergences

    def imagine(
        self,
        params: Params,
        coder: Coder,
        seen: Belief,
        past: jax.Array,
        actions: jax.Array,
        words: jax.Array,
        steps: int,
    ) -> jax.Array:
        network, start = self._network(coder), at(seen, -1)

        def step(carry: tuple, given: tuple) -> tuple[tuple, jax.Array]:
            (state, belief), (action, draw) = carry, given
            memory, (mean, spread) = network.apply(params, *state, action, method="recur")
            state = memory, mean + spread * draw
            belief = coder.advance(belief, network.apply(params, *state, method="decode")[0])
            return (state, belief), belief.state

        first = network.apply(params, coder.features(start), method="begin")
        noise = normal(words, jnp.arange(len(actions)), self.latent)
        return jax.lax.scan(step, (first, start), (coder.scaled_actions(actions), noise))[1]
