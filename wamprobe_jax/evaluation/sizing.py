"""How many contexts to score at once, and on how many threads."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.evaluation.needs import USUAL_LATENT_SIZE, ModelSetup
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.signals.futures import MAX_PAIRED_BRANCHES
from wamprobe_jax.metrics.wide import WIDEST_AT_ONCE
from wamprobe_jax.placement import device_memory, devices, stays_on_device

BATCH_BYTES = 2**29
# The rest of a device's memory is for the model, and for what the estimate misses.
_MEMORY_SHARE = 8
_MOST_ON_A_DEVICE, _AHEAD_ON_A_DEVICE = 2**16, 2
_THREADS, _TILE, _SMALL_CONTEXT_BYTES, _BRIEF_BYTES = 4, 32, 2**17, 2**27
# Working copies of a prediction that scoring holds at its peak.
_COPIES = 8


def bytes_per_context(setup: ModelSetup) -> int:
    """A rough measure of what scoring one context holds at once."""
    info, model = setup.info, setup.capabilities
    width = max(task.layout.size for task in info.tasks)
    if model.future == "pixels" or "pixels" in model.inputs:
        width += sum(3 * height * across for height, across in setup.cameras.values())
    if model.future == "latents":
        # Narrow latents all count alike, since their model's own layers then hold more.
        width += max(setup.latent_size, USUAL_LATENT_SIZE)
    paired = min(info.branches, MAX_PAIRED_BRANCHES)
    per_pair = 16
    if width > 16:
        per_pair += len(setup.steps) * min(width, WIDEST_AT_ONCE)
    pairs = paired**2 * per_pair
    return 4 * (_COPIES * setup.samples * info.branches * len(setup.steps) * width + pairs)


def batch_limit(setup: ModelSetup, batch_size: int | None) -> int:
    """The most contexts to score at once: the user's `batch_size`, or what fits in memory."""
    # The draws of a model with one seed for a batch would change with its batches.
    is_free = setup.capabilities.seeding == "context"
    if batch_size and is_free:
        return batch_size
    memory = device_memory() if is_free else None
    budget = BATCH_BYTES if memory is None else memory // _MEMORY_SHARE
    most = max(1, budget // bytes_per_context(setup))
    fits = 2 ** (most.bit_length() - 1)  # rounded down to a power of two
    return fits if memory is None else min(fits, _MOST_ON_A_DEVICE) * len(devices())


def chunk_limit(setups: Sequence[ModelSetup], batch_size: int | None, contexts: int) -> int:
    """How many of `contexts` to simulate at once, or 0 to leave that to the simulator.

    An accelerator wants a whole batch, where a CPU wants what fits its cache.
    """
    if not stays_on_device() or any(s.capabilities.seeding == "batch" for s in setups):
        return 0
    enough = _power_of_two(math.ceil(contexts / len(devices()))) * len(devices())
    return min(enough, *(batch_limit(setup, batch_size) for setup in setups))


def _is_small(setup: ModelSetup) -> bool:
    return bytes_per_context(setup) <= _SMALL_CONTEXT_BYTES


def is_brief(setup: ModelSetup) -> bool:
    """Whether a CPU would take longer to optimise its scoring than to do it unoptimised."""
    info = setup.info
    return info.contexts / len(info.tasks) * bytes_per_context(setup) <= _BRIEF_BYTES


def tile_size(setup: ModelSetup) -> int | None:
    """The contexts that a CPU scores at a time, which then stay in its cache. None for all."""
    is_tiled = _is_small(setup) and not (stays_on_device() or is_brief(setup))
    return _TILE if is_tiled else None


@contextlib.contextmanager
def overlap(plans: Sequence[Plan]) -> Iterator[tuple[Executor | None, int]]:
    """The threads to score on, if any, and how many batches may wait to be collected.

    An accelerator queues its own work. A CPU runs most of a program on one core, so it is given
    several at once, unless contexts are so large that holding them would cost too much memory.
    """
    setups = (setup for plan in plans for setup in plan.setups.values())
    if stays_on_device() or not all(_is_small(s) or is_brief(s) for s in setups):
        yield None, _AHEAD_ON_A_DEVICE if stays_on_device() else 0
        return
    with ThreadPoolExecutor(_THREADS, "wamprobe-score") as pool:
        yield pool, 2 * _THREADS


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def rounded(size: int) -> int:
    """A size just under a power of two becomes it, and so shares the simulator's programs."""
    return _power_of_two(size) if size > 0.9 * _power_of_two(size) else size


def check_memory(plans: Sequence[Plan], *, with_branches: bool) -> None:
    """Refuse at once a run whose tables could never fit."""
    if not hasattr(os, "sysconf"):
        return
    info, have = plans[0].setup.info, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    by_branch = 10 * info.branches if with_branches else 0
    values = sum(len(plan.metrics) + by_branch for plan in plans)
    need = info.contexts * (8 * values + 150) + max(bytes_per_context(p.setup) for p in plans)
    if need > have:
        raise InputError(
            f"Scoring {info.contexts:,} contexts of {info.name} needs about {need / 1e9:,.0f} GB, "
            f"and this machine has {have / 1e9:,.0f}. Use fewer contexts, models or metrics."
        )
