"""The output folder of a training: whose it is, and that only one process writes to it."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.models.learned.checkpoint import MANIFEST, RECIPE, WEIGHTS
from wamprobe_jax.models.learned.model import VERSION
from wamprobe_jax.storage.atomic import write_json
from wamprobe_jax.storage.documents import read_json
from wamprobe_jax.storage.locks import locked

RESUME = "resume"
_REMEDY = "Choose another --output, or add --overwrite."


def _recipe_in(folder: Path) -> dict[str, Any] | None:
    """Other projects have a `training.json` beside `weights/` too, which must not be deleted."""
    if not (folder / RECIPE).exists():
        return None
    try:
        found = read_json(folder / RECIPE, version=VERSION)
    except InputError as error:
        raise InputError(f"{error} Choose an empty folder.") from None
    return found if {"architecture", "hide_action", "data"} <= found.keys() else None


def _refuse_another(folder: Path, found: dict[str, Any], recipe: dict[str, Any]) -> None:
    for key, value in recipe.items():
        if found.get(key) != value:
            raise InputError(
                f"{folder} holds another training: its {key} is {found.get(key)}, not {value}. "
                + _REMEDY
            )


@contextlib.contextmanager
def claimed(folder: Path, recipe: dict[str, Any], *, overwrite: bool) -> Iterator[None]:
    """Hold a folder that is empty, or has this very training, finished or not."""
    recipe = {"schema_version": VERSION, **plain(recipe)}
    if folder.exists() and not folder.is_dir():
        raise InputError(f"The output {folder} is a file, not a folder.")
    if not _recipe_in(folder) and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files than a training's. Choose an empty folder.")
    with locked(folder, "training"):
        if overwrite:
            (folder / MANIFEST).unlink(missing_ok=True)
            for path in (folder / WEIGHTS, folder / RESUME):
                if path.exists():
                    shutil.rmtree(path)
        elif found := _recipe_in(folder):
            _refuse_another(folder, found, recipe)
        write_json(folder / RECIPE, recipe)
        yield
