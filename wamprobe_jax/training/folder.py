"""The output folder of a training: whose it is, and what `--overwrite` removes."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.models.learned.checkpoint import MANIFEST, RECIPE, WEIGHTS
from wamprobe_jax.models.learned.model import VERSION
from wamprobe_jax.models.learned.trees import remove_tree
from wamprobe_jax.runtime.claims import Conflict, claim
from wamprobe_jax.storage.atomic import write_json
from wamprobe_jax.storage.documents import read_json
from wamprobe_jax.training.loop import remove_saved_steps

RESUME = "resume"


def _conflict(folder: Path, recipe: dict[str, Any]) -> Conflict | None:
    if not any(folder.glob("[!.]*")):
        return None
    try:
        found = read_json(folder / RECIPE, version=VERSION) if (folder / RECIPE).exists() else {}
    except InputError as error:
        return Conflict(f"holds a {RECIPE} that cannot be read ({error})", replaceable=False)
    # Other projects have a `training.json` beside `weights/` too, which must not be deleted.
    if not {"architecture", "hide_action", "data"} <= found.keys():
        return Conflict("holds other files than a training's", replaceable=False)
    for key, value in recipe.items():
        if found.get(key) != value:
            return Conflict(f"holds another training: its {key} is {found.get(key)}, not {value}")
    return None


@contextlib.contextmanager
def training_folder(folder: Path, recipe: dict[str, Any], *, overwrite: bool) -> Iterator[None]:
    """Hold a folder that is empty, or has this very training, finished or not."""
    recipe = {"schema_version": VERSION, **plain(recipe)}
    with claim(folder, "training", lambda: _conflict(folder, recipe), overwrite=overwrite):
        if overwrite:
            (folder / MANIFEST).unlink(missing_ok=True)
            remove_tree(folder / WEIGHTS)
            remove_saved_steps(folder / RESUME)
        write_json(folder / RECIPE, recipe)
        yield
