"""Signals: the named arrays that registry entries pass to their kernels.

Each is a pure function of a suite and a model's outputs, traced when a program first asks for it.
"""

from wamprobe_jax.evaluation.signals import (
    entities,
    episodes,
    futures,
    physics,
    proposals,
    ranking,
    samples,
    settings,
)
from wamprobe_jax.evaluation.signals.lookup import Scoring, Signals, arguments

__all__ = [
    "Scoring",
    "Signals",
    "arguments",
    "entities",
    "episodes",
    "futures",
    "physics",
    "proposals",
    "ranking",
    "samples",
    "settings",
]
