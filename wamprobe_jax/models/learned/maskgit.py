"""Masked-token prediction with parallel decoding, after MaskGIT (Chang et al., 2022)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.models.learned.tokens import Denoiser, TokenArchitecture, choose


def masked_counts(tokens: int, steps: int) -> list[int]:
    """How many tokens stay masked after each step. Each step settles one at least.

    >>> masked_counts(10, 4), masked_counts(2, 8)
    ([9, 7, 3, 0], [1, 0])
    """
    counts = [tokens]
    for step in range(1, steps + 1):
        if counts[-1]:
            counts.append(min(counts[-1] - 1, int(tokens * np.cos(np.pi / 2 * step / steps))))
    return counts[1:]


def _lowest(values: jax.Array, count: jax.Array) -> jax.Array:
    """Marks the `count` lowest of [P] values. Of equal ones, the first is lower."""
    is_first = np.tri(len(values), k=-1, dtype=bool)
    value, other = values[:, None], values[None]
    return ((other < value) | ((other == value) & is_first)).sum(1) < count


class MaskGit(TokenArchitecture):
    """Starts all masked. Each step samples every masked token and keeps the surest."""

    name: ClassVar[str] = "maskgit"
    summary: ClassVar[str] = "Masked-token prediction"

    def token_loss(self, denoise: Denoiser, tokens: jax.Array, draws: jax.Array) -> jax.Array:
        """Cross-entropy on the masked tokens, whose share follows the cosine schedule."""
        count = jnp.maximum(1, jnp.ceil(len(tokens) * jnp.cos(jnp.pi / 2 * draws[0, 0])))
        masked = _lowest(draws[1], count)
        logits = denoise(jnp.where(masked, self.bins, tokens), masked.mean())
        truth = jax.nn.one_hot(tokens, self.bins, dtype=jnp.float32)
        return jnp.mean(-(truth * jax.nn.log_softmax(logits)).sum(-1), where=masked)

    def sample(self, denoise: Denoiser, draws: jax.Array) -> jax.Array:
        def step(tokens: jax.Array, given: tuple) -> tuple[jax.Array, None]:
            count, temperature, draw = given
            masked = tokens == self.bins
            probabilities = jax.nn.softmax(denoise(tokens, masked.mean()))
            drawn = choose(probabilities, draw[0])
            likelihood = jnp.take_along_axis(probabilities, drawn[:, None], 1)[:, 0]
            confidence = jnp.log(likelihood) - temperature * jnp.log(-jnp.log(draw[1]))
            doubtful = _lowest(jnp.where(masked, confidence, jnp.inf), count)
            return jnp.where(masked & ~doubtful, drawn, tokens), None

        counts = np.array(masked_counts(draws.shape[-1], len(draws)))
        temperatures = 1 - np.arange(1, len(counts) + 1, dtype=np.float32) / len(counts)
        blank = jnp.full(draws.shape[-1], self.bins, jnp.int32)
        return jax.lax.scan(step, blank, (counts, temperatures, draws[: len(counts)]))[0]
