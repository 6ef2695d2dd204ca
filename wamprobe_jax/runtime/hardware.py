"""What `doctor` says of the devices."""

import os
from pathlib import Path

from wamprobe_jax.placement import devices

# What each driver makes once it has a card: on Linux, in a container, and for AMD's ROCm.
_GPU_FILES = {"nvidia0": "NVIDIA", "nvidiactl": "NVIDIA", "kfd": "AMD"}
_WSL_DRIVER = "usr/lib/wsl/lib/libcuda.so.1"
_REMEDIES = {
    "NVIDIA": 'In the wamprobe-jax checkout, run: pip install ".[cuda]"',
    "AMD": "Install JAX's ROCm plugin.",
}
ROOT = Path("/")


def describe() -> list[str]:
    """A line for each device that a run would use."""
    lines = []
    for device in devices():
        limit = (device.memory_stats() or {}).get("bytes_limit")
        memory = f", {limit / 2**30:.1f} GiB for JAX" if limit else ""
        lines.append(f"  device {device.id}: {device.device_kind}{memory}")
    return lines


def unused_accelerator() -> str | None:
    """What to do, if this machine has a GPU and JAX is on the CPU."""
    makers = [maker for name, maker in _GPU_FILES.items() if (ROOT / "dev" / name).exists()]
    makers += ["NVIDIA"] * (ROOT / _WSL_DRIVER).exists()
    if not makers or devices()[0].platform != "cpu":
        return None
    remedy = _REMEDIES[makers[0]]
    for name, hiding in (("JAX_PLATFORMS", ("cpu",)), ("CUDA_VISIBLE_DEVICES", ("", "-1"))):
        if os.environ.get(name) in hiding:
            remedy = f"{name}={os.environ[name]!r} hides it."
    return f"This machine has an {makers[0]} GPU, but JAX is on the CPU. {remedy}"
