"""Moves a finished build into its folder, in place of an earlier build and of nothing else."""

import os
import re
from pathlib import Path

from wamprobe_jax.bridges.lerobot import names
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.datasets import manifest as stored
from wamprobe_jax.datasets.manifest import MANIFEST
from wamprobe_jax.storage.atomic import UNFINISHED
from wamprobe_jax.storage.own_files import move_into, named_like, remove_files

_TABLES = (stored.CONTEXTS, stored.SNAPSHOTS, stored.INTERVENTIONS, stored.NOTES)
# In the order that they move into place: LeRobot takes `meta` as the sign of a dataset.
_ENTRIES = ("data", "videos", *_TABLES, "meta", MANIFEST)
_NUMBERED = r"chunk-\d+/file-\d+"
_OUR_NAMES = "|".join(
    [
        *map(re.escape, (*_TABLES, names.INFO, names.STATS, names.TASKS)),
        rf"(data|meta/episodes)/{_NUMBERED}\.parquet",
        rf"videos/{re.escape(names.CAMERA_PREFIX)}[^/\\]+/{_NUMBERED}\.mp4",
    ]
)
# The files that are ours while the folder has no manifest. It outlasts a kill.
_WRITTEN = f"{UNFINISHED}/written.json"


def _listed(path: Path) -> set[str] | None:
    """The files that a manifest lists, or None if it is damaged."""
    if not path.exists():
        return set()
    try:
        content, faults = stored.read_sealed(path)
    except InputError:
        return None
    if faults or not isinstance(files := content.get("files"), dict | list):
        return None
    return {name for name in map(str, files) if re.fullmatch(_OUR_NAMES, name)}


def _written(folder: Path) -> set[str]:
    """What builds wrote there. Only if their list is damaged do the files' names decide."""
    lists = [_listed(folder / name) for name in (MANIFEST, _WRITTEN)]
    known = set(named_like(folder, _OUR_NAMES)) if None in lists else set()
    return known.union(*filter(None, lists))


def strays(folder: Path) -> list[str]:
    """Files that no build wrote, and that would be read as part of any dataset there."""
    tables = named_like(folder, r"(data|meta/episodes)/[^/]+/[^./][^/]*\.parquet")
    return sorted(set(tables) - _written(folder))


def publish(whole: Path, folder: Path) -> None:
    """Move the files from `whole` into place. After a kill, this carries on where it stopped."""
    old, new = _written(folder), set(stored.read_sealed(whole / MANIFEST)[0]["files"])
    waiting = {name for name in new if (whole / name).exists()}
    for name in sorted(waiting - old):
        if os.path.lexists(folder / name):
            raise InputError(
                f"The new dataset needs the name of {folder / name}, which no build wrote. Move "
                "that file, and run the same build again."
            )
    stored.write_sealed(folder / _WRITTEN, {"files": sorted(old | new)})
    (folder / MANIFEST).unlink(missing_ok=True)
    replaced = old - (new - waiting)
    remove_files(folder, sorted(replaced, key=lambda name: name != names.INFO))
    for name in _ENTRIES:
        if (whole / name).exists():
            move_into(whole / name, folder / name, last=Path(names.INFO).name)
