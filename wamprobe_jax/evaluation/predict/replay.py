"""Runs new actions from the snapshots of a suite's contexts."""

import math

import numpy as np

from wamprobe_jax.simulation.simulator import EpisodeRollout, Rollout, Simulator

_COMPILED_BACKENDS = ("jax", "mjx", "warp")
_COMPILED_BATCH = 32


def replay(
    simulator: Simulator, snapshots: np.ndarray, actions: np.ndarray
) -> Rollout | EpisodeRollout:
    """Restore N contexts and run their [N, K, H, A] actions. The rollout is on the host.

    Compiled physics gets padded batches of one size, so it compiles once, and no result depends
    on how many contexts came with it.
    """
    count = size = len(snapshots)
    if simulator.recipe.get("backend") in _COMPILED_BACKENDS:
        size = min(_COMPILED_BATCH, simulator.batch_size(*actions.shape[1:3]))
    padded = math.ceil(count / size) * size
    batches = np.minimum(np.arange(padded), count - 1).reshape(-1, size)
    pieces = [
        simulator.rollout(simulator.restore(snapshots[rows]), actions[rows]) for rows in batches
    ]
    kind = EpisodeRollout if isinstance(pieces[0], EpisodeRollout) else Rollout
    columns = list(zip(*pieces, strict=True))[: len(kind._fields)]
    return kind._make(
        None if column[0] is None else np.concatenate(column)[:count] for column in columns
    )
