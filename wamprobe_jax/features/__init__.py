"""Readouts that turn frames and latents into what the metrics compare."""
