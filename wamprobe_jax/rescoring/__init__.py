"""Judges stored rollouts again under other success criteria. See docs/how-to/rescoring.md."""
