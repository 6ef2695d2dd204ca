"""A trained model as a folder: `model.json`, and its arrays in `weights/`."""

from dataclasses import dataclass
from pathlib import Path

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.python_calls import python_call
from wamprobe_jax.models.learned.model import VERSION, Description, LearnedModel
from wamprobe_jax.models.learned.trees import read_tree, write_tree
from wamprobe_jax.storage.documents import checked
from wamprobe_jax.storage.sealed import read_sealed, write_sealed

MANIFEST, WEIGHTS, RECIPE = "model.json", "weights", "training.json"
_REMEDY = "Copy the checkpoint again, or train it again with --overwrite."


@dataclass(frozen=True)
class _Manifest:
    schema_version: int
    model: Description
    checkpoint_hash: str


def save(model: LearnedModel, folder: str | Path) -> None:
    """Write a trained model to a folder that holds none.

    The manifest is written last, so a folder that has one is whole.
    """
    folder = Path(folder)
    if (folder / MANIFEST).exists() or ((folder / WEIGHTS).exists() and not _is_training(folder)):
        raise InputError(f"{folder} already holds a model. Choose another folder.")
    write_tree(folder / WEIGHTS, {"domains": model.weights})
    checkpoint_hash = model.capabilities.provenance.checkpoint_hash
    content = {"model": model.description, "checkpoint_hash": checkpoint_hash}
    write_sealed(folder / MANIFEST, content, version=VERSION)


def _is_training(folder: Path) -> bool:
    return (folder / RECIPE).exists()


def _manifest(folder: Path) -> _Manifest:
    if not (folder / MANIFEST).exists():
        if _is_training(folder):
            raise InputError(
                f"The training in {folder} has not finished. The same `train` command resumes it."
            )
        raise InputError(
            f"{folder} is not a checkpoint from `wamprobe-jax train`: it has no {MANIFEST}."
        )
    data, faults = read_sealed(folder / MANIFEST, version=VERSION)
    if faults:
        raise InputError(f"{faults[0]} {_REMEDY}")
    return checked(_Manifest, data, folder / MANIFEST)


def describe(folder: Path) -> LearnedModel:
    """The model without its weights, which is enough to plan a run."""
    description = _manifest(Path(folder)).model
    return LearnedModel(description, [{} for _ in description.domains])


@python_call
def load(folder: str | Path) -> LearnedModel:
    """The model that `train` left in a folder, on whatever devices this process has."""
    manifest = _manifest(folder := Path(folder))
    model = LearnedModel(manifest.model, read_tree(folder / WEIGHTS, _REMEDY).get("domains", ()))
    if model.capabilities.provenance.checkpoint_hash != manifest.checkpoint_hash:
        raise InputError(f"{folder / WEIGHTS} is not what {MANIFEST} describes. {_REMEDY}")
    return model
