"""The rewards and ends of each step, true and predicted."""

import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.suite import Array
from wamprobe_jax.evaluation.signals.lookup import Signals, signal


def _by_frame(s: Signals, array: Array) -> Array:
    """[N, K, F] sums of [N, K, H] values, over the valid steps that lead to each frame."""
    steps, array = s.scoring.steps, jnp.where(s.suite.valid, array, 0)
    return array[:, :, : steps[-1]].reshape(*array.shape[:2], len(steps), -1).sum(3)


@signal("truth")
def begun(s: Signals) -> Array:
    """[N, K, F]: the frames with any valid step. An episode may end between two of them."""
    return _by_frame(s, s.suite.valid) > 0


def has_episodes(s: Signals) -> bool:
    """Whether a branch's length may be its outcome, which no score may then depend on."""
    return s.suite.terminated is not None or s.suite.rewards is not None


@signal("truth")
def in_time(s: Signals) -> Array:
    """[N, 1, H]: the steps before the context's time limit, as far as its branches show that."""
    valid = s.suite.valid
    if s.suite.terminated is None:
        return valid.any(1, keepdims=True)
    has_ended = s.suite.terminated.any(2) | ~valid[:, :, 0]
    return valid.any(1, keepdims=True) | has_ended.all(1)[:, None, None]


@signal("truth")
def counted(s: Signals) -> Array:
    """[N, K, F], or [N, 1, F]: the frames whose predicted rewards add up to a predicted return.

    In episodes they go on past the true end, or they would tell the model which branches fail.
    """
    if not has_episodes(s):
        return s["valid"]
    return s["in_time"][:, :, np.array((0, *s.scoring.steps[:-1]))]


@signal("truth")
def action_savings(s: Signals) -> Array:
    """[N, K]: minus the cost of each branch's actions."""
    return -jnp.where(s["in_time"], s.layout.action.cost(s.suite.actions), 0).sum(2)


signal("truth", name="true_rewards")(lambda s: _by_frame(s, s.suite.rewards))
signal("truth", name="true_ends")(lambda s: _by_frame(s, s.suite.terminated) > 0)
signal("sample", name="predicted_rewards")(lambda s: s.output("rewards"))
signal("sample", name="predicted_ends")(lambda s: s.output("terminated"))
