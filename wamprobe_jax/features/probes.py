"""Linear probes, fitted on the training split alone: latents to states, and states to actions."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.suite import Array

_RIDGE = 1e-4
MOST_PROBE_INPUTS = 2053
"""Wider inputs are folded to this width. It is a prime, so no grid of tokens lines up with it."""


class LinearProbe(NamedTuple):
    """An affine map: `(inputs - centre) @ weights + offset`."""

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
        scaled = np.divide(np.subtract(inputs, centre, out=inputs), scale, out=inputs)
        gram = scaled.T @ scaled + _RIDGE * len(inputs) * np.eye(len(scale))
        weights = np.linalg.solve(gram, scaled.T @ (targets - offset)) / scale[:, None]
        return cls(*(array.astype(np.float32) for array in (centre, weights, offset)))

    @classmethod
    def fit_batches(cls, batches: Iterable[np.ndarray], targets: np.ndarray) -> "LinearProbe":
        """`fit` on inputs that come as [rows, I] batches, in time and memory linear in I.

        Past `MOST_PROBE_INPUTS`, the fit sees a count sketch: each column, with a random sign, is
        added to one of that many. This keeps what many columns share, as the tokens of a frame do.
        """
        batches = (batch for batch in batches if len(batch))
        first = next(batches)
        if (width := first.shape[1]) <= MOST_PROBE_INPUTS:
            return cls.fit(np.concatenate([first, *batches]), targets)
        # Measured from one row, a large offset cannot round the other columns of its sum away.
        origin = first[0].copy()
        # RandomState's numbers are the same in every release of NumPy.
        signs = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), width)
        folded = [
            _folded(first, origin, signs),
            *(_folded(batch, origin, signs) for batch in batches),
        ]
        fitted = cls.fit(np.concatenate(folded), targets)
        weights = signs[:, None] * fitted.weights[np.arange(width) % MOST_PROBE_INPUTS]
        return cls(origin, weights, fitted.offset - fitted.centre @ fitted.weights)

    def __call__(self, inputs: Array) -> Array:
        rows = inputs.reshape(-1, inputs.shape[-1]) - self.centre[None]
        options: dict[str, Any] = {} if isinstance(rows, np.ndarray) else {"precision": "highest"}
        outputs = rows.__array_namespace__().matmul(rows, self.weights, **options)
        return (outputs + self.offset[None]).reshape(*inputs.shape[:-1], -1)


def _folded(inputs: np.ndarray, origin: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """[R, MOST_PROBE_INPUTS] signed sums of [R, I] inputs."""
    total = np.zeros((len(inputs), MOST_PROBE_INPUTS), np.float32)
    for start in range(0, len(signs), MOST_PROBE_INPUTS):
        columns = slice(start, start + MOST_PROBE_INPUTS)
        total[:, : len(signs[columns])] += (inputs[:, columns] - origin[columns]) * signs[columns]
    return total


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
