"""Removes and replaces files that we wrote, in folders where users may keep their own too."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path


def named_like(folder: Path, pattern: str) -> list[str]:
    """The files below a folder whose relative paths match a regular expression."""
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return sorted(name for name in names if re.fullmatch(pattern, name))


def remove_files(folder: Path, names: Iterable[str]) -> None:
    """Remove these files, and the folders below `folder` that this leaves empty.

    A link to a folder is removed in place of the files behind it, which others may share.
    """
    for name in names:
        parents = [folder / parent for parent in Path(name).parents[:-1]]
        links = [parent for parent in parents if parent.is_symlink()]
        path = links[-1] if links else folder / name
        if links or path.is_symlink() or path.is_file():
            path.unlink(missing_ok=True)
        for parent in parents:
            with contextlib.suppress(OSError):
                parent.rmdir()


def remove_folder(folder: Path, pattern: str) -> None:
    """Remove the files that are `named_like` this, and then the folder if it has no others."""
    if not folder.is_symlink():
        remove_files(folder, named_like(folder, pattern))
        with contextlib.suppress(OSError):
            folder.rmdir()


def move_into(source: Path, target: Path, *, last: str = "") -> None:
    """Move a file or a folder. What a folder at `target` holds under other names stays.

    Its entries then move one by one, and the one named `last` after all others.
    """
    if source.is_dir() and target.is_dir():
        for entry in sorted(source.iterdir(), key=lambda entry: entry.name == last):
            move_into(entry, target / entry.name)
        source.rmdir()
    else:
        source.replace(target)
