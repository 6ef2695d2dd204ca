"""Settings of JAX and of the allocator, for the command's own process."""

import atexit
import contextlib
import ctypes
import gc
import os
import sys
import warnings

from wamprobe_jax.core.caches import cache_folder

# M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_MALLOC_OPTIONS = {-1: 2**28, -2: 2**26, -3: 2**25}


def configure_jax() -> None:
    """Settings for the command's own process. The library changes none, and the user's win."""
    if "jax" in sys.modules:
        return
    # Small runs spend most of their time tracing and compiling.
    with contextlib.suppress(OSError):
        (folder := cache_folder("compiled")).mkdir(parents=True, exist_ok=True)
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # A run needs no such cache, and a full disk would bring this warning for each program.
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache entry")
    os.environ.setdefault("WAMPROBE_TRACES", str(cache_folder("traces")))
    sys.unraisablehook = _unless_repeated
    _reuse_memory()
    # Importing and tracing make millions of lasting objects, which the collector would search over
    # and over, and once more at the exit.
    gc.set_threshold(20_000, 20, 100)
    atexit.register(gc.freeze)
    # Otherwise JAX takes most of a GPU at once, and starves a PyTorch model.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _unless_repeated(ignored: "sys.UnraisableHookArgs") -> None:
    """Report an unraisable error, unless it only repeats another.

    After Orbax fails on one array of a checkpoint, each of the others reports a closed loop.
    """
    if str(ignored.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(ignored)


def _reuse_memory() -> None:
    """Make the allocator keep freed memory.

    glibc would hand each chunk's arrays back to the system, and fault them in again.
    """
    if sys.platform == "linux" and (tune := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, size in _MALLOC_OPTIONS.items():
            tune(option, size)
