"""Reads a LeWM config in each form that upstream writes, and what it tells of the training.

| Written by | `config.json` holds |
|---|---|
| The hub's repositories | The model |
| stable-worldmodel's trainer | The whole training, with the model under `model` |
| le-wm's trainer | The model, under le-wm's own class names |

Both trainers also write the whole training as `config.yaml`, with its `${...}` unresolved.
"""

import dataclasses
import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

from wamprobe_jax.bridges.stable_worldmodel.checkpoint import Checkpoint, value_at
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import MAX_NESTING
from wamprobe_jax.core.paths import expanded
from wamprobe_jax.storage.documents import read_yaml

log = logging.getLogger(__name__)
_LEWM = "stable_worldmodel.wm.lewm"
_MLP = {
    "_target_": f"{_LEWM}.module.MLP",
    "norm_fn": {"_target_": "torch.nn.BatchNorm1d", "_partial_": True},
}
# What le-wm's README builds from a config that gives only sizes.
_USUAL_PARTS: dict[str, dict[str, Any]] = {
    "encoder": {"_target_": "stable_pretraining.backbone.utils.vit_hf", "use_mask_token": False},
    "predictor": {"_target_": f"{_LEWM}.module.Predictor"},
    "action_encoder": {"_target_": f"{_LEWM}.module.Embedder"},
    "projector": _MLP,
    "pred_proj": _MLP,
}


class Training(NamedTuple):
    """What a config says of the training."""

    checkpoint: Checkpoint
    """With the model's own config."""
    dataset: str | None
    """As the trainer was given it."""
    frame_skip: Any


def last_epoch(path: str | Path) -> Path:
    """The newest weights of a folder in which a trainer saved every epoch's, or else `path`."""
    folder = expanded(path)
    files = list(folder.glob("*.pt")) if folder.is_dir() else []
    epochs = [re.fullmatch(r"weights_epoch_(\d+)\.pt", file.name) for file in files]
    if len(files) < 2 or not all(epochs):
        return folder
    newest = max(filter(None, epochs), key=lambda epoch: int(epoch[1]))[0]
    log.warning("%s holds %d epochs. The last is scored: %s.", folder, len(files), newest)
    return folder / newest


def _resolved(value: Any, whole: dict[str, Any], file: Path, depth: int = 0) -> Any:
    """The value with each `${key.key}` looked up. OmegaConf's resolvers never run."""
    if depth > MAX_NESTING:
        raise InputError(f"{file} nests or refers deeper than {MAX_NESTING} levels.")
    if isinstance(value, dict):
        return {key: _resolved(item, whole, file, depth + 1) for key, item in value.items()}
    if not isinstance(value, str) or "${" not in value:
        return value
    keys = re.fullmatch(r"\$\{([\w.]+)\}", value)
    target = keys and value_at(whole, *keys[1].split("."))
    if not isinstance(target, int | float | str):
        raise InputError(f"{file} has {value!r:.80}, which is no plain value of that file.")
    return _resolved(target, whole, file, depth + 1)


def _with_classes(model: dict[str, Any]) -> dict[str, Any]:
    """The model's config, with upstream's usual class for each part that names none."""
    parts = {
        name: usual | part
        for name, usual in _USUAL_PARTS.items()
        if isinstance(part := model.get(name), dict) and "_target_" not in part
    }
    return {"_target_": f"{_LEWM}.LeWM", **model, **parts}


def read_training(checkpoint: Checkpoint) -> Training:
    """Read a config in any of the forms above."""
    whole, file = checkpoint.config, checkpoint.config_file
    is_nested = isinstance(whole.get("model"), dict) and "encoder" not in whole
    model = _with_classes(_resolved(whole["model"] if is_nested else whole, whole, file))
    if not is_nested and not checkpoint.hub_name and file.with_name("config.yaml").is_file():
        whole = read_yaml(file.with_name("config.yaml"))
    name, skip = (value_at(whole, "data", "dataset", key) for key in ("name", "frameskip"))
    return Training(
        dataclasses.replace(checkpoint, config=model),
        name if isinstance(name, str) else None,
        _resolved(skip, whole, file),
    )
