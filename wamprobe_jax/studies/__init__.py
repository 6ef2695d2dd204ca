"""Experiments that test the metrics themselves. See docs/studies.md."""
