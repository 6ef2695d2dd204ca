"""Taking an output folder: one writer at a time, and nothing is replaced unless the user asks."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from wamprobe_jax.core.errors import InputError

LOCK = ".lock"


class Conflict(NamedTuple):
    """What a folder holds that a command would replace, and could not make again."""

    reason: str
    """Follows the folder's name in a sentence, as in "holds other files"."""
    replaceable: bool = True
    """False if even `--overwrite` must leave it alone."""


@contextlib.contextmanager
def claim(
    folder: Path,
    writer: str,
    find_conflict: Callable[[], Conflict | None],
    *,
    overwrite: bool,
    lock: str = LOCK,
) -> Iterator[Conflict | None]:
    """Make the folder and hold it for the block, or refuse at once and leave it untouched.

    Args:
        writer: What a rival process is called, as in "Another training is writing to".
        find_conflict: Looks at the folder, which may not exist yet. It gives None if the folder is
            free, or holds this same work to be resumed.
        lock: The lock file, within the folder.

    Yields:
        The conflict that `overwrite` overruled, if any. Removing those files is left to the caller.
    """

    def check() -> Conflict | None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file, not a folder. Choose another --output.")
        conflict = find_conflict()
        if conflict and not conflict.replaceable:
            raise InputError(
                f"{folder} {conflict.reason}, so even --overwrite leaves it alone. "
                "Choose an empty folder."
            )
        if conflict and not overwrite:
            raise InputError(
                f"{folder} {conflict.reason}. Choose another --output, or add --overwrite."
            )
        return conflict

    check()
    with contextlib.ExitStack() as stack:
        try:
            (folder / lock).parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(folder / lock, blocking=False))
        except filelock.Timeout:
            raise InputError(f"Another {writer} is writing to {folder}.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
        # A rival may have finished between the first look and the lock.
        yield check()
