"""Simulators in worker processes, which may have another Python and need no JAX."""
