"""Closed-loop control with a world model as the scorer. See docs/closed-loop.md."""
