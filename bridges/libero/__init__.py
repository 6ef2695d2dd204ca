"""LIBERO as a Simulator, through worker processes that run in LIBERO's own environment."""

from pathlib import Path


def shipped_data() -> Path:
    """The folder of LIBERO-CF-Mini's state-only test split, which needs no simulator."""
    return Path(__file__).resolve().with_name("cf_mini")
