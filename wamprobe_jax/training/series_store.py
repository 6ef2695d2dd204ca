"""Keeps the models of a finished training series, so that a stopped study need not train again."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

from wamprobe_jax.core import recheck
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.models.learned import checkpoint
from wamprobe_jax.models.learned.model import VERSION, LearnedModel
from wamprobe_jax.storage.sealed import read_sealed, write_sealed
from wamprobe_jax.training.folder import Recipe

log = logging.getLogger(__name__)
Series = dict[int, LearnedModel]
_FINISHED = "series.json"


def _read(
    folder: Path, name: str, counts: list[int], data_sketch: list[list[float]]
) -> Series | None:
    if not (folder / _FINISHED).exists():
        return None
    try:
        stored = read_sealed(folder / _FINISHED, version=VERSION)[0]
        series = {count: checkpoint.load(folder / str(count)) for count in counts}
    except InputError:
        log.warning("The stored training of %s is damaged. It is trained again.", name)
        return None
    if recheck.sketches_differ(stored.get("data_sketch", []), data_sketch):
        log.warning("The stored training of %s is stale, and is dropped: its data differs.", name)
        return None
    recheck.announce(f"Reused the training of {name}. Its data still comes out the same.")
    return series


def stored_series(
    root: Path,
    recipe: Recipe,
    counts: list[int],
    data_sketch: list[list[float]],
    train: Callable[[], Series],
) -> Series:
    """The models at these step counts: from a folder of ours under `root`, or else from `train`."""
    folder = root / digest([recipe, counts])[:16]
    if (series := _read(folder, recipe["name"], counts, data_sketch)) is None:
        shutil.rmtree(folder, ignore_errors=True)
        series = train()
        for count, model in series.items():
            checkpoint.save(model, folder / str(count))
        write_sealed(folder / _FINISHED, {"data_sketch": data_sketch}, version=VERSION)
    return series
