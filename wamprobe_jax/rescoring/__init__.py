"""Judges stored rollouts again under other success criteria. See docs/rescoring.md."""
