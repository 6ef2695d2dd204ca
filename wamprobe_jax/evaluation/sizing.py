"""How many contexts to score at once, and on how many threads."""

import os
from collections.abc import Sequence

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.evaluation.needs import Situation
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.predict.outputs import Source
from wamprobe_jax.evaluation.signals.futures import MAX_PAIRED_BRANCHES
from wamprobe_jax.placement import device_memory, devices, stays_on_device

BATCH_BYTES = 2**29
# The rest of a device's memory is for the model, and for what the estimate misses.
_MEMORY_SHARE = 8
_MOST_ON_A_DEVICE, _MOST_ON_A_CPU, LONG_RUN = 2**16, 2**11, 2**15
_MOST_THREADS, _SMALL_CONTEXT_BYTES = 4, 2**17
_LATENT_GUESS = 1024
# Working copies of a prediction that scoring holds at its peak.
_COPIES = 8


def bytes_per_context(situation: Situation) -> int:
    """A rough measure of what scoring one context holds at once."""
    info, model = situation.info, situation.capabilities
    width = max(task.layout.size for task in info.tasks)
    if model.future == "pixels" or "pixels" in model.inputs:
        width += sum(3 * height * across for height, across in situation.cameras.values())
    if model.future == "latents":
        width += _LATENT_GUESS
    paired = min(info.branches, MAX_PAIRED_BRANCHES)
    pairs = paired**2 * (
        16 + (len(situation.steps) * min(width, _LATENT_GUESS) if width > 16 else 0)
    )
    return 4 * (_COPIES * situation.samples * info.branches * len(situation.steps) * width + pairs)


def batch_limit(situation: Situation, asked: int | None) -> int:
    # The draws of a model with one seed for a batch would change with its batches.
    is_free = situation.capabilities.seeding == "context"
    if asked and is_free:
        return asked
    memory = device_memory() if is_free else None
    budget = BATCH_BYTES if memory is None else memory // _MEMORY_SHARE
    fits = 1 << (max(1, budget // bytes_per_context(situation)).bit_length() - 1)
    return fits if memory is None else min(fits, _MOST_ON_A_DEVICE) * len(devices())


def _are_many_and_small(situations: Sequence[Situation]) -> bool:
    """On a CPU, only such contexts gain from longer chunks and from threads, which cost memory."""
    largest = max(map(bytes_per_context, situations))
    return situations[0].info.contexts >= LONG_RUN and largest <= _SMALL_CONTEXT_BYTES


def chunk_limit(sources: Sequence[Source], asked: int | None, task: str) -> int:
    """Contexts to join into one chunk. An accelerator wants more than a batch of physics."""
    situations = [source.plan.situations[task] for source in sources]
    if any(s.capabilities.seeding == "batch" for s in situations):
        return 0
    limit = min(batch_limit(situation, asked) for situation in situations)
    if stays_on_device():
        return limit
    # Short runs keep one shape, and share its programs.
    return min(limit, _MOST_ON_A_CPU) if _are_many_and_small(situations) else 0


def scoring_threads(plans: Sequence[Plan]) -> int:
    """Chunks to score at once. XLA runs most of a CPU's small kernels on one core.

    Users' readouts need not be safe in threads, so runs that may call one keep to a single thread.
    """
    situations = [situation for plan in plans for situation in plan.situations.values()]
    is_plain = all(s.future == "states" and s.scores_from != "reward" for s in situations)
    if stays_on_device() or not is_plain or not _are_many_and_small(situations):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def rounded(size: int) -> int:
    """A size just under a power of two becomes it, and so shares the simulator's programs."""
    power = 1 << (size - 1).bit_length()
    return power if size > 0.9 * power else size


def check_memory(plans: Sequence[Plan], *, with_branches: bool) -> None:
    """Refuse at once a run whose tables could never fit."""
    if not hasattr(os, "sysconf"):
        return
    info, have = plans[0].situation.info, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    values = sum(len(plan.metrics) + 10 * info.branches * with_branches for plan in plans)
    need = info.contexts * (8 * values + 150) + max(bytes_per_context(p.situation) for p in plans)
    if need > have:
        raise InputError(
            f"Scoring {info.contexts:,} contexts of {info.name} needs about {need / 1e9:,.0f} GB, "
            f"and this machine has {have / 1e9:,.0f}. Use fewer contexts, models or metrics."
        )
