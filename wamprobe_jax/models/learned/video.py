"""A convolutional video predictor, which sees frames and actions and no state."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from wamprobe_jax.models.learned.base import MAX_DEPTH, MAX_WIDTH, Architecture, Params
from wamprobe_jax.models.learned.coding import Coder
from wamprobe_jax.models.learned.layers import Mlp, dense

_PATCH, _HEAD_SIDE = 4, 16


class Clip(NamedTuple):
    """One true video to learn from."""

    start: jax.Array
    """[height, width, 3] uint8"""
    frames: jax.Array
    """[F, height, width, 3] uint8"""
    actions: jax.Array
    """[H, A]"""
    valid: jax.Array
    """[F]"""


def _to_patches(frame: jax.Array) -> jax.Array:
    side = len(frame) // _PATCH
    return frame.reshape(side, _PATCH, side, -1).swapaxes(1, 2).reshape(side, side, -1)


def _from_patches(patches: jax.Array) -> jax.Array:
    side = len(patches)
    return patches.reshape(side, side, _PATCH, -1).swapaxes(1, 2).reshape(side * _PATCH, -1, 3)


def _neighbourhoods(x: jax.Array) -> jax.Array:
    """Each place's 3 by 3 window, zero-padded, on which a dense layer is a convolution.

    On a CPU, XLA's own convolution has a much slower gradient.
    """
    side, padded = len(x), jnp.pad(x, ((1, 1), (1, 1), (0, 0)))
    shifts = (padded[i : i + side, j : j + side] for i in range(3) for j in range(3))
    return jnp.concatenate(list(shifts), -1)


class _Network(nn.Module):
    width: int
    depth: int

    @nn.compact
    def __call__(self, frame: jax.Array, start: jax.Array, actions: jax.Array) -> jax.Array:
        """The next frame. The start stays in view, since it shows what moving things uncover."""
        side = len(frame) // _PATCH
        places = np.stack(np.meshgrid(*[np.linspace(-1, 1, side, dtype=np.float32)] * 2), -1)
        seen = [_to_patches(4 * (frame - reference)) for reference in (start.mean(), start)]
        x = dense(self.width)(jnp.concatenate([*seen, jnp.asarray(places)], -1))
        film = Mlp(self.width, 1, 2 * self.depth * self.width)(actions.ravel())
        for gain, shift in film.reshape(self.depth, 2, 1, 1, self.width):
            mixed = dense(self.width)(_neighbourhoods(x))
            x += dense(self.width, 0.3)(nn.silu(mixed * (1 + gain) + shift))
        return frame + _from_patches(dense(3 * _PATCH**2, 0.01)(x)) / 4


class VideoPredictor(Architecture):
    """Residual convolutions over patches, whose channels the actions scale and shift."""

    name: ClassVar[str] = "video"
    summary: ClassVar[str] = "A convolutional video predictor"

    width: int = Field(32, ge=1, le=MAX_WIDTH)
    depth: int = Field(2, ge=1, le=MAX_DEPTH)
    resolution: int = Field(32, ge=16, le=512, multiple_of=_PATCH)
    actions_per_frame: int = Field(2, ge=1, le=64)
    camera: str | None = None
    """By default the benchmark's first."""

    training_contexts: ClassVar[int] = 500
    batch_size: ClassVar[int] = 8

    def init(self, coder: Coder, key: jax.Array) -> Params:
        frame = jnp.zeros((self.resolution, self.resolution, 3))
        actions = jnp.zeros((self.actions_per_frame, coder.action_width))
        return _Network(self.width, self.depth).init(key, frame, frame, actions)

    def imagine(
        self, params: Params, coder: Coder, start: jax.Array, actions: jax.Array
    ) -> jax.Array:
        """[F, height, width, 3] floats, not yet clipped to [0, 1], from one uint8 frame."""
        network: Any = _Network(self.width, self.depth)
        first = start.astype(jnp.float32) / 255

        def step(frame: jax.Array, group: jax.Array) -> tuple[jax.Array, jax.Array]:
            frame = network.apply(params, frame, first, group)
            return frame, frame

        return jax.lax.scan(step, first, self._groups(coder, actions))[1]

    def _groups(self, coder: Coder, actions: jax.Array) -> jax.Array:
        """[F, actions_per_frame, width]: the scaled actions that lead to each frame."""
        count = len(actions) // self.actions_per_frame
        groups = coder.scaled_actions(actions[: count * self.actions_per_frame])
        return groups.reshape(count, self.actions_per_frame, coder.action_width)

    def head_inputs(self, coder: Coder, example: Clip) -> jax.Array:
        """The heads' inputs, from earlier frames only: an episode may end before the next one."""
        start, frames = example.start[None], example.frames
        before = jnp.concatenate([start, start, frames[:-1]]).astype(jnp.float32) / 255
        small = jax.image.resize(before, (len(before), _HEAD_SIDE, _HEAD_SIDE, 3), "linear")
        parts = (small[1:] - small[0].mean(), small[1:] - small[:-1])
        groups = self._groups(coder, example.actions)
        return jnp.concatenate([x.reshape(len(frames), -1) for x in (*parts, groups)], 1)

    def step_losses(self, params: Params, coder: Coder, example: Clip, key: jax.Array) -> jax.Array:
        """Squared error through the whole rollout, scaled up because few pixels change."""
        frames = self.imagine(params, coder, example.start, example.actions)
        return 100 * jnp.square(frames - example.frames.astype(jnp.float32) / 255).mean((1, 2, 3))
