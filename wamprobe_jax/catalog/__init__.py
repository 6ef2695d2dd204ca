"""Every built-in world, model and metric, as plain data that `list` reads without JAX."""
