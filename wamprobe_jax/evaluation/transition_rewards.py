"""Applies the user's `reward(state, action, next_state)` along a model's predicted futures."""

import logging

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.blame import blaming
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Array, Suite
from wamprobe_jax.features.readouts import Readout
from wamprobe_jax.placement import gathered, sliceable
from wamprobe_jax.simulation.outcomes import with_true_settings

log = logging.getLogger(__name__)


def _each_step(readout: Readout, *steps: Array) -> list[Array]:
    """The reward, and any end, of each of [M, ...] transitions."""

    def one(*step: Array) -> list[Array]:
        given = readout.function(*step)
        return list(given) if isinstance(given, tuple) else [given]

    try:
        return jax.vmap(one)(*steps)
    except Exception as error:  # NumPy's functions and `if` fail on JAX's tracers in many ways.
        log.info("%s is called for each step, as JAX cannot map it: %r", readout.identity, error)
    rows = [one(*step) for step in zip(*map(np.asarray, steps), strict=True)]
    return [np.array(column) for column in zip(*rows, strict=True)]


def transition_rewards(readout: Readout, suite: Suite, futures: Array) -> dict[str, Array]:
    """From [N, S, K, H, D] states, the [N, S, K, H] `reward/future`, and any `ends/future`."""
    if suite.initial is None or suite.actions is None:
        raise InputError(
            f"{readout.identity} needs initial states and actions, which the data lacks."
        )
    futures, initial, actions = gathered((futures, suite.initial, suite.actions))
    rows, (count, *_, horizon, size) = futures.shape[:4], futures.shape
    after = with_true_settings(
        suite.task.layout, futures.reshape(count, -1, horizon, size), initial
    )
    start = jnp.broadcast_to(initial[:, None, None], (*after.shape[:2], 1, size))
    before = jnp.concatenate([start, after[:, :, :-1]], axis=2)
    actions = jnp.broadcast_to(actions[:, None], (*rows, actions.shape[3]))
    with blaming(readout.identity):
        given = _each_step(readout, *(x.reshape(-1, x.shape[-1]) for x in (before, actions, after)))
    if len(given) > 2 or any(x is None or x.size != np.prod(rows) for x in given):
        raise InputError(
            f"{readout.identity} gets one state, action and next state, and must return one "
            "reward, or (reward, terminated)."
        )
    arrays = (sliceable(array).reshape(rows).astype(np.float32) for array in given)
    return dict(zip(("reward/future", "ends/future"), arrays, strict=False))
