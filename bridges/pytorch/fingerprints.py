"""Hashes of what decides a module's answers."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wamprobe_jax.bridges.pytorch.exchange import torch
from wamprobe_jax.bridges.pytorch.runtime import submodules
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.user_code import source_digest


def tensors_digest(tensors: Mapping[str, Any]) -> str:
    """A hash of the names, shapes, types and values of tensors, such as a `state_dict`."""
    summary = hashlib.sha256()
    for name, tensor in tensors.items():
        summary.update(f"{name} {tuple(tensor.shape)} {tensor.dtype}".encode())
        parts = [tensor.detach().cpu()]
        if tensor.layout != torch.strided:
            sparse = parts[0].to_sparse_coo().coalesce()
            parts = [sparse.indices(), sparse.values()]
        for part in parts:
            summary.update(part.contiguous().flatten().view(torch.uint8).numpy())
    return summary.hexdigest()


def _settings(value: Any, depth: int = 0) -> Any:
    """The numbers, text and arrays in an attribute, as data to hash."""
    if torch.is_tensor(value):
        return tensors_digest({"": value})
    if isinstance(value, np.ndarray | np.generic):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, Mapping) and depth < 4:
        return [[str(key), _settings(item, depth + 1)] for key, item in value.items()]
    if isinstance(value, list | tuple) and depth < 4:
        return [_settings(item, depth + 1) for item in value]
    return repr(value) if isinstance(value, int | float | str | None) else type(value).__name__


def modules_digest(callables: Sequence[Any], answers: Any) -> str | None:
    """A hash of the weights, the plain attributes, the user's source and some answers.

    None if the source is not in a file, as in a notebook.
    """
    parts = submodules(callables)
    functions = [function for function in callables if not isinstance(function, torch.nn.Module)]
    source = source_digest([*map(type, parts), *functions])
    inherited = vars(torch.nn.Module()).keys() - {"_parameters", "_buffers"}
    settings = [
        [
            type(part).__name__,
            {k: _settings(v) for k, v in vars(part).items() if k not in inherited},
        ]
        for part in parts
    ]
    return source and digest([source, settings, _settings(answers)])
