"""The benchmarks `swm:tworoom`, `swm:pusht`, `swm:reacher` and `swm:cube`."""

from typing import Any

from wamprobe_jax.bridges.environments.host.options import HostOptions
from wamprobe_jax.bridges.environments.host.simulator import HostEnvironment
from wamprobe_jax.bridges.environments.log_columns import checked_names
from wamprobe_jax.bridges.environments.swm.control import ControlTask
from wamprobe_jax.bridges.environments.swm.settings import FRAME_SKIP, setting_of
from wamprobe_jax.bridges.stable_worldmodel.control_tasks import DOMAINS
from wamprobe_jax.bridges.stable_worldmodel.upstream import VERSION
from wamprobe_jax.core.errors import require


class SwmEnvironment(HostEnvironment):
    """One of LeWM's environments, with the options of `from_gymnasium`.

    It steps at upstream's own rate. The frame skip is the model's, and sets the default horizons.
    """

    frame_skip, ends_at_success = FRAME_SKIP, True

    def __init__(self, name: str, /, **options: Any) -> None:
        setting = setting_of(name)
        require("gymnasium", extra="swm-environments")
        from wamprobe_jax.bridges.environments.swm import worlds

        usual = {
            "render": worlds.IMAGE_SIZE,
            "episode_steps": setting.episode_steps,
            "fields": setting.fields,
            "policy": setting.policy,
        }
        columns = {**setting.columns, **checked_names(options.get("columns"))}
        chosen = HostOptions.of(usual | options | {"columns": columns})
        super().__init__(getattr(worlds, setting.world), setting.id, chosen)
        self.goal_criterion = setting.goal
        # Each step of a training context is rendered, which is slow in these worlds.
        self.probe_contexts = 32 if self.cameras else None

    @property
    def recipe(self) -> dict[str, Any]:
        return {**super().recipe, "stable_worldmodel": VERSION}


def swm_source(source: str, /, **options: Any) -> HostEnvironment:
    """The benchmark `swm:NAME`, or `swm:DOMAIN-TASK`."""
    if source.lower().startswith(tuple(f"{domain}-" for domain in DOMAINS)):
        return ControlTask(source, **options)
    return SwmEnvironment(source, **options)
