"""The keys and shapes of the published files, and reading them as NumPy arrays."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.bridges.weights import read_tensors, refuse_misfit
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.paths import expanded

OBSERVATIONS, LEGS, CHOICES = 8, 2, 4
MEMORY, LATENT, WIDTH = 256, 16, 256
Shapes = dict[str, tuple[int, ...]]


def _linear(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def _network(name: str, inputs: int, outputs: int | None = None) -> Shapes:
    """Two blocks of linear, layer norm and SiLU, and with `outputs` one more linear layer."""
    norms: Shapes = {f"{name}.{n}.{part}": (WIDTH,) for n in (1, 4) for part in ("weight", "bias")}
    blocks = _linear(f"{name}.0", inputs, WIDTH) | _linear(f"{name}.3", WIDTH, WIDTH) | norms
    return blocks | (_linear(f"{name}.6", WIDTH, outputs) if outputs else {})


WORLD_MODEL: Shapes = {
    "rssm.gru.weight_ih": (3 * MEMORY, LATENT + CHOICES),
    "rssm.gru.weight_hh": (3 * MEMORY, MEMORY),
    "rssm.gru.bias_ih": (3 * MEMORY,),
    "rssm.gru.bias_hh": (3 * MEMORY,),
    **_network("rssm.obs_encoder", OBSERVATIONS),
    **_network("rssm.prior_net", MEMORY, 2 * LATENT),
    **_network("rssm.post_net", MEMORY + WIDTH, 2 * LATENT),
    **_network("decoder_backbone", MEMORY + LATENT),
    **_linear("physics_head", WIDTH, OBSERVATIONS - LEGS),
    **_linear("contact_head", WIDTH, LEGS),
    **_linear("done_head", WIDTH, 1),
    **_network("reward_head", MEMORY + LATENT, 1),
}
ACTOR: Shapes = {
    **_linear("net.0", OBSERVATIONS, WIDTH),
    **_linear("net.2", WIDTH, WIDTH),
    **_linear("net.4", WIDTH, WIDTH),
    **_linear("net.6", WIDTH, CHOICES),
}
_FILES = (
    (WORLD_MODEL, "a world model, which is the checkpoint_path of lander-rssm"),
    (ACTOR, "the model-free actor, which is given as --policy lander-actor:FILE"),
)


def checkpoint_file(given: Any, what: str) -> Path:
    """The path that the user gave for `what`, which must be that of a file."""
    if not isinstance(given, str | Path) or not str(given):
        raise InputError(f"{what} needs the path of a checkpoint, not {given!r}.")
    path = Path(expanded(str(given)))
    if not path.is_file():
        raise InputError(f"{what} needs a checkpoint file, and there is none at {path}.")
    return path


def read_weights(path: Path, shapes: Shapes, remedy: str) -> dict[str, np.ndarray]:
    """Read a checkpoint as float32 arrays, which must have exactly these keys and shapes."""
    tensors = read_tensors(path)
    if isinstance(tensors.get("state_dict"), Mapping):
        tensors = tensors["state_dict"]
    for other, what in _FILES:
        if other != shapes and tensors.keys() == other.keys():
            raise InputError(f"{path} holds {what}. {remedy}")
    refuse_misfit(tensors, shapes, path, remedy=remedy)
    for name, tensor in tensors.items():
        if not tensor.is_floating_point() or not tensor.isfinite().all():
            raise InputError(f"{name} in {path} must hold finite floats.")
    return {name: tensors[name].detach().float().numpy() for name in shapes}
