"""Mends JAX's compile cache, in which an entry that a kill or a full disk cut short would stay."""

import contextlib
import glob
import os
import re
import warnings
from pathlib import Path
from typing import Any

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([^'/]+)'")


def drop_unreadable_entries() -> None:
    """From now on, remove an entry that JAX cannot read. It then compiles and stores it again.

    JAX tells of one only in a warning, by the program's name, so all entries of that name go.
    """
    show_others = warnings.showwarning

    def show(message: Warning | str, *details: Any, **more: Any) -> None:
        folder = os.environ.get("JAX_COMPILATION_CACHE_DIR")
        if folder and (match := _UNREADABLE.match(str(message))):
            entries = list(Path(folder).glob(f"{glob.escape(match[1])}-*-cache"))
            with contextlib.suppress(OSError):
                for entry in entries:
                    entry.unlink(missing_ok=True)
                if entries:
                    return
        show_others(message, *details, **more)

    warnings.filterwarnings("always", _UNREADABLE.pattern)
    warnings.showwarning = show
