"""What every architecture provides. An instance is its settings, so equal ones share programs."""

from abc import abstractmethod
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from pydantic import BaseModel, ConfigDict

from wamprobe_jax.models.learned.coding import Belief, Branch, Coder, Scales

Params = Any
MAX_WIDTH, MAX_DEPTH = 2048, 32


class Architecture(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    name: ClassVar[str]
    summary: ClassVar[str]
    training_steps: ClassVar[int] = 2000
    training_contexts: ClassVar[int] = 4000
    batch_size: ClassVar[int] = 32
    learning_rate: ClassVar[float] = 5e-3
    sampling_steps: ClassVar[int | None] = None
    """The default, if it samples in several steps."""

    @property
    def stochastic(self) -> bool:
        return False

    @abstractmethod
    def init(self, coder: Coder, key: jax.Array) -> Params: ...

    @abstractmethod
    def step_losses(self, params: Params, coder: Coder, example: Any, key: jax.Array) -> jax.Array:
        """The loss at each predicted step of one example."""

    @abstractmethod
    def head_inputs(self, coder: Coder, example: Any) -> jax.Array:
        """[F, C]: what the reward and termination heads read of each step, true or imagined."""

    def loss(self, params: Params, coder: Coder, batch: Any, key: jax.Array) -> jax.Array:
        """The mean over the valid steps of a batch of examples."""
        keys = jax.random.split(key, len(batch.valid))
        losses = jax.vmap(lambda *arguments: self.step_losses(params, coder, *arguments))(
            batch, keys
        )
        return jnp.mean(losses, where=batch.valid)


class StateArchitecture(Architecture):
    def extra_scales(self, coder: Coder, branches: Branch) -> Scales:
        """Scales that this architecture measures on the training data, beside the coder's."""
        return {}

    def head_inputs(self, coder: Coder, example: Branch) -> jax.Array:
        def step(before: Belief, action: jax.Array, after: Belief) -> jax.Array:
            return jnp.concatenate([coder.inputs(before, action), coder.features(after)])

        return jax.vmap(step)(*example.transitions())

    @abstractmethod
    def step_losses(
        self, params: Params, coder: Coder, example: Branch, key: jax.Array
    ) -> jax.Array: ...

    @abstractmethod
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
        """[H, D] states from [T, D] beliefs, [T - 1, A] past actions and [H, A] actions.

        `words` are two uint32 that address every draw, and `steps` is the sampling steps.
        """
