"""The generators of Python, NumPy and PyTorch that environments and policies draw from."""

import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def seed_globals(seed: int) -> None:
    """Seed the global generators of Python, NumPy and, if it is loaded, PyTorch."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed % 2**64)


def seed_attributes(holder: Any, seed: int) -> None:
    """Seed the generators among an object's attributes in place, so that each keeps its kind."""
    for value in vars(holder).values():
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = type(value.bit_generator)(seed).state
        elif isinstance(value, np.random.RandomState | random.Random):
            value.seed(seed)


def save_globals() -> Callable[[], None]:
    """A function that puts the global generators back as they are now."""
    torch = sys.modules.get("torch")
    numpys: Any = np.random.get_state(legacy=False)  # noqa: NPY002
    if "key" in numpys["state"]:  # NumPy reads a list several times faster than an array.
        numpys["state"]["key"] = numpys["state"]["key"].tolist()
    states = random.getstate(), numpys, torch and torch.get_rng_state()

    def restore() -> None:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        if torch:
            torch.set_rng_state(states[2])

    return restore
