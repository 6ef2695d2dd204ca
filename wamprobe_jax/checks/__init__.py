"""Checks of a model or a benchmark, made before any run."""
