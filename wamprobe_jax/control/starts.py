"""Where closed-loop episodes begin, which is the same for planners and for policies."""

import numpy as np

from wamprobe_jax.core.suite import Contexts
from wamprobe_jax.placement import fetched, sliceable
from wamprobe_jax.simulation.generated import context_keys
from wamprobe_jax.simulation.shapes import check_starts
from wamprobe_jax.simulation.simulator import Simulator, Starts


def episode_keys(
    simulator: Simulator, split: str, numbers: np.ndarray, seed: int
) -> tuple[np.ndarray, ...]:
    """The indices, ids and keys of these episodes."""
    indices = numbers * getattr(simulator, "contexts_per_episode", 1)
    return indices, *context_keys(simulator.task, split, indices, seed)


def history_window(length: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the last `steps` steps of a history, and [1, steps, 1] marks of real ones.

    A history that is too short repeats its oldest step.
    """
    wanted = np.arange(length - steps, length)
    return np.maximum(wanted, 0), (wanted >= 0)[None, :, None]


def episode_starts(
    simulator: Simulator, split: str, numbers: np.ndarray, seed: int, *, recorded: int = 1
) -> tuple[Starts, Contexts]:
    """The starts and names of these episodes: at the reset, or where `run` has these contexts.

    They come with `recorded` steps of the expert's actions.
    """
    indices, ids, keys = episode_keys(simulator, split, numbers, seed)
    begin = getattr(simulator, "episode_starts", simulator.starts)
    starts: Starts = sliceable(begin(keys[:, :2], split, indices, recorded))
    check_starts(simulator.task, starts, len(ids), recorded)
    words = np.full(len(ids), simulator.task.instruction)
    words = words if starts.instructions is None else starts.instructions
    phases = np.array(simulator.phases)[fetched(starts.phases)]
    return starts, Contexts(ids, ids, np.full(len(ids), split), phases, words)
