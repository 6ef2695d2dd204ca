"""Paths as users write them."""

import os
from pathlib import Path


def expanded(path: str | Path) -> Path:
    """With `~` as the home folder. `Path.expanduser` would raise for a user who does not exist.

    >>> expanded("~no-such-user/run").parts
    ('~no-such-user', 'run')
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111
