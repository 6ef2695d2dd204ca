"""An ensemble of MLPs that each predict the next change of state."""

import functools
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from wamprobe_jax.core.limits import MAX_HORIZON
from wamprobe_jax.models.learned.base import MAX_DEPTH, MAX_WIDTH, Params, StateArchitecture
from wamprobe_jax.models.learned.coding import Belief, Branch, Coder, at, smooth_l1
from wamprobe_jax.models.learned.layers import Mlp
from wamprobe_jax.simulation.draws import uniform


class MlpEnsemble(StateArchitecture):
    """An ensemble of one-step MLPs.

    Members differ in their first weights and their batches. A sample follows one member.
    """

    name: ClassVar[str] = "mlp"
    summary: ClassVar[str] = "An ensemble of MLPs"

    width: int = Field(64, ge=1, le=MAX_WIDTH)
    depth: int = Field(2, ge=1, le=MAX_DEPTH)
    members: int = Field(4, ge=1, le=64)
    unroll: int = Field(4, ge=1, le=MAX_HORIZON)
    """The steps that the loss follows the model's own predictions for. 1 is the one-step loss."""

    training_steps: ClassVar[int] = 3000
    batch_size: ClassVar[int] = 96

    @property
    def stochastic(self) -> bool:
        return self.members > 1

    def _network(self, coder: Coder) -> Mlp:
        return Mlp(self.width, self.depth, len(coder.moving), quiet=True)

    def init(self, coder: Coder, key: jax.Array) -> Params:
        def member(key: jax.Array) -> Params:
            return self._network(coder).init(key, jnp.zeros(coder.input_size))

        return jax.vmap(member)(jax.random.split(key, self.members))

    def _roll(self, member: Params, coder: Coder, start: Belief, actions: jax.Array) -> Belief:
        def step(belief: Belief, action: jax.Array) -> tuple[Belief, Belief]:
            change = self._network(coder).apply(member, coder.inputs(belief, action))
            after = coder.advance(belief, jnp.asarray(change))
            return after, after

        return jax.lax.scan(step, start, actions)[1]

    def step_losses(
        self, params: Params, coder: Coder, example: Branch, key: jax.Array
    ) -> jax.Array:
        """The losses of one member, which restarts from the truth every `unroll` steps."""
        before, actions, after = example.transitions()
        horizon, length = len(actions), min(self.unroll, len(actions))
        starts = np.arange(0, horizon, length)
        windows = actions[np.minimum(starts[:, None] + np.arange(length), horizon - 1)]
        rolled = jax.vmap(functools.partial(self._roll, params, coder))(at(before, starts), windows)
        predicted = Belief(*(part.reshape(-1, part.shape[-1])[:horizon] for part in rolled))
        return smooth_l1(jax.vmap(coder.difference)(after.state, predicted.state))

    def loss(self, params: Params, coder: Coder, batch: Branch, key: jax.Array) -> jax.Array:
        """The mean loss of the members, each on its own share of the batch."""
        count = len(batch.valid)
        per_member = math.ceil(count / self.members)
        rows = np.arange(per_member * self.members).reshape(self.members, -1) % count
        shares, member_loss = jax.tree.map(lambda array: array[rows], batch), super().loss
        losses = jax.vmap(lambda member, share: member_loss(member, coder, share, key))
        return losses(params, shares).mean()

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
        chosen = (uniform(words, jnp.arange(1), 1)[0, 0] * self.members).astype(jnp.int32)
        member = jax.tree.map(lambda leaf: jnp.take(leaf, chosen, 0, mode="clip"), params)
        return self._roll(member, coder, at(seen, -1), actions).state
