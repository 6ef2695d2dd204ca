"""Renders finished results. It computes no statistics."""
