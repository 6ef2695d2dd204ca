"""An autoregressive transformer with one token for each step."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field

from wamprobe_jax.models.learned.base import MAX_DEPTH, MAX_WIDTH, Params, StateArchitecture
from wamprobe_jax.models.learned.coding import Belief, Branch, Coder, at, smooth_l1
from wamprobe_jax.models.learned.layers import HEAD_SIZE, Mlp, attend, dense


class _Network(nn.Module):
    width: int
    depth: int
    window: int
    moving: int

    @nn.compact
    def __call__(self, inputs: jax.Array, cache: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        """[L, P] changes for L more steps, and the keys and values of the latest steps."""
        if cache is None:
            cache = jnp.zeros((self.depth, self.window - 1, 2 * self.width), jnp.float32)
        x, kept = Mlp(self.width, 1, self.width)(inputs), []
        for layer in range(self.depth):
            queries, pairs = jnp.split(dense(3 * self.width)(nn.LayerNorm()(x)), [self.width], -1)
            pairs = jnp.concatenate([cache[layer], pairs])
            kept.append(pairs[len(x) :])
            windows = jnp.stack([pairs[lag : lag + len(x)] for lag in range(self.window)], 1)
            shape = (self.window, self.width // HEAD_SIZE)
            position = self.param(f"position_{layer}", nn.initializers.zeros, shape)
            keys, values = jnp.split(windows, 2, -1)
            x += dense(self.width, 0.1)(attend(queries, keys, values, position))
            x += Mlp(2 * self.width, 1, self.width)(nn.LayerNorm()(x))
        return dense(self.moving, 0.01)(x), jnp.stack(kept)


class Transformer(StateArchitecture):
    """Causal attention over a sliding window, with relative positions, so any horizon will do."""

    name: ClassVar[str] = "transformer"
    summary: ClassVar[str] = "An autoregressive transformer"

    width: int = Field(32, ge=HEAD_SIZE, le=MAX_WIDTH, multiple_of=HEAD_SIZE)
    depth: int = Field(2, ge=1, le=MAX_DEPTH)
    window: int = Field(4, ge=2, le=64)

    def _network(self, coder: Coder) -> Any:
        return _Network(self.width, self.depth, self.window, len(coder.moving))

    def init(self, coder: Coder, key: jax.Array) -> Params:
        return self._network(coder).init(key, jnp.zeros((1, coder.input_size)), None)

    def step_losses(
        self, params: Params, coder: Coder, example: Branch, key: jax.Array
    ) -> jax.Array:
        """The teacher-forced error of each step's change."""
        before, actions, after = example.transitions()
        inputs = jax.vmap(coder.inputs)(at(example.beliefs, slice(-1)), example.actions)
        changes = self._network(coder).apply(params, inputs, None)[0][-len(actions) :]
        return smooth_l1(changes - jax.vmap(coder.change)(before, after))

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
        network = self._network(coder)

        def step(carry: tuple[Belief, jax.Array], action: jax.Array) -> tuple[tuple, jax.Array]:
            change, cache = network.apply(params, coder.inputs(carry[0], action)[None], carry[1])
            belief = coder.advance(carry[0], change[0])
            return (belief, cache), belief.state

        _, cache = network.apply(params, jax.vmap(coder.inputs)(at(seen, slice(-1)), past), None)
        return jax.lax.scan(step, (at(seen, -1), cache), actions)[1]
