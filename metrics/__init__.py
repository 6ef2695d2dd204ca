"""Metric kernels."""
