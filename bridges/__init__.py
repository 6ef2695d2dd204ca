"""Connections to code outside JAX. Each module imports only its own library."""
