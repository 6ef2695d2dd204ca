"""The model `lander-rssm`: a recurrent state-space model of LunarLander-v3, with mean latents."""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.bridges.lander import checkpoints
from wamprobe_jax.bridges.lander.checkpoints import CHOICES, LATENT, MEMORY, OBSERVATIONS
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import file_digest
from wamprobe_jax.core.model import Model, Provenance, Transition
from wamprobe_jax.models.jax_step import from_jax

UPSTREAM_COMMIT = "82d53a0084aede5dc63f7bbdd6f5adee3edd1310"
HISTORY = 20
_NORM_EPSILON = 1e-5  # PyTorch's default.
Weights = dict[str, jax.Array]
"""By the checkpoint's keys, with each matrix as [inputs, outputs]."""


class Belief(NamedTuple):
    """The GRU's hidden state, and the latent's mean."""

    hidden: jax.Array
    latent: jax.Array


def _linear(weights: Weights, name: str, inputs: jax.Array) -> jax.Array:
    return inputs @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _blocks(weights: Weights, name: str, inputs: jax.Array) -> jax.Array:
    for first in (0, 3):
        inputs = _linear(weights, f"{name}.{first}", inputs)
        normal = (inputs - inputs.mean()) * jax.lax.rsqrt(inputs.var() + _NORM_EPSILON)
        norm = f"{name}.{first + 1}"
        inputs = jax.nn.silu(normal * weights[f"{norm}.weight"] + weights[f"{norm}.bias"])
    return inputs


def _network(weights: Weights, name: str, inputs: jax.Array) -> jax.Array:
    return _linear(weights, f"{name}.6", _blocks(weights, name, inputs))


def _gru(weights: Weights, inputs: jax.Array, hidden: jax.Array) -> jax.Array:
    """PyTorch's GRU cell, whose gates are stacked as reset, update and candidate."""
    new, old = (
        jnp.split(vector @ weights[f"rssm.gru.weight_{side}"] + weights[f"rssm.gru.bias_{side}"], 3)
        for side, vector in (("ih", inputs), ("hh", hidden))
    )
    reset, update = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
    return (1 - update) * jnp.tanh(new[2] + reset * old[2]) + update * hidden


def observe(weights: Weights, state: jax.Array, belief: Belief) -> Belief:
    """Correct a belief with a true state: the posterior's mean replaces the latent."""
    seen = jnp.concatenate([belief.hidden, _blocks(weights, "rssm.obs_encoder", state)])
    return belief._replace(latent=_network(weights, "rssm.post_net", seen)[:LATENT])


def step(
    weights: Weights, state: jax.Array, action: jax.Array, belief: Belief
) -> tuple[Transition, Belief]:
    """Imagine one step with the prior's mean. The legs' contacts come as probabilities."""
    inputs = jnp.concatenate([belief.latent, jax.nn.one_hot(action[0], CHOICES, dtype=np.float32)])
    hidden = _gru(weights, inputs, belief.hidden)
    belief = Belief(hidden, _network(weights, "rssm.prior_net", hidden)[:LATENT])
    features = jnp.concatenate(belief)
    decoded = _blocks(weights, "decoder_backbone", features)
    legs = jax.nn.sigmoid(_linear(weights, "contact_head", decoded))
    after = jnp.concatenate([_linear(weights, "physics_head", decoded), legs])
    ends = jax.nn.sigmoid(_linear(weights, "done_head", decoded))
    return Transition(after, _network(weights, "reward_head", features), ends), belief


@jax.jit
def _first_belief(weights: Weights) -> Belief:
    """The belief before any observation. As in training, the GRU takes one step on zeros."""
    zeros = jnp.zeros(LATENT + CHOICES, np.float32)
    return Belief(_gru(weights, zeros, jnp.zeros(MEMORY, np.float32)), zeros[:LATENT])


def load(checkpoint_path: str | Path | None = None, history: int = HISTORY) -> Model:
    """One of the published checkpoints. In a run it filters `history` observed steps."""
    if checkpoint_path is None:
        raise InputError(
            "lander-rssm needs the option checkpoint_path. Give it in a YAML file like "
            "configs/models/lander_rssm.yaml."
        )
    path = checkpoints.checkpoint_file(checkpoint_path, "lander-rssm")
    remedy = (
        "lander-rssm reads the world models of nsmoly/LunarLander_RSSM, at the published sizes."
    )
    arrays = checkpoints.read_weights(path, checkpoints.WORLD_MODEL, remedy)
    weights = jax.device_put({name: array.T.copy() for name, array in arrays.items()})
    return from_jax(
        step,
        name="lander-rssm",
        params=weights,
        carry=_first_belief(weights),
        observe=observe,
        history=history,
        state_size=OBSERVATIONS,
        action_size=1,
        gives_rewards=True,
        gives_termination=True,
        trained_on="gym:LunarLander-v3",
        provenance=Provenance(file_digest(path), "1", UPSTREAM_COMMIT),
    )
