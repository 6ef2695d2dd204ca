"""Finds how many numbers a model's latent has, which decides how many contexts fit a batch."""

import logging
import math
from typing import Any

import numpy as np

from wamprobe_jax.core.blame import calling, is_from_model
from wamprobe_jax.core.model import Observation
from wamprobe_jax.evaluation.needs import ModelSetup
from wamprobe_jax.evaluation.predict.timeouts import TimedOutError, within
from wamprobe_jax.runtime.precision import matmul_precision

log = logging.getLogger(__name__)


def latent_size(model: Any, setup: ModelSetup, timeout: float | None) -> int:
    """Encode one blank observation and count its numbers. If that fails, keep the guess."""
    inputs, task = setup.capabilities.inputs, setup.task
    has_states = "futures" in setup.info.holds and {"state", "proprioception"} & set(inputs)
    states = np.zeros((1, 1, task.layout.size), np.float32) if has_states else None
    cameras = setup.cameras if "pixels" in inputs else {}
    blank = Observation(
        states,
        None if states is None else np.ones(states.shape, bool),
        frames={name: np.zeros((1, 1, *size, 3), np.uint8) for name, size in cameras.items()},
        instructions=np.array([task.instruction]) if "language" in inputs else None,
    )

    def encode() -> int:
        with matmul_precision(setup.matmul_precision), calling(model):
            return math.prod(np.shape(model.encode(blank)))

    try:
        return within(timeout, encode)
    except Exception as error:
        # The run itself will show whether it fails on real observations too.
        if not (is_from_model(error) or isinstance(error, TimedOutError)):
            raise
        log.info("%s could not encode a blank observation: %r", setup.capabilities.name, error)
        return setup.latent_size
