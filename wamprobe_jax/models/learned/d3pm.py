"""Discrete diffusion with uniform transitions, after D3PM (Austin et al., 2021)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.models.learned.tokens import (
    MAX_SAMPLING_STEPS,
    Denoiser,
    TokenArchitecture,
    choose,
)

LEVELS = MAX_SAMPLING_STEPS
"""At level t, a token has been redrawn uniformly with probability t / LEVELS."""


def reverse_step(
    clean: jax.Array, tokens: jax.Array, level: jax.Array, earlier: jax.Array
) -> jax.Array:
    """[P, bins] probabilities at an earlier level, given the [P] tokens at `level`.

    It is the exact posterior q(earlier | tokens, x0), averaged over x0 drawn from `clean`.
    """
    bins = clean.shape[-1]
    kept, kept_earlier = 1 - level / LEVELS, 1 - earlier / LEVELS
    now, between = jax.nn.one_hot(tokens, bins, dtype=clean.dtype), kept / kept_earlier
    weights = clean / (kept * now + (1 - kept) / bins)
    spread = kept_earlier * weights + (1 - kept_earlier) * weights.mean(-1, keepdims=True)
    return (between * now + (1 - between) / bins) * spread


class D3pm(TokenArchitecture):
    """Samples a step's tokens by discrete diffusion.

    The network predicts the clean tokens, so sampling may skip levels.
    """

    name: ClassVar[str] = "d3pm"
    summary: ClassVar[str] = "Discrete diffusion"

    def token_loss(self, denoise: Denoiser, tokens: jax.Array, draws: jax.Array) -> jax.Array:
        """The hybrid loss: one level's term of the variational bound, plus cross-entropy."""
        level = jnp.floor(draws[0, 0] * LEVELS) + 1
        redrawn = (draws[2] * self.bins).astype(jnp.int32)
        noisy = jnp.where(draws[1] < level / LEVELS, redrawn, tokens)
        log_clean = jax.nn.log_softmax(denoise(noisy, level / LEVELS))
        truth = jax.nn.one_hot(tokens, self.bins, dtype=jnp.float32)
        true, predicted = (
            reverse_step(x, noisy, level, level - 1) for x in (truth, jnp.exp(log_clean))
        )
        bound = true * jnp.log((true + 1e-12) / (predicted + 1e-12))
        return (bound - truth * log_clean).sum(-1).mean()

    def sample(self, denoise: Denoiser, draws: jax.Array) -> jax.Array:
        def step(tokens: jax.Array, given: tuple) -> tuple[jax.Array, None]:
            level, earlier, draw = given
            clean = jax.nn.softmax(denoise(tokens, level / LEVELS))
            return choose(reverse_step(clean, tokens, level, earlier), draw), None

        levels = np.linspace(LEVELS, 0, len(draws) + 1, dtype=np.float32).round()
        noise = (draws[0, 1] * self.bins).astype(jnp.int32)
        return jax.lax.scan(step, noise, (levels[:-1], levels[1:], draws[:, 0]))[0]
