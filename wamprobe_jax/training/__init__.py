"""Trains the reference models, and any other network through `fit`."""

from wamprobe_jax.core.errors import require

require("optax", extra="train")

from wamprobe_jax.models.learned.checkpoint import load, save  # noqa: E402
from wamprobe_jax.training.loop import fit  # noqa: E402
from wamprobe_jax.training.reference import train, train_series  # noqa: E402

__all__ = ["fit", "load", "save", "train", "train_series"]
