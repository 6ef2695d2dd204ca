"""Paths as users write them."""

import os
import re
from pathlib import Path
from typing import Any


def expanded(path: str | Path) -> Path:
    """With `~` as the home folder. `Path.expanduser` would raise for a user who does not exist.

    >>> expanded("~no-such-user/run").parts
    ('~no-such-user', 'run')
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111


def natural_order(name: object) -> list[Any]:
    """A key that sorts the numbers in names by their value.

    >>> sorted(["demo_10", "demo_2"], key=natural_order)
    ['demo_2', 'demo_10']
    """
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(name)))]
