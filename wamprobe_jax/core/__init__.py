"""The types that every layer shares. They need NumPy alone, so they run without JAX."""
