"""Architectures by name."""

from collections.abc import Mapping
from typing import Any

from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.models.learned.base import Architecture
from wamprobe_jax.models.learned.d3pm import D3pm
from wamprobe_jax.models.learned.maskgit import MaskGit
from wamprobe_jax.models.learned.mlp import MlpEnsemble
from wamprobe_jax.models.learned.rssm import Rssm
from wamprobe_jax.models.learned.transformer import Transformer
from wamprobe_jax.models.learned.video import VideoPredictor
from wamprobe_jax.storage.documents import checked

_KINDS: tuple[type[Architecture], ...] = (
    MlpEnsemble,
    Rssm,
    Transformer,
    D3pm,
    MaskGit,
    VideoPredictor,
)
ARCHITECTURES = {kind.name: kind for kind in _KINDS}


def build(name: str, options: Mapping[str, Any]) -> Architecture:
    """The named architecture with these settings.

    >>> build("mlp", {"unroll": 1})
    MlpEnsemble(width=64, depth=2, members=4, unroll=1)
    """
    if name not in ARCHITECTURES:
        raise unknown_name("architecture", name, ARCHITECTURES)
    return checked(ARCHITECTURES[name], dict(options), f"The options of {name}")
