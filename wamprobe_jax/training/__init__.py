"""Trains the reference models, and any other network through `loop.fit`."""

from wamprobe_jax.core.errors import require

require("optax", extra="train")

from wamprobe_jax.training.reference import train, train_series  # noqa: E402

__all__ = ["train", "train_series"]
