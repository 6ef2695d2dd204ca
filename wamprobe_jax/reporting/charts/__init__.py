"""Draws results as inline SVG."""
