"""Builds the modules that a checkpoint's config describes, from a fixed list of classes.

Upstream hands the config to Hydra, which calls whatever function the file names.
"""

import functools
from collections.abc import Callable
from typing import Any

from wamprobe_jax.bridges.pytorch.exchange import torch
from wamprobe_jax.bridges.stable_worldmodel.upstream import EXTRA, upstream
from wamprobe_jax.core.errors import InputError, require, unknown_name
from wamprobe_jax.core.limits import MAX_NESTING

__all__ = ["Settings", "build", "upstream"]

_VIT_WIDTH_DEPTH_HEADS = {
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
}
# Others, such as the attention's implementation, can make transformers download code.
_VIT_SETTINGS = (
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "hidden_dropout_prob",
    "attention_probs_dropout_prob",
    "layer_norm_eps",
    "qkv_bias",
)


class Settings(dict[str, Any]):
    """A config as upstream reads it: by attribute, by key and with `get`."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"the config has no {key}")
        return Settings(self[key]) if isinstance(self[key], dict) else self[key]


def _vit(
    size: str = "tiny",
    patch_size: int = 16,
    image_size: int = 224,
    pretrained: bool = False,
    use_mask_token: bool = True,
    **settings: Any,
) -> Any:
    """The ViT that stable-pretraining's `vit_hf` builds, without that package."""
    if size not in _VIT_WIDTH_DEPTH_HEADS:
        raise unknown_name("ViT size", size, _VIT_WIDTH_DEPTH_HEADS)
    if pretrained:
        raise InputError("Set the encoder's `pretrained` to false: the checkpoint has its weights.")
    for key in settings:
        if key not in _VIT_SETTINGS:
            raise unknown_name("ViT setting", key, _VIT_SETTINGS)
    width, depth, heads = _VIT_WIDTH_DEPTH_HEADS[size]
    sizes = dict(zip(_VIT_SETTINGS, (width, depth, heads, 4 * width), strict=False))
    transformers = require("transformers", extra=EXTRA)
    config = transformers.ViTConfig(
        image_size=image_size, patch_size=patch_size, **sizes | settings
    )
    return transformers.ViTModel(config, add_pooling_layer=False, use_mask_token=use_mask_token)


_TORCH_CLASSES = ("BatchNorm1d", "LayerNorm", "Identity", "GELU", "ReLU", "SiLU")
_LEWM_CLASSES = ("LeWM", "lewm.LeWM", "module.Predictor", "module.Embedder", "module.MLP")
_OTHERS = {
    "stable_pretraining.backbone.utils.vit_hf": _vit,
    **{f"torch.nn.{name}": getattr(torch.nn, name) for name in _TORCH_CLASSES},
}
TARGETS = (*(f"stable_worldmodel.wm.lewm.{name}" for name in _LEWM_CLASSES), *_OTHERS)

# le-wm's own files define the same networks, with the same names for their weights.
_LE_WM = {
    "jepa.JEPA": "LeWM",
    "module.ARPredictor": "module.Predictor",
    "module.Embedder": "module.Embedder",
    "module.MLP": "module.MLP",
}


def _constructor(target: Any) -> Callable[..., Any]:
    """The class or function that a `_target_` names, if it is among those allowed."""
    if isinstance(target, str) and target in _LE_WM:
        target = f"stable_worldmodel.wm.lewm.{_LE_WM[target]}"
    if target not in TARGETS:
        raise InputError(
            f"The config names {target!r}, and a checkpoint may not run code. It may name "
            f"{', '.join([*TARGETS, *_LE_WM])}. Build any other model yourself, and use "
            "wp.from_torch."
        )
    if target in _OTHERS:
        return _OTHERS[target]
    module, _, name = target.removeprefix("stable_worldmodel.").rpartition(".")
    return getattr(upstream(module), name)


def build(config: Any, depth: int = 0) -> Any:
    """The object that a config in Hydra's `_target_` form describes.

    >>> build({"_target_": "torch.nn.LayerNorm", "_partial_": True})(4).normalized_shape
    (4,)
    """
    if depth > MAX_NESTING:
        raise InputError(f"The config nests deeper than {MAX_NESTING} levels.")
    if not isinstance(config, dict) or "_target_" not in config:
        return config
    constructor = _constructor(config["_target_"])
    directions = ("_target_", "_partial_", "_recursive_", "_convert_")
    arguments = {key: build(v, depth + 1) for key, v in config.items() if key not in directions}
    call = functools.partial(constructor, **arguments)
    return call if config.get("_partial_") else call()
