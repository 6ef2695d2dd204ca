"""The output folder of a training: whose it is, and what `--overwrite` removes."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict

from wamprobe_jax.core import recheck
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.models.learned.checkpoint import MANIFEST, RECIPE, WEIGHTS
from wamprobe_jax.models.learned.model import VERSION
from wamprobe_jax.models.learned.trees import remove_tree
from wamprobe_jax.runtime.claims import Conflict, claim
from wamprobe_jax.storage.atomic import write_json
from wamprobe_jax.storage.documents import read_json
from wamprobe_jax.training.loop import remove_saved_steps, saved_steps

log = logging.getLogger(__name__)
RESUME = "resume"


class Recipe(TypedDict):
    """The settings that decide a training's result, as `training.json` records them."""

    architecture: str
    options: dict[str, Any]
    hide_action: bool
    benchmark: str
    contexts: int
    data: str
    """The training split's identity."""
    steps: int
    max_seconds: float | None
    batch_size: int
    learning_rate: float
    seed: int
    name: str


def _conflict(folder: Path, recipe: Mapping[str, object]) -> Conflict | None:
    """What the folder holds, other than this very training."""
    if not any(folder.glob("[!.]*")):
        return None
    try:
        stored = read_json(folder / RECIPE, version=VERSION) if (folder / RECIPE).exists() else {}
    except InputError as error:
        return Conflict(f"holds a {RECIPE} that cannot be read ({error})", replaceable=False)
    # Other projects have a `training.json` beside `weights/` too, which must not be deleted.
    if not {"architecture", "hide_action", "data"} <= stored.keys():
        return Conflict("holds other files than a training's", replaceable=False)
    for key, value in recipe.items():
        if stored.get(key) != value:
            return Conflict(f"holds another training: its {key} is {stored.get(key)}, not {value}")
    return None


def _recheck(folder: Path, data_sketch: list[list[float]], *, repeats: bool) -> None:
    """Hold the folder's training against its live data. Only an unfinished one is ever dropped."""
    stored = read_json(folder / RECIPE, version=VERSION).get("data_sketch")
    is_same = stored is not None and not recheck.sketches_differ(stored, data_sketch)
    checked = "Its data still comes out the same."
    if (folder / MANIFEST).exists():
        if stored is None or not repeats:
            log.warning("%s is finished, on data that may since have changed.", folder)
        elif is_same:
            recheck.announce(f"{folder} is already trained. {checked}")
        else:
            raise InputError(
                f"{folder} was trained with these settings, but its benchmark gives other data "
                "now. Choose another --output, or add --overwrite."
            )
    elif saved_steps(folder / RESUME):
        if is_same:
            recheck.announce(f"Resumed the training in {folder}. {checked}")
        else:
            log.warning("The training in %s is stale, and starts again: its data differs.", folder)
            remove_saved_steps(folder / RESUME)


@contextlib.contextmanager
def training_folder(
    folder: Path,
    recipe: Recipe,
    data_sketch: list[list[float]],
    *,
    repeats: bool,
    overwrite: bool,
) -> Iterator[None]:
    """Hold a folder that is empty, or has this very training, finished or not.

    `data_sketch` is of the live data, and `repeats` says whether that is alike every time.
    """
    document = {"schema_version": VERSION, **plain(recipe)}
    with claim(folder, "training", lambda: _conflict(folder, document), overwrite=overwrite):
        if overwrite:
            (folder / MANIFEST).unlink(missing_ok=True)
            remove_tree(folder / WEIGHTS)
            remove_saved_steps(folder / RESUME)
        elif (folder / RECIPE).exists():
            _recheck(folder, data_sketch, repeats=repeats)
        if not (folder / MANIFEST).exists():
            write_json(folder / RECIPE, {**document, "data_sketch": data_sketch})
        yield
