"""The precision of float32 products, which PyTorch holds for the whole process."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from wamprobe_jax.bridges.pytorch.exchange import torch

_lock = threading.Lock()
_open_blocks = 0
_restore = contextlib.ExitStack()


def _operations() -> dict[str, Any]:
    """What has an `fp32_precision` of its own, from PyTorch 2.9 on."""
    backends = torch.backends
    if not hasattr(backends, "fp32_precision"):
        return {}
    return {
        "torch_cuda_matmul": backends.cuda.matmul,
        "torch_cpu_matmul": backends.mkldnn.matmul,
        "torch_cudnn_conv": backends.cudnn.conv,
        "torch_cudnn_rnn": backends.cudnn.rnn,
    }


def torch_settings() -> dict[str, str]:
    """The precision of products, and of cuDNN's convolutions."""
    try:
        cudnn = "high" if torch.backends.cudnn.allow_tf32 else "highest"
        return {"torch": torch.get_float32_matmul_precision(), "torch_cudnn": cudnn}
    except RuntimeError:  # They cannot be read once an operation has been given its own.
        return {name: operation.fp32_precision for name, operation in _operations().items()}


def _save_settings() -> None:
    # The general settings overwrite the operations' own, which are therefore restored last.
    for operation in _operations().values():
        _restore.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
    settings = torch_settings()
    _restore.callback(_set, settings.get("torch", "highest"), settings.get("torch_cudnn", "high"))


def _set(matmul: str, cudnn: str) -> None:
    torch.set_float32_matmul_precision(matmul)
    torch.backends.cudnn.allow_tf32 = cudnn != "highest"


@contextlib.contextmanager
def torch_precision(precision: str) -> Iterator[None]:
    """Set the precision. The last thread to leave restores what the first one found."""
    global _open_blocks
    with _lock:
        if not _open_blocks:
            _save_settings()
        _set(precision, precision)
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                _restore.close()
