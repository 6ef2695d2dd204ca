"""Scenes exported from LIBERO, on MJX or C MuJoCo.

docs/evidence/simulators.md says how far they differ.
"""
