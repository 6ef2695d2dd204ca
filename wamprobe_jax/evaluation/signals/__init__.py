"""Signals: the named arrays that registry entries pass to their kernels.

Each is worked out when first asked for, and kept for as long as it holds.
"""

from wamprobe_jax.evaluation.signals import futures, physics, proposals, ranking, samples
from wamprobe_jax.evaluation.signals.lookup import Batch, Signals, arguments

__all__ = ["Batch", "Signals", "arguments", "futures", "physics", "proposals", "ranking", "samples"]
