"""Counterfactual branches of any MJCF scene, on C MuJoCo, MJX or Warp.

See docs/reference/mujoco.md.
"""

import os
from typing import TYPE_CHECKING

from wamprobe_jax.core import lazy
from wamprobe_jax.core.errors import MissingExtraError, require

OPENGL_REMEDY = (
    "On Debian or Ubuntu, run: apt-get install libosmesa6 libegl1 libgl1. Then leave MUJOCO_GL "
    "unset, or set it to osmesa (software) or egl (GPU)."
)

try:
    require("mujoco", extra="mjx")
except (AttributeError, OSError, RuntimeError) as error:
    # Importing MuJoCo loads the OpenGL library that MUJOCO_GL names.
    if not os.environ.get("MUJOCO_GL"):
        raise
    raise MissingExtraError(
        f"MuJoCo cannot start with MUJOCO_GL={os.environ['MUJOCO_GL']} ({error}). {OPENGL_REMEDY}"
    ) from error

if TYPE_CHECKING:
    from wamprobe_jax.mjx_branches.benchmarks import built_in as built_in
    from wamprobe_jax.mjx_branches.benchmarks import mjcf as mjcf
else:
    __all__, __getattr__, __dir__ = lazy.exports(__name__, {"benchmarks": ("built_in", "mjcf")})
