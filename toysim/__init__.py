"""Small 2-D worlds written as pure JAX functions."""
