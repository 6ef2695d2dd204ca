"""Linear probes, fitted on the training split alone: latents to states, and states to actions."""

from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.suite import Array

_RIDGE = 1e-4


class LinearProbe(NamedTuple):
    centre: np.ndarray
    weights: np.ndarray
    offset: np.ndarray

    @classmethod
    def fit(cls, inputs: np.ndarray, targets: np.ndarray) -> "LinearProbe":
        """Ridge regression of [R, O] targets on standardised [R, I] inputs, in float64.

        >>> probe = LinearProbe.fit(np.array([[0.0], [2.0]]), np.array([[1.0], [5.0]]))
        >>> round(float(probe(np.array([[3.0]]))[0, 0]), 2)
        7.0
        """
        inputs, targets = inputs.astype(np.float64), targets.astype(np.float64)
        centre, offset, spread = inputs.mean(0), targets.mean(0), inputs.std(0)
        # A column that varies by rounding alone would otherwise be amplified into a signal.
        scale = np.where(spread > 1e-6 * np.abs(centre), spread, np.inf)
        scaled = (inputs - centre) / scale
        gram = scaled.T @ scaled + _RIDGE * len(inputs) * np.eye(len(scale))
        weights = np.linalg.solve(gram, scaled.T @ (targets - offset)) / scale[:, None]
        return cls(*(array.astype(np.float32) for array in (centre, weights, offset)))

    def __call__(self, inputs: Array) -> Array:
        rows = inputs.reshape(-1, inputs.shape[-1]) - self.centre[None]
        options: dict[str, Any] = {} if isinstance(rows, np.ndarray) else {"precision": "highest"}
        outputs = rows.__array_namespace__().matmul(rows, self.weights, **options)
        return (outputs + self.offset[None]).reshape(*inputs.shape[:-1], -1)


def with_start(states: Array, initial: Array) -> Array:
    """[N, K, F, D] states after their [N, D] start, as [N, K, F + 1, D]."""
    xp = states.__array_namespace__()
    start = xp.broadcast_to(initial[:, None, None], (*states.shape[:2], 1, states.shape[3]))
    return xp.concatenate([start, states], axis=2)


def transitions(states: Array, initial: Array) -> Array:
    """The inverse probe's [N, K, F, 3 D] inputs: the start, each state, and its change."""
    xp, path = states.__array_namespace__(), with_start(states, initial)
    start = xp.broadcast_to(path[:, :, :1], states.shape)
    return xp.concatenate([start, states, states - path[:, :, :-1]], axis=3)


def frame_actions(actions: Array, steps: tuple[int, ...]) -> Array:
    """[N, K, F, A]: the mean of the [N, K, H, A] actions that lead to each frame."""
    if len(steps) == actions.shape[2]:
        return actions
    spans = zip((0, *steps), steps, strict=False)
    return actions.__array_namespace__().stack([actions[:, :, a:b].mean(2) for a, b in spans], 2)
