"""What the StarWAM and FastWAM adapters share. None of it needs JAX."""
