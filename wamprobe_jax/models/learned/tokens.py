"""What D3PM and MaskGIT share: a step's change as P tokens, and a network that restores them."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from wamprobe_jax.models.learned.base import MAX_DEPTH, MAX_WIDTH, Params, StateArchitecture
from wamprobe_jax.models.learned.coding import Belief, Branch, Coder, Scales, at
from wamprobe_jax.models.learned.game_scales import codebook
from wamprobe_jax.models.learned.layers import HEAD_SIZE, Mlp, attend, dense
from wamprobe_jax.simulation.draws import uniform

Denoiser = Callable[[jax.Array, jax.Array], jax.Array]
"""[P] damaged tokens and the level of damage, from 0 to 1, to [P, bins] logits."""
MAX_SAMPLING_STEPS = 64
_MU = 8.0


def tokenize(shares: jax.Array, bins: int) -> jax.Array:
    """Values from -1 to 1 as mu-law bins, which are finest around the one for exactly 0.

    >>> tokenize(jnp.array([-3.0, 0.0, 0.25, 1.0]), 5).tolist()
    [0, 2, 3, 4]
    """
    squashed = jnp.sign(shares) * jnp.log1p(_MU * jnp.minimum(jnp.abs(shares), 1)) / np.log1p(_MU)
    return jnp.round(squashed * (bins // 2)).astype(jnp.int32) + bins // 2


def bin_values(bins: int) -> np.ndarray:
    """[bins]: the value that each token stands for."""
    squashed = (np.arange(bins) - bins // 2) / (bins // 2)
    return (np.sign(squashed) * np.expm1(np.abs(squashed) * np.log1p(_MU)) / _MU).astype(np.float32)


def choose(probabilities: jax.Array, draws: jax.Array) -> jax.Array:
    """[P] tokens by the inverse CDF, so that branches which share draws get similar noise."""
    bins = probabilities.shape[-1]
    totals = probabilities @ np.triu(np.ones((bins, bins), np.float32))
    return (totals[:, :-1] < draws[:, None] * totals[:, -1:]).sum(-1, dtype=jnp.int32)


class _Network(nn.Module):
    width: int
    token_width: int
    depth: int
    bins: int
    moving: int

    def setup(self) -> None:
        self.encoder = Mlp(self.width, 2, self.moving * self.token_width)

    def condition(self, inputs: jax.Array) -> jax.Array:
        """[P, C]: what the state and action say to each token. Sampling steps share it."""
        return self.encoder(inputs).reshape(self.moving, self.token_width)

    @nn.compact
    def denoise(self, condition: jax.Array, tokens: jax.Array, level: jax.Array) -> jax.Array:
        """A bidirectional transformer. The token `bins` is the mask."""
        width, levels = self.token_width, jnp.full((self.moving, 1), level, jnp.float32)
        damaged = nn.one_hot(tokens, self.bins + 1, dtype=jnp.float32)
        x = condition + dense(width)(jnp.concatenate([damaged, levels], -1))
        for _ in range(self.depth):
            queries, keys, values = jnp.split(dense(3 * width)(nn.LayerNorm()(x)), 3, -1)
            no_bias = jnp.zeros((1, 1), jnp.float32)
            x += dense(width, 0.1)(attend(queries, keys[None], values[None], no_bias))
            x += Mlp(width, 1, width)(nn.LayerNorm()(x))
        logits, centre, sharpness = jnp.split(
            dense(self.bins + 2, 0.1)(x), [self.bins, self.bins + 1], -1
        )
        # A bump over neighbouring bins spares the network from learning their order.
        places = np.linspace(-2, 2, self.bins, dtype=np.float32)[None]
        return logits - jnp.exp(jnp.minimum(sharpness, 6)) * jnp.square(places - centre)

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return self.denoise(self.condition(inputs), jnp.zeros(self.moving, int), jnp.zeros(()))


class _WideNetwork(_Network):
    """An MLP over all tokens at once, since a game has too many for attention on a CPU."""

    def setup(self) -> None:
        self.encoder = Mlp(self.width, 2, self.width)

    def condition(self, inputs: jax.Array) -> jax.Array:
        return self.encoder(inputs)

    @nn.compact
    def denoise(self, condition: jax.Array, tokens: jax.Array, level: jax.Array) -> jax.Array:
        damaged = nn.one_hot(tokens, self.bins, dtype=jnp.float32)
        x = nn.silu(condition + dense(self.width)(jnp.append(damaged.ravel(), level)))
        for _ in range(self.depth - 1):
            x += Mlp(self.width, 1, self.width)(x)
        logits = dense(self.moving * self.bins, 0.1)(x).reshape(self.moving, self.bins)
        # How far to trust each token as it stands, which the narrow layer could not carry.
        return logits + dense(self.moving, 0.1)(x)[:, None] * damaged


class TokenArchitecture(StateArchitecture):
    """The base of architectures that predict a step's change as discrete tokens.

    Autoregressive over time. Within a step, all tokens are sampled together.
    """

    width: int = Field(64, ge=1, le=MAX_WIDTH)
    token_width: int = Field(16, ge=HEAD_SIZE, le=MAX_WIDTH, multiple_of=HEAD_SIZE)
    depth: int = Field(1, ge=1, le=MAX_DEPTH)
    side_bins: int = Field(16, ge=1, le=512)
    """Bins on each side of the one for no change."""

    sampling_steps: ClassVar[int | None] = 4

    @property
    def stochastic(self) -> bool:
        return True

    @property
    def bins(self) -> int:
        return 2 * self.side_bins + 1

    @abstractmethod
    def token_loss(self, denoise: Denoiser, tokens: jax.Array, draws: jax.Array) -> jax.Array:
        """The loss on [P] true tokens, given [3, P] uniform draws."""

    @abstractmethod
    def sample(self, denoise: Denoiser, draws: jax.Array) -> jax.Array:
        """[P] tokens, given [steps, 2, P] uniform draws."""

    def _network(self, coder: Coder) -> Any:
        kind = _WideNetwork if coder.is_of_game else _Network
        return kind(self.width, self.token_width, self.depth, self.bins, len(coder.moving))

    def extra_scales(self, coder: Coder, branches: Branch) -> Scales:
        """In a game, the codebook of its changes."""
        if not coder.is_of_game:
            return {}

        def changes(scales: Scales, branch: Branch) -> jax.Array:
            before, _, after = branch.transitions()
            return jax.vmap(Coder(coder.layout, scales).change)(before, after)

        all_changes = jax.jit(jax.vmap(changes, (None, 0)))(coder.scales, branches)
        return codebook(np.asarray(all_changes)[branches.valid], self.bins)

    def _tokens(self, coder: Coder, change: jax.Array) -> jax.Array:
        if coder.is_of_game:
            # Unused tokens stand for 0 too, and come after the one that is used.
            return jnp.abs(coder.scales["levels"] - change[:, None]).argmin(1).astype(np.int32)
        return tokenize(change / coder.scales["reach"], self.bins)

    def _change(self, coder: Coder, tokens: jax.Array) -> jax.Array:
        if coder.is_of_game:
            return jnp.take_along_axis(coder.scales["levels"], tokens[:, None], 1)[:, 0]
        return jnp.asarray(bin_values(self.bins))[tokens] * coder.scales["reach"]

    def init(self, coder: Coder, key: jax.Array) -> Params:
        return self._network(coder).init(key, jnp.zeros(coder.input_size))

    def _denoiser(
        self, params: Params, coder: Coder, belief: Belief, action: jax.Array
    ) -> Denoiser:
        network = self._network(coder)
        condition = network.apply(params, coder.inputs(belief, action), method="condition")

        def denoise(tokens: jax.Array, level: jax.Array) -> jax.Array:
            logits = network.apply(params, condition, tokens, level, method="denoise")
            return logits + coder.scales["level_logits"] if coder.is_of_game else logits

        return denoise

    def step_losses(
        self, params: Params, coder: Coder, example: Branch, key: jax.Array
    ) -> jax.Array:
        def loss(before: Belief, action: jax.Array, after: Belief, draws: jax.Array) -> jax.Array:
            tokens = self._tokens(coder, coder.change(before, after))
            return self.token_loss(self._denoiser(params, coder, before, action), tokens, draws)

        draws = jax.random.uniform(key, (len(example.valid), 3, len(coder.moving)), jnp.float32)
        return jax.vmap(loss)(*example.transitions(), draws)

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
        def step(belief: Belief, given: tuple[jax.Array, jax.Array]) -> tuple[Belief, jax.Array]:
            action, step_draws = given
            tokens = self.sample(self._denoiser(params, coder, belief, action), step_draws)
            belief = coder.advance(belief, self._change(coder, tokens))
            return belief, belief.state

        draws = uniform(words, jnp.arange(len(actions)), steps * 2 * len(coder.moving))
        draws = draws.reshape(len(actions), steps, 2, -1)
        return jax.lax.scan(step, at(seen, -1), (actions, draws))[1]
