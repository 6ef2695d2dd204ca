"""Finds a config and its weights, in a folder or on the hub, and reads them as data."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wamprobe_jax.bridges.pytorch.exchange import torch
from wamprobe_jax.bridges.stable_worldmodel.upstream import EXTRA
from wamprobe_jax.bridges.weights import load_whole, read_tensors
from wamprobe_jax.core.errors import InputError, require
from wamprobe_jax.core.limits import MAX_TEXT_FILE_BYTES
from wamprobe_jax.core.paths import expanded
from wamprobe_jax.storage.documents import read_yaml

_RESAVE = (
    "A pickled model runs code when it is opened. If you trust it, load it yourself and save it "
    "with stable_worldmodel.wm.utils.save_pretrained."
)
# transformers 5 renamed a ViT's weights.
_VIT_NAMES = {
    r"\.encoder\.layer\.(\d+)\.": r".layers.\1.",
    r"\.attention\.attention\.(q|k|v)(uery|ey|alue)\.": r".attention.\1_proj.",
    r"\.attention\.output\.dense\.": ".attention.o_proj.",
    r"\.intermediate\.dense\.": ".mlp.fc1.",
    r"\.output\.dense\.": ".mlp.fc2.",
}


def _download(hub_name: str, file: str, revision: str | None) -> Path:
    hub = require("huggingface_hub", extra=EXTRA)
    try:
        return Path(hub.hf_hub_download(hub_name, file, revision=revision))
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot download {file} of {hub_name}: {reason}") from error


def _only_weights(path: Path) -> Path:
    """The `.pt` file at `path`, or the only one in that folder."""
    if not path.exists():
        raise InputError(f"There is no checkpoint at {path}. For the hub, give hub_name.")
    files = sorted(path.glob("*.pt")) if path.is_dir() else [path]
    if len(files) > 1:
        names = ", ".join(file.name for file in files[:5])
        raise InputError(f"{path} holds several checkpoints, such as {names}. Name one file.")
    if not files or files[0].suffix != ".pt":
        raise InputError(f"{path} is not a .pt file of weights, nor a folder with one. {_RESAVE}")
    return files[0]


def _read_config(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_TEXT_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_TEXT_FILE_BYTES:,} bytes")
        config = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {path}, which describes the model: {reason}.") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return config


def value_at(config: Any, *keys: str) -> Any:
    """The value under these nested keys, or None."""
    for key in keys:
        config = config.get(key) if isinstance(config, dict) else None
    return config


def _current_name(key: str) -> str:
    """A weight's key as transformers 5 spells it."""
    for old, new in _VIT_NAMES.items():
        key = re.sub(old, new, key)
    return key


@dataclass(frozen=True)
class Checkpoint:
    """A model's config, and where its weights are.

    Opening one reads only its config. `hub_name` is set if the weights are yet to be fetched.
    """

    config: dict[str, Any]
    config_file: Path
    weights_file: Path
    hub_name: str | None = None

    @classmethod
    def open(
        cls, path: str | Path | None, hub_name: str | None, revision: str | None
    ) -> "Checkpoint":
        """Find a checkpoint at a path or on the hub, and read its config."""
        if hub_name is not None and path is None:
            file = _download(hub_name, "config.json", revision)
            return cls(_read_config(file), file, file.with_name("weights.pt"), hub_name)
        if path is None or hub_name is not None or revision is not None:
            raise InputError("Give either checkpoint_path, or hub_name with an optional revision.")
        weights = _only_weights(expanded(path))
        file = weights.with_name("config.json")
        # A trainer's whole config.
        if not file.exists() and (whole := weights.with_name("config.yaml")).exists():
            return cls(read_yaml(whole), whole, weights)
        if not file.exists():
            raise InputError(
                f"Cannot read {file}, which describes the model: neither it nor a config.yaml is "
                f"there. {_RESAVE}"
            )
        return cls(_read_config(file), file, weights)

    def size(self, *keys: str) -> int:
        """The positive whole number at these keys of the config."""
        value = value_at(self.config, *keys)
        if not isinstance(value, int) or isinstance(value, bool) or value < 1:
            raise InputError(
                f"{self.config_file} must give {'.'.join(keys)} as a positive whole number, "
                f"not {value!r}. Is it a checkpoint of this kind of model?"
            )
        return value

    def weights(self) -> Path:
        """The file of weights, downloaded if need be."""
        if self.hub_name is None:
            return self.weights_file
        # The hub's cache names a folder for its commit, so both files come from the same one.
        return _download(self.hub_name, self.weights_file.name, self.weights_file.parent.name)

    def load_into(self, module: Any) -> None:
        """Load the weights into a module. All must be there, in their shapes, and no others."""
        saved = read_tensors(file := self.weights())
        if not all(map(torch.is_tensor, saved.values())):
            raise InputError(f"{file} must hold a model's state_dict, and nothing around it.")
        names = {_current_name(key): key for key in module.state_dict()}
        renamed = {names.get(_current_name(str(key)), key): value for key, value in saved.items()}
        load_whole(module, renamed, file)
