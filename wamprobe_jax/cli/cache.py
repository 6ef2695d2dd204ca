"""`wamprobe-jax cache`"""

from pathlib import Path
from typing import Annotated

import typer

from wamprobe_jax.cli.process import say
from wamprobe_jax.core import caches
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.paths import expanded


def cache(
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove the cached files, and no others.")
    ] = False,
    keep: Annotated[
        str | None,
        typer.Option(metavar="BYTES", help="With --prune, keep this much of what was used last."),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option("--cache", help="A prediction cache that you named, in place of the usual."),
    ] = None,
) -> None:
    """Show what the caches hold, or prune them."""
    from rich.filesize import decimal

    if keep is not None and not prune:
        raise InputError("--keep says how much --prune leaves. Give both.")
    if folder is not None and not expanded(folder).is_dir():
        raise InputError(f"There is no folder {folder}.")
    folders = caches.cache_folders() if folder is None else caches.folders_with(expanded(folder))
    if prune:
        excess = caches.beyond(caches.entries(folders), caches.parse_bytes(keep or "0", "--keep"))
        for entry in excess:
            caches.remove(entry)
        say(f"Removed {decimal(sum(entry.size for entry in excess))}.")
    entries = caches.entries(folders)
    say(f"{'Cache':<12}{'Entries':>8}{'Size':>12}  Folder")
    for name, path in folders.items():
        sizes = [entry.size for entry in entries if entry.cache == name]
        say(f"{name:<12}{len(sizes):>8,}{decimal(sum(sizes)):>12}  {path}")
    total, limit = decimal(sum(entry.size for entry in entries)), decimal(caches.size_limit())
    say(f"{total} in all. The limit is {limit}, which WAMPROBE_CACHE_BYTES sets.")
