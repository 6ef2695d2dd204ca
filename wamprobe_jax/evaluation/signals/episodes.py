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


@signal("truth")
def counted(s: Signals) -> Array:
    """[N, K, F]: the frames whose predicted rewards count towards a predicted return.

    They go on past the true end, or the mask would tell the model which branches fail. They stop
    at a time limit, which is the same for every branch.
    """
    assert s.suite.terminated is not None
    valid, ended = s.suite.valid, s.suite.terminated.any(2, keepdims=True)
    running = (valid & ~ended).any(1, keepdims=True)
    in_time = running | ~running.any(2, keepdims=True)
    first_steps = np.array((0, *s.scoring.steps[:-1]))
    return (valid | (ended & in_time))[:, :, first_steps]


signal("truth", name="true_rewards")(lambda s: _by_frame(s, s.suite.rewards))
signal("truth", name="true_ends")(lambda s: _by_frame(s, s.suite.terminated) > 0)
signal("sample", name="predicted_rewards")(lambda s: s.output("rewards"))
signal("sample", name="predicted_ends")(lambda s: s.output("terminated"))
signal("truth", name="action_savings")(lambda s: -s.layout.action.cost(s.suite.actions))
