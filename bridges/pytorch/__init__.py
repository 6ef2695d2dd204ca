"""PyTorch modules as models, and arrays between the two libraries. It also runs without JAX."""

from wamprobe_jax.bridges.pytorch.exchange import share_gpu, to_jax, to_numpy, to_torch
from wamprobe_jax.bridges.pytorch.fingerprints import tensors_digest
from wamprobe_jax.bridges.pytorch.wrapper import from_torch

__all__ = ["from_torch", "share_gpu", "tensors_digest", "to_jax", "to_numpy", "to_torch"]
