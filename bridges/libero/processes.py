"""A pool of worker processes, each with a LIBERO scene of its own."""

import dataclasses
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from wamprobe_jax.bridges.libero.environment import INSTALL_COMMAND, find_assets, find_python
from wamprobe_jax.bridges.libero.tasks import SceneSpec
from wamprobe_jax.bridges.workers.pool import Launch, Pool


class Workers(Pool):
    """Runs the operations of `worker.py`."""

    def __init__(
        self,
        python_path: str | Path | None = None,
        assets_path: str | Path | None = None,
        processes: int = 1,
    ) -> None:
        python, assets = find_python(python_path), find_assets(assets_path)
        launch = Launch(
            "LIBERO",
            python,
            "wamprobe_jax.bridges.libero.worker",
            remedy=f"To set its environment up, run: {INSTALL_COMMAND}",
            arguments=[str(assets)] if assets else [],
            variables={"MUJOCO_GL": "osmesa"} if sys.platform == "linux" else {},
            # A folder of its own takes MuJoCo's log, and keeps the user's ~/.libero untouched.
            folder_variable="LIBERO_CONFIG_PATH",
        )
        super().__init__(launch, processes)

    def call(self, scene: SceneSpec, operation: str, **arguments: Any) -> Any:
        return self.map(scene, operation, [arguments])[0]

    def map(
        self, scene: SceneSpec, operation: str, calls: Iterable[Mapping[str, Any]]
    ) -> list[Any]:
        """The result of each set of arguments, in order."""
        request = {"spec": dataclasses.asdict(scene), "operation": operation}
        return self.share({**request, "arguments": arguments} for arguments in calls)
