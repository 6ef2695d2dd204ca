"""A recurrent model's memory through an episode. It is made at the start, and fed every step."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import UnsupportedCapabilityError
from wamprobe_jax.core.model import Memory
from wamprobe_jax.core.suite import Array, Suite
from wamprobe_jax.evaluation.loading import LoadedModel
from wamprobe_jax.evaluation.needs import ModelSetup
from wamprobe_jax.evaluation.predict.model_calls import Caller

_FIRST, _LATER = np.uint32(0x7F4A7C15), np.uint32(0x9E3779B9)


def filter_seeds(seeds: Array, *, is_first: bool = False) -> Array:
    """Seeds for remembering, apart from the `seeds` with which the same turn imagines."""
    return seeds ^ (_FIRST if is_first else _LATER)


def is_recurrent(loaded: LoadedModel) -> bool:
    """Whether a model keeps a memory. One that says so, and cannot, is refused."""
    declared = loaded.capabilities
    if declared.recurrent and not hasattr(loaded.model, "remember"):
        raise UnsupportedCapabilityError(
            f"The model {declared.name!r} is recurrent, but has no method `remember`, so it cannot "
            "keep its memory through an episode."
        )
    return declared.recurrent


def is_pure(loaded: LoadedModel) -> bool:
    """Whether all that an episode asks of the model can be traced."""
    needed = ("traced", "traced_remember") if is_recurrent(loaded) else ("traced",)
    return all(hasattr(loaded.model, name) for name in needed)


def traced_inputs(states: Array, visible: Array, actions: Array) -> tuple[Array, Array, Array]:
    """The past as a traced model takes it, with states that are 0 where they are hidden."""
    return jnp.where(visible, states, 0), visible, actions


def episode_caller(
    loaded: LoadedModel, setup: ModelSetup, suite: Suite, seed: int, memory: Memory
) -> Caller:
    """What calls a model at one step of an episode.

    A recurrent model is shown the suite's whole history, which its `memory` leads up to.
    """
    if setup.capabilities.recurrent:
        assert suite.past_actions is not None
        info = dataclasses.replace(setup.info, history=suite.past_actions.shape[1] + 1)
        declared = dataclasses.replace(setup.capabilities, history=None)
        setup = dataclasses.replace(setup, info=info, capabilities=declared)
    caller = Caller.of(loaded.model, setup, suite, seed, loaded.config.sampling)
    return dataclasses.replace(caller, request=dataclasses.replace(caller.request, memory=memory))
