"""Small reference world models in Flax. They need the `train` extra."""

from wamprobe_jax.core.errors import require

require("flax", extra="train")
