"""Scenes exported from LIBERO, on MJX or C MuJoCo. docs/libero.md says how far they differ."""
