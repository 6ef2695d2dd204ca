"""Keeping a folder to one process at a time."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from wamprobe_jax.core.errors import InputError

LOCK = ".lock"


@contextlib.contextmanager
def locked(folder: Path, writer: str) -> Iterator[None]:
    """Make the folder and hold it, or refuse at once. `writer` is what the rival is called."""
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another {writer} is writing to {folder}.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
