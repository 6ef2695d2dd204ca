"""What a planner maximises in place of the plain return."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.suite import Array
from wamprobe_jax.simulation.outcomes import expected_returns


@dataclasses.dataclass(frozen=True)
class Objective:
    """The sum of `discount**t * (reward_scale * reward - end_penalty * P(end))`, from t = 0.

    With no `end_penalty`, each reward is weighted by the chance of getting that far instead.
    """

    discount: float = 1.0
    reward_scale: float = 1.0
    end_penalty: float | None = None

    def scores(
        self, rewards: Array, ends: Array | None, counted: Array, steps: Sequence[int]
    ) -> Array:
        """[N, K] from the `counted` of [N, K, F] frames, which show `steps`.

        >>> ones, ends = jnp.ones((1, 1, 2)), jnp.array([[[0.5, 0.0]]])
        >>> Objective(0.5, 2, 1).scores(ones, ends, True, (1, 2)).item()  # 2 - 0.5 + 0.5 * 2
        2.5
        """
        weights = (self.discount ** np.array((0, *steps[:-1]))).astype(np.float32)[None, None]
        values = self.reward_scale * rewards
        if self.end_penalty is not None and ends is not None:
            values, ends = values - self.end_penalty * ends, None
        if ends is not None:
            return expected_returns(weights * values, ends, counted)
        return jnp.where(counted, weights * values, 0).sum(-1)
