"""What `doctor` says of the devices."""

import os
import re
from pathlib import Path

from wamprobe_jax.core.errors import WamprobeError
from wamprobe_jax.placement import devices

# What each driver makes once it has a card: on Linux, in a container, for ROCm, and under WSL.
_GPU_FILES = {
    "dev/nvidia0": "NVIDIA",
    "dev/nvidiactl": "NVIDIA",
    "dev/kfd": "AMD",
    "usr/lib/wsl/lib/libcuda.so.1": "NVIDIA",
}
_LEAST_DRIVER = 580
"""For CUDA 13, which the `cuda` extra installs."""
_REMEDIES = {
    "NVIDIA": 'In the wamprobe-jax checkout, run: pip install ".[cuda]"',
    "AMD": "Install JAX's ROCm plugin.",
}
ROOT = Path("/")


def _old_driver() -> str | None:
    """What to do, if NVIDIA's driver is too old for the `cuda` extra."""
    try:
        described = (ROOT / "proc/driver/nvidia/version").read_text(errors="replace")
    except OSError:
        return None
    version = re.match(r"NVRM version:.*?\s((\d+)\.[\d.]+)", described)
    if version is None or int(version[2]) >= _LEAST_DRIVER:
        return None
    return (
        f"The NVIDIA driver is {version[1]}, and the cuda extra needs {_LEAST_DRIVER} or later. "
        'Update the driver, or install "jax[cuda12]" in place of that extra.'
    )


def describe() -> list[str]:
    """A line for each device that a run would use."""
    try:
        local_devices = devices()
    except RuntimeError as error:
        raise WamprobeError(f"JAX cannot start. {_old_driver() or error}") from error
    lines = []
    for device in local_devices:
        limit = (device.memory_stats() or {}).get("bytes_limit")
        memory = f", {limit / 2**30:.1f} GiB for JAX" if limit else ""
        lines.append(f"  device {device.id}: {device.device_kind}{memory}")
    return lines


def unused_accelerator() -> str | None:
    """What to do, if this machine has a GPU and JAX is on the CPU."""
    makers = [maker for name, maker in _GPU_FILES.items() if (ROOT / name).exists()]
    if not makers or devices()[0].platform != "cpu":
        return None
    remedy = _old_driver() or _REMEDIES[makers[0]]
    for name, hiding in (("JAX_PLATFORMS", ("cpu",)), ("CUDA_VISIBLE_DEVICES", ("", "-1"))):
        if os.environ.get(name) in hiding:
            remedy = f"{name}={os.environ[name]!r} hides it."
    return f"This machine has an {makers[0]} GPU, but JAX is on the CPU. {remedy}"
