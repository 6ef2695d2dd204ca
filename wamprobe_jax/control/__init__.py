"""Closed-loop control with a world model as the scorer. See docs/how-to/closed-loop.md."""
