"""Refuses to build from a checkout whose symbolic links were lost."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LINKED_FOLDERS = ("metrics", "toysim", "mjx_branches", "bridges", "configs")


class LinkCheck(BuildHookInterface):
    """Without the links the wheel would build, and then fail at import."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = Path(self.root, "wamprobe_jax")
        lost = [name for name in LINKED_FOLDERS if not (package / name).is_dir()]
        if lost:
            raise RuntimeError(
                f"wamprobe_jax/{{{','.join(lost)}}} must be symbolic links to the top-level "
                "folders of the same names, but this checkout lost them. Clone again with "
                "`git clone -c core.symlinks=true` (on Windows, turn on Developer Mode first)."
            )
