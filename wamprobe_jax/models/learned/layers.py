"""Layers that several architectures use."""

import flax.linen as nn
import jax
import jax.numpy as jnp

HEAD_SIZE = 16


class Mlp(nn.Module):
    """A multilayer perceptron with SiLU activations.

    A `quiet` one starts near zero, which for a change of state is `copy-last`.
    """

    width: int
    depth: int
    outputs: int
    quiet: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(self.depth):
            x = nn.silu(dense(self.width)(x))
        return dense(self.outputs, 0.01 if self.quiet else 1.0)(x)


def dense(outputs: int, variance: float = 1.0) -> nn.Dense:
    """A linear layer whose first weights have `variance` over its fan-in."""
    # Uniform weights compile faster than Flax's truncated normal ones.
    weights = nn.initializers.variance_scaling(variance, "fan_in", "uniform")
    return nn.Dense(outputs, kernel_init=weights)


def attend(queries: jax.Array, keys: jax.Array, values: jax.Array, bias: jax.Array) -> jax.Array:
    """Multi-head attention of [L, C] queries, each over its own [L, W, C] keys and values.

    `bias` is [W, heads]. Either may have one row for all L. Sums of products beat many tiny
    matrix products on a CPU.
    """

    def heads(array: jax.Array) -> jax.Array:
        return array.reshape(*array.shape[:-1], array.shape[-1] // HEAD_SIZE, HEAD_SIZE)

    logits = (heads(queries)[:, None] * heads(keys)).sum(-1) / HEAD_SIZE**0.5 + bias[None]
    mixed = (nn.softmax(logits, axis=1)[..., None] * heads(values)).sum(1)
    return jnp.reshape(mixed, queries.shape)
