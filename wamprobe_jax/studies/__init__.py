"""Experiments that test the metrics themselves. See docs/how-to/studies.md."""
