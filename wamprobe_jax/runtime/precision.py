"""The precision of a model's float32 matrix products and convolutions, in JAX and in PyTorch."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any, cast

import jax

from wamprobe_jax.runtime.config import Precision

_IN_JAX = {"highest": "highest", "high": "high", "medium": "bfloat16"}


@contextlib.contextmanager
def matmul_precision(precision: Precision | None) -> Iterator[None]:
    """Multiply at this precision inside the block. None changes nothing.

    JAX's setting belongs to a thread, and is read while tracing. So enter the block in the thread
    that calls the model, or inside the function that is traced. Several threads may be in it.
    """
    with contextlib.ExitStack() as stack:
        if precision is not None:
            stack.enter_context(jax.default_matmul_precision(_IN_JAX[precision]))
            # It need not be loaded yet: a model may import it in its first call.
            if importlib.util.find_spec("torch"):
                from wamprobe_jax.bridges.pytorch.precision import torch_precision

                stack.enter_context(torch_precision(precision))
        yield


def precision_in_force(precision: Precision | None) -> dict[str, str]:
    """The libraries' own settings during a model's call, for a run's metadata."""
    with matmul_precision(precision):
        settings = {"jax": cast(Any, jax.config).jax_default_matmul_precision or "default"}
        if sys.modules.get("torch"):
            from wamprobe_jax.bridges.pytorch.precision import torch_settings

            settings |= torch_settings()
    return settings
