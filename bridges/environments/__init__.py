"""Other people's simulators: Gymnasium, dm_control and JAX environments."""
