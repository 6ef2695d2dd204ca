"""What a run records of its software and its devices."""

import contextlib
import datetime
import json
import platform
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import wamprobe_jax
from wamprobe_jax.placement import devices
from wamprobe_jax.storage.metadata_types import RunMetadata, Software

_RECORDED = ("jax", "jaxlib", "numpy", "torch", "mujoco")


def _commit() -> str | None:
    """Our commit: that of the checkout, or the one that pip recorded for a git URL."""
    checkout = Path(wamprobe_jax.__file__).parent.parent
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if (checkout / ".git").exists() and (checkout / "hatch_build.py").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(
                command, cwd=checkout, text=True, timeout=10, stderr=subprocess.DEVNULL
            ).strip()
    with contextlib.suppress(metadata.PackageNotFoundError, KeyError):
        origin = metadata.distribution("wamprobe-jax").read_text("direct_url.json")
        return json.loads(origin or "{}")["vcs_info"]["commit_id"]
    return None


def software() -> Software:
    """The versions of this package, Python and the loaded libraries, and the devices."""
    device = devices()[0]
    return {
        "version": wamprobe_jax.__version__,
        "commit": _commit(),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "libraries": {n: str(sys.modules[n].__version__) for n in _RECORDED if sys.modules.get(n)},
        "backend": device.platform,
        "devices": [device.device_kind for device in devices()],
        "driver": device.client.platform_version,
    }


def at_start() -> RunMetadata:
    """The time, and the software, as every kind of run records them."""
    now = datetime.datetime.now(datetime.UTC)
    return {"started": now.isoformat(timespec="seconds"), **software()}


def environment() -> str:
    """Every installed package, as `name==version` lines."""
    folders = (path for entry in sys.path for path in Path(entry).glob("*.dist-info"))
    return "".join(sorted({f"{path.stem.replace('-', '==', 1)}\n" for path in folders}))
