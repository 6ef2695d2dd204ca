"""Renders any document in each output format."""
