"""Scenes exported from LIBERO, on MJX or C MuJoCo.

docs/reference/libero.md says how far they differ.
"""
