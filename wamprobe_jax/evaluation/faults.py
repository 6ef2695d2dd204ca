"""Finds the contexts whose predictions cannot be scored."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.suite import Array
from wamprobe_jax.evaluation.needs import EXTRA_CALLS, ModelSetup
from wamprobe_jax.evaluation.predict.outputs import Failure, has_samples
from wamprobe_jax.evaluation.readings import readout_of
from wamprobe_jax.evaluation.signals import Signals

# Past this a squared distance overflows float32, and would pass for an undefined value.
_LARGEST = 1e15
_FINITE, _PIXEL_SLACK = float(np.finfo(np.float32).max), 0.5
_NOT_FINITE = Failure(
    "non_finite", f"The prediction holds NaN, infinity or values over {_LARGEST:g}."
)
_BAD_PIXELS = Failure("pixel_range", "Float frames must lie in [0, 1]. For 0 to 255, use uint8.")
_BAD_VARIANCE = Failure("variance", "The variance is negative.")
_BAD_CHANCE = Failure("termination", "terminated must be a probability, and not a logit.")
_BAD_CHOICE = Failure("choice", "A proposed action is none of the discrete action's choices.")
_BAD_READING = Failure("readout", "gave NaN.")
_BLEW_UP = Failure("unstable_execution", "The simulation went unstable under the model's action.")


class _Check(NamedTuple):
    """The range that an output must lie in, and the failure if it does not."""

    output: str
    low: float
    high: float
    failure: Failure


_FUTURES = ("future", *EXTRA_CALLS, "own_future", "true_future")
_READINGS = [f"{kind}/{name}" for kind in ("tracker", "reward") for name in _FUTURES]
_NUMBERS = (*_FUTURES, "variance", "scores", "proposal", "rewards", "terminated")
_STEPWISE = ("forced", "pinned", "forced_terminated", "pinned_terminated")
"""Their masked steps are already zero."""
_CHECKS = (
    *(_Check(name, -_FINITE, _FINITE, _BAD_READING) for name in _READINGS),
    *(_Check(name, -_LARGEST, _LARGEST, _NOT_FINITE) for name in _NUMBERS + _STEPWISE),
    _Check("variance", 0, np.inf, _BAD_VARIANCE),
    *(_Check(name, -_PIXEL_SLACK, 1 + _PIXEL_SLACK, _BAD_PIXELS) for name in _FUTURES),
    _Check("blew_up", 0, 0, _BLEW_UP),
    _Check("terminated", 0, 1, _BAD_CHANCE),
    _Check("ends/future", 0, 1, _BAD_CHANCE),
    _Check("proposal", 0, np.inf, _BAD_CHOICE),
)
"""A context fails by the first of these that it breaks."""


def _breaks(s: Signals, check: _Check) -> Array:
    """[N]: whether each context breaks this check.

    Masked steps may hold anything, but all of a proposal is executed.
    """
    array = s.outputs[check.output]
    outside = ~((array >= check.low) & (array <= check.high))
    if check.failure is _BAD_CHOICE:
        outside = s.layout.action.features(array).sum(-1) < s.layout.action.size
    if check.output not in ("proposal", "blew_up", *_STEPWISE):
        valid = s["valid"].any(1, keepdims=True) if "own_" in check.output else s["valid"]
        outside = outside if has_samples(check.output) else outside[:, None]
        outside = outside.any((1, *range(4, outside.ndim))).reshape(*valid.shape[:2], -1)
        outside &= valid[:, :, : outside.shape[2]]
    return outside.any(tuple(range(1, outside.ndim)))


def faults(s: Signals) -> Array:
    """[N] numbers for `failure_of`, and 0 for a context that can be scored."""
    numbers = jnp.zeros(len(s.suite), np.int8)
    for number, check in reversed(list(enumerate(_CHECKS, 1))):
        applies = check.failure is not _BAD_PIXELS or s.scoring.future == "pixels"
        applies &= check.failure is not _BAD_CHOICE or bool(s.layout.action.choices)
        if applies and check.output in s.outputs and s.outputs[check.output].dtype != np.uint8:
            numbers = jnp.where(_breaks(s, check), np.int8(number), numbers)
    return numbers


def failure_of(fault: int, setup: ModelSetup) -> Failure:
    """The Failure that a number from `faults` stands for."""
    output, _, _, failure = _CHECKS[fault - 1]
    if failure is not _BAD_READING:
        return failure
    readout = readout_of(setup, output.partition("/")[0])
    assert readout is not None
    return failure._replace(message=f"{readout.identity} {failure.message}")
