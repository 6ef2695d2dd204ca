"""Asks a model for its outputs."""
