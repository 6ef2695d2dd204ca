"""The catalog's factories: a user's MJCF scene, and ours."""

from pathlib import Path
from typing import Any

import yaml

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.mjx_branches.description import Description
from wamprobe_jax.mjx_branches.scene import Scene
from wamprobe_jax.mjx_branches.simulator import MujocoSimulator
from wamprobe_jax.storage.documents import checked

SCENES = Path(__file__).parent / "scenes"


def mjcf(backend: str | None = None, **options: Any) -> MujocoSimulator:
    """The scene that a benchmark file's `options` describe."""
    if not options:
        raise InputError(
            "mjcf needs a benchmark file with `source: mjcf` and `options:` that describe the "
            f"scene. Start from a copy of {SCENES / 'reach.yaml'}, and pass it to --benchmark."
        )
    return MujocoSimulator(Scene(checked(Description, options, "options")), backend)


def built_in(scene: str, backend: str | None = None, **changes: Any) -> MujocoSimulator:
    """One of our scenes. Each of `changes` replaces that key of its description.

    >>> built_in("push", backend="c").task.layout.action.axes
    ('x', 'y')
    """
    files = {path.stem: path for path in SCENES.glob("*.yaml")}
    if scene not in files:
        raise unknown_name("scene", scene, files)
    options = yaml.safe_load(files[scene].read_text(encoding="utf-8"))["options"]
    return mjcf(backend, **{**options, "scene_path": SCENES / options["scene_path"], **changes})
