"""Predicts each step's reward, and whether it ends the episode, beside any architecture."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.model import Transition
from wamprobe_jax.core.suite import Array
from wamprobe_jax.models.learned.base import Params
from wamprobe_jax.models.learned.coding import Scales
from wamprobe_jax.models.learned.layers import Mlp

HEADS = ("rewards", "terminated")
_NETWORK = Mlp(64, 2, 1, quiet=True)


class Targets(NamedTuple):
    """The true rewards and ends of M branches, at each of their F frames."""

    values: Mapping[str, Array]
    """[M, F] for each head."""
    begun: Array
    """[M, F]: the frames with any valid step."""


def head_scales(targets: Targets) -> Scales:
    """Scales with which an untrained head gives the mean reward and the usual chance to end."""
    seen = {
        name: values[targets.begun].astype(np.float64) for name, values in targets.values.items()
    }
    scales: Scales = {}
    if "rewards" in seen:
        scales |= {"reward_centre": seen["rewards"].mean(), "reward_spread": seen["rewards"].std()}
    if "terminated" in seen:
        ends = seen["terminated"].sum()
        scales["end_logit"] = np.log((ends + 0.5) / (len(seen["terminated"]) - ends + 0.5))
    return {name: np.asarray(value, np.float32) for name, value in scales.items()}


def init_heads(names: Collection[str], inputs: jax.Array, key: jax.Array) -> Params:
    return {
        name: _NETWORK.init(jax.random.fold_in(key, HEADS.index(name)), inputs) for name in names
    }


def _outputs(params: Params, inputs: jax.Array) -> dict[str, jax.Array]:
    return {
        name: jnp.asarray(_NETWORK.apply(head, inputs))[..., 0] for name, head in params.items()
    }


def head_loss(params: Params, scales: Scales, inputs: jax.Array, targets: Targets) -> jax.Array:
    """Squared error of the standardised reward, whose optimum is its mean, and cross-entropy."""
    losses = jnp.zeros(targets.begun.shape)
    for name, output in _outputs(params, inputs).items():
        true = targets.values[name]
        if name == "rewards":
            spread = jnp.where(scales["reward_spread"] > 0, scales["reward_spread"], 1)
            losses += jnp.square(output - (true - scales["reward_centre"]) / spread)
        else:
            logit = output + scales["end_logit"]
            losses += nn.softplus(logit) - true * logit
    return jnp.mean(losses, where=targets.begun)


def with_heads(params: Params, scales: Scales, future: jax.Array, inputs: jax.Array) -> Transition:
    """An imagined [F, ...] future with its [F] rewards and chances of ending."""
    outputs, reward, ends = _outputs(params, inputs), None, None
    if "rewards" in outputs:
        reward = scales["reward_centre"] + scales["reward_spread"] * outputs["rewards"]
    if "terminated" in outputs:
        ends = nn.sigmoid(outputs["terminated"] + scales["end_logit"])
    return Transition(future, reward, ends)
