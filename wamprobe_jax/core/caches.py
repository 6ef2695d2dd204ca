"""The caches on disk: where they are, which files in them are ours, and their size limit.

A new cache is one line in `CACHES`. Its writer keeps files in `cache_folder(name)`, calls
`mark_used` on those that it reads again, and calls `trim` once it has added some.
"""

import contextlib
import math
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wamprobe_jax.core.errors import InputError

DEFAULT_LIMIT = 10**10
_HASH = "[0-9a-f]{64}"
# What a kill leaves of an atomic write.
_UNFINISHED = r"\.[0-9a-f]{32}\.unfinished"


class Cache(NamedTuple):
    """Regular expressions for the names that we write. Nothing else is counted or removed."""

    entry: str
    """An entry is kept or removed whole."""
    files: str | None = None
    """The files in an entry that is a folder. None if an entry is one file."""


CACHES = {
    "predictions": Cache(_HASH, rf"part-[0-9a-f]{{24}}(-[0-9a-f]{{8}})?\.npz|{_UNFINISHED}"),
    "decisions": Cache(rf"{_HASH}\.npz|{_UNFINISHED}"),
    "traces": Cache(_HASH),
    "compiled": Cache(f".+-{_HASH}-(cache|atime)"),
}
"""By the name of their folder."""


class Entry(NamedTuple):
    """One item of a cache, which is kept or removed whole."""

    cache: str
    path: Path
    files: list[Path]
    size: int
    last_used: float


def cache_home() -> Path:
    """The folder of all caches: `WAMPROBE_CACHE`, or else one in the user's cache."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wamprobe-jax"
    return Path(os.environ.get("WAMPROBE_CACHE") or default)


def cache_folder(name: str) -> Path:
    """Where one of `CACHES` is kept. A compile cache that the user gave JAX is not ours."""
    moved = os.environ.get("WAMPROBE_TRACES") if name == "traces" else None
    return Path(moved) if moved else cache_home() / name


def cache_folders() -> dict[str, Path]:
    return {name: cache_folder(name) for name in CACHES}


def folders_with(predictions: Path) -> dict[str, Path]:
    """A run's caches. A prediction cache that the user named holds its decision suites too."""
    is_usual = predictions == cache_folder("predictions")
    decisions = cache_folder("decisions") if is_usual else predictions / "decisions"
    return {"predictions": predictions, "decisions": decisions}


def parse_bytes(text: str, what: str) -> int:
    """A size in bytes from its text. `what` names the setting in an error.

    >>> parse_bytes("2e9", "--keep")
    2000000000
    """
    try:
        size = float(text)
    except ValueError:
        size = math.nan
    if not 0 <= size < math.inf:
        raise InputError(f"{what} must be bytes, such as 2e9, not {text!r}.")
    return int(size)


def size_limit() -> int:
    """The bytes that the caches may hold together."""
    text = os.environ.get("WAMPROBE_CACHE_BYTES")
    return parse_bytes(text, "WAMPROBE_CACHE_BYTES") if text else DEFAULT_LIMIT


def mark_used(path: Path) -> None:
    """Put this file's entry last in line for removal. Many file systems do not record a read."""
    with contextlib.suppress(OSError):
        os.utime(path)


def _named(folder: Path, pattern: str) -> Iterator[tuple[Path, os.stat_result]]:
    """What has such a name in the folder. Another process may remove any of it meanwhile."""
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if re.fullmatch(pattern, path.name):
                with contextlib.suppress(OSError):
                    yield path, path.lstat()


def entries(folders: Mapping[str, Path]) -> list[Entry]:
    """What we wrote in these folders of `CACHES`, most recently used first. Links are not ours."""
    listed = []
    for name, folder in folders.items():
        cache = CACHES[name]
        for path, status in _named(folder, cache.entry):
            inside = [] if cache.files else [(path, status)]
            if cache.files and stat.S_ISDIR(status.st_mode):
                inside = list(_named(path, cache.files))
            if files := {file: info for file, info in inside if stat.S_ISREG(info.st_mode)}:
                size = sum(info.st_size for info in files.values())
                last_used = max(max(info.st_atime, info.st_mtime) for info in files.values())
                listed.append(Entry(name, path, list(files), size, last_used))
    return sorted(listed, key=lambda entry: -entry.last_used)


def beyond(cached: Sequence[Entry], limit: int) -> list[Entry]:
    """The entries that must go for the rest to fit. One that is too large displaces no other."""
    excess, room = [], limit
    for entry in cached:
        if limit and entry.size <= room:
            room -= entry.size
        else:
            excess.append(entry)
    return excess


def remove(entry: Entry) -> None:
    """Remove our files, and then their folder unless it holds others."""
    for file in entry.files:
        file.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        entry.path.rmdir()


def trim(folders: Mapping[str, Path] | None = None) -> None:
    """Bring these caches, or else all, within the size limit. A read-only one stays as it is."""
    for entry in beyond(entries(folders or cache_folders()), size_limit()):
        with contextlib.suppress(OSError):
            remove(entry)
